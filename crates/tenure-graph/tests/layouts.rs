//! The arithmetic of layouts against plain lists of positions, on seeded random layouts.

use fastrand::Rng;
use tenure_graph::Layout;

fn random_layout(rng: &mut Rng) -> Layout {
    let dims: Vec<_> = (0..rng.usize(0..4)).map(|_| (rng.usize(1..5), rng.usize(0..13))).collect();
    Layout::from_dims(dims, rng.usize(0..8))
}

fn positions(layout: &Layout) -> Vec<usize> {
    layout.positions().collect()
}

#[test]
fn overlap_is_exact() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..20_000 {
        let (a, b) = (random_layout(&mut rng), random_layout(&mut rng));
        let shared = a.positions().any(|position| positions(&b).contains(&position));
        assert_eq!(a.overlaps(&b), shared, "{a:?} and {b:?}");
    }
}

#[test]
fn no_repeat_is_missed() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..20_000 {
        let layout = random_layout(&mut rng);
        let distinct: std::collections::HashSet<_> = layout.positions().collect();
        assert!(layout.may_repeat() || distinct.len() == layout.numel(), "{layout:?}");
    }
}

#[test]
fn collapsing_and_viewing_keep_the_walk() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..20_000 {
        let layout = random_layout(&mut rng);
        assert_eq!(positions(&layout.collapsed()), positions(&layout));
        let mut shape = layout.shape.clone();
        rng.shuffle(&mut shape);
        if let Some(viewed) = layout.view(&shape) {
            assert_eq!(positions(&viewed), positions(&layout), "{layout:?} as {shape:?}");
        }
    }
}

#[test]
fn composition_matches_two_lookups() {
    let mut rng = Rng::with_seed(4);
    let mut composed = 0;
    for _ in 0..100_000 {
        let (outer, inner) = (Layout { offset: 0, ..random_layout(&mut rng) }, random_layout(&mut rng));
        if let Some(through) = outer.through(&inner).filter(|_| outer.span() <= inner.numel()) {
            let table = positions(&inner);
            assert_eq!(positions(&through), outer.positions().map(|index| table[index]).collect::<Vec<_>>());
            composed += 1;
        }
    }
    assert!(composed > 10_000, "only {composed} pairs composed");
}
