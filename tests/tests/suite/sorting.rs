//! Sorting and sampling.

use tenure::prelude::*;
use tenure::{ErrorKind, Result};
use tenure_tests::{assert_within, device, device_variants, vector};

#[test]
fn sorts_are_stable_at_every_length() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(0);
    for (variant, device) in device_variants() {
        for (lines, length, descending) in
            [(3, 1, false), (5, 17, true), (2, 32, false), (3, 1000, true), (1, 20_001, false)]
        {
            let mut keys: Vec<_> = (0..lines * length).map(|_| rng.i32(-300..300)).collect();
            (keys[0], keys[lines * length - 1]) = (i32::MAX, i32::MIN);
            let line_order = |line: &[i32]| {
                let mut order: Vec<_> = (0..length as i32).collect();
                order.sort_by_key(|&at| i64::from(line[at as usize]) * if descending { -1 } else { 1 });
                order
            };
            let found = Tensor::from_slice(&keys, [lines, length], &device).t().argsort(0, descending).t();
            assert!(
                found.to_vec::<i32>()?.into_iter().eq(keys.chunks(length).flat_map(line_order)),
                "{variant}: {length}"
            );
        }
    }
    Ok(())
}

#[test]
fn nan_sorts_last_and_the_zeros_are_equal() -> Result<()> {
    let x = vector(&[-f32::NAN, 0.0, f32::INFINITY, -0.0, f32::NEG_INFINITY, f32::NAN], &device());
    assert_eq!(x.argsort(0, false).to_vec::<i32>()?, [4, 1, 3, 2, 0, 5]);
    assert_eq!([x.topk(1, 0, true).1.item::<i32>()?, x.topk(1, 0, false).1.item()?], [0, 4]);
    Ok(())
}

#[test]
fn samples_follow_their_weights() -> Result<()> {
    manual_seed(0);
    let (weights, count) = (vector(&[1.0, 0.0, 6.0, 3.0, 0.0], &device()), 40_000);
    let shares = |samples: Tensor| samples.one_hot(5).mean(0, false);
    let (lines, wanted) = (weights.expand((count, -1)), [0.1, 0.0, 0.6, 0.3, 0.0]);
    assert_within(&shares(weights.multinomial(count, true)), &wanted, 0.01, "with replacement");
    assert_within(&shares(lines.multinomial(1, true).squeeze(1)), &wanted, 0.01, "one each");
    let all = lines.multinomial(3, false);
    assert_within(&shares(all.select(1, 0)), &wanted, 0.01, "without replacement");
    assert_within(&all.one_hot(5).sum(1, false).mean(0, false), &[1.0, 0.0, 1.0, 1.0, 0.0], 0.0, "each once");

    for bad in
        [weights.multinomial(4, false), (&weights - 1.0).multinomial(2, true), weights.log().multinomial(1, true)]
    {
        assert_eq!(bad.to_vec::<i32>().unwrap_err().kind(), ErrorKind::Argument);
    }
    Ok(())
}
