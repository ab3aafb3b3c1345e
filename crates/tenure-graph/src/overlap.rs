//! Whether two layouts share an element, decided exactly and without listing their elements.

use crate::Layout;

/// A multiple of `stride`, from `low` to `high` times it.
struct Term {
    stride: i64,
    low: i64,
    high: i64,
}

impl Layout {
    /// Whether some position belongs to both layouts.
    pub fn overlaps(&self, other: &Self) -> bool {
        if self.numel() == 0 || other.numel() == 0 {
            return false;
        }
        // A shared element is a way to step forward along these dims and back along the other's, and so cover the
        // distance between the offsets.
        let mut terms: Vec<Term> = Vec::new();
        for (layout, sign) in [(self, 1), (other, -1)] {
            for (size, stride) in layout.collapsed().dims().filter(|&(_, stride)| stride > 0) {
                let (stride, reach) = (stride as i64, sign * (size as i64 - 1));
                let (low, high) = (reach.min(0), reach.max(0));
                match terms.iter_mut().find(|term| term.stride == stride) {
                    Some(term) => (term.low, term.high) = (term.low + low, term.high + high),
                    None => terms.push(Term { stride, low, high }),
                }
            }
        }
        terms.sort_by_key(|term| -term.stride);
        reaches(&terms, other.offset as i64 - self.offset as i64)
    }
}

fn reaches(terms: &[Term], distance: i64) -> bool {
    let Some((first, rest)) = terms.split_first() else { return distance == 0 };
    if distance % terms.iter().fold(0, |divisor, term| gcd(divisor, term.stride)) != 0 {
        return false;
    }
    let least: i64 = rest.iter().map(|term| term.low * term.stride).sum();
    let most: i64 = rest.iter().map(|term| term.high * term.stride).sum();
    let from = first.low.max(-(most - distance).div_euclid(first.stride));
    let to = first.high.min((distance - least).div_euclid(first.stride));
    (from..=to).any(|steps| reaches(rest, distance - steps * first.stride))
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
