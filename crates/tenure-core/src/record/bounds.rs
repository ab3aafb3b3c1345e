//! What the host knows of the range of an integer value. Indices that are known to be in range need no check.

use tenure_graph::{DType, Op, Pointwise, Reduction};

use super::Array;

/// No element is below `low` or above `high`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub low: i32,
    pub high: i32,
}

impl Bounds {
    const ANY: Self = Self { low: i32::MIN, high: i32::MAX };
    const NONE: Self = Self { low: i32::MAX, high: i32::MIN };

    pub fn any(dtype: DType) -> Self {
        if dtype == DType::Bool { Self::indices(2) } else { Self::ANY }
    }

    pub fn indices(len: usize) -> Self {
        Self { low: 0, high: len as i32 - 1 }
    }

    pub fn of_words(dtype: DType, words: &[u32]) -> Self {
        if dtype != DType::I32 {
            return Self::any(dtype);
        }
        words.iter().fold(Self::NONE, |bounds, &word| bounds.union(Self { low: word as i32, high: word as i32 }))
    }

    pub fn contains(self, number: i32) -> bool {
        (self.low..=self.high).contains(&number)
    }

    pub fn is_within(self, other: Self) -> bool {
        other.low <= self.low && self.high <= other.high
    }

    fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// The range of a function that is monotonic in each argument. If it may wrap around, it may be anything.
    fn corners(self, other: Self, function: impl Fn(i64, i64) -> i64) -> Self {
        let pairs = [self.low, self.high].map(|a| [other.low, other.high].map(|b| function(a.into(), b.into())));
        let corner =
            |&number: &i64| i32::try_from(number).map_or(Self::ANY, |number| Self { low: number, high: number });
        pairs.as_flattened().iter().map(corner).fold(Self::NONE, Self::union)
    }

    pub fn of_op(op: Op, dtype: DType, operands: &[Array]) -> Self {
        if dtype != DType::I32 {
            return Self::any(dtype);
        }
        let of = |operand: usize| operands[operand].value.bounds;
        match op {
            Op::Empty => Self::NONE,
            Op::Map(Pointwise::Copy) | Op::Gather { .. } | Op::Reduce { fold: Reduction::Max | Reduction::Min, .. } => {
                of(0)
            }
            Op::Map(Pointwise::Add) => of(0).corners(of(1), |a, b| a + b),
            Op::Map(Pointwise::Sub) => of(0).corners(of(1), |a, b| a - b),
            Op::Map(Pointwise::Mul) => of(0).corners(of(1), |a, b| a * b),
            Op::Map(Pointwise::Maximum) => of(0).corners(of(1), i64::max),
            Op::Map(Pointwise::Minimum) => of(0).corners(of(1), i64::min),
            Op::Map(Pointwise::FloorDivide) if of(1).low > 0 && of(1).high > 0 => of(0).corners(of(1), i64::div_euclid),
            Op::Map(Pointwise::Remainder) if of(1).low > 0 && of(1).high > 0 => Self::indices(of(1).high as usize),
            Op::Map(Pointwise::Select) => of(1).union(of(2)),
            // Only the indices are ever read.
            Op::Sort { length, .. } => Self::indices(length as usize),
            Op::Write => of(0).union(of(1)),
            _ => Self::ANY,
        }
    }
}
