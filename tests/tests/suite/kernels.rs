//! Each kernel family at the sizes where its variants change.

use tenure::Result;
use tenure::prelude::*;
use tenure_tests::{assert_within, device, device_variants, interpreter, noise, values, vector};

fn assert_matches_interpreter(result: &Tensor, tolerance: f64, context: &str) -> Result<()> {
    let trace = Tensor::trace(&[result], &result.device()?)?;
    assert_within(result, &interpreter::evaluate(&trace, &interpreter::inputs(&trace))[0], tolerance, context);
    Ok(())
}

#[test]
fn products_are_right_for_every_tile_and_layout() -> Result<()> {
    let shapes = [
        [1, 1, 70, 300],
        [1, 90, 3, 64],
        [3, 33, 65, 17],
        [1, 68, 132, 36],
        [1, 8, 12, 9001],
        [1, 40, 40, 1],
        [130, 36, 36, 4],
        [32, 132, 132, 2],
        [128, 68, 36, 3],
    ];
    for (variant, device) in device_variants().into_iter().take(3) {
        for (turn, [batch, m, n, k]) in shapes.into_iter().enumerate() {
            let matrix = |rows, columns, transposed: bool| match transposed {
                true => noise(&[batch, columns, rows], &device).transpose(1, 2),
                false => noise(&[batch, rows, columns], &device),
            };
            for layouts in [turn % 4, 3 - turn % 4] {
                let product = matrix(m, k, layouts & 1 == 1).matmul(&matrix(k, n, layouts & 2 == 2));
                let context = format!("{variant}: {batch} of {m}x{n}x{k}, layouts {layouts}");
                assert_matches_interpreter(&(product + noise(&[n], &device)).relu(), 1e-5, &context)?;
            }
        }
    }
    Ok(())
}

#[test]
fn a_nan_stays_in_its_own_row_and_column_of_a_product() -> Result<()> {
    for (variant, device) in device_variants().into_iter().take(2) {
        let a = Tensor::ones([9, 7], &device);
        a.select(0, 8).select(0, 6).fill_(f64::NAN)?;
        let nans = a.matmul(&a.t()).isnan().sum_all().item::<i32>()?;
        assert_eq!(nans, 17, "{variant}");
    }
    Ok(())
}

#[test]
fn reductions_are_right_along_short_and_long_lines() -> Result<()> {
    for (variant, device) in device_variants().into_iter().take(2) {
        for shape in [[1, 3, 7], [1, 9, 100], [2, 5, 1500], [1, 1500, 8], [3, 600, 5], [1, 2, 40_000]] {
            let (x, context) = (noise(&shape, &device), format!("{variant}: {shape:?}"));
            assert_matches_interpreter(&x.sum(1, false), 1e-5, &context)?;
            assert_matches_interpreter(&x.log_softmax(2), 1e-5, &context)?;
            assert_matches_interpreter(&x.argmax(1, false), 0.0, &context)?;
            assert_matches_interpreter(&x.amin([0, 2], false), 0.0, &context)?;
        }
    }
    Ok(())
}

#[test]
fn long_sums_and_scans_keep_five_digits() -> Result<()> {
    for (variant, device) in device_variants().into_iter().take(2) {
        let (count, tenth) = (3_000_001, f64::from(0.1f32));
        let tenths = vector(&vec![0.1; count], &device);
        assert_within(&tenths.sum_all(), &[tenth * count as f64], 1e-5, variant);
        assert_within(&tenths.narrow(0, 0, count - 1).view([-1, 3]).sum(0, false), &[tenth * 1e6; 3], 1e-5, variant);
        let sums: Vec<_> = (1..=100_000).map(|n| tenth * f64::from(n)).collect();
        assert_within(&tenths.narrow(0, 0, sums.len()).cumsum(0), &sums, 1e-5, variant);
    }
    Ok(())
}

#[test]
fn repeated_indices_are_all_summed_and_agree_bit_for_bit() -> Result<()> {
    for (variant, device) in device_variants().into_iter().take(2) {
        let index = Tensor::arange(70_000, &device).remainder(3).clamp(1.0, None);
        let scatter = |source: &Tensor| values(&Tensor::zeros([3, 2], &device).index_add(0, &index, source));
        assert_eq!(
            scatter(&Tensor::ones([70_000, 2], &device))?,
            [0.0, 0.0, 46_667.0, 46_667.0, 23_333.0, 23_333.0],
            "{variant}"
        );
        let source = noise(&[70_000, 2], &device);
        assert_eq!(scatter(&source)?, scatter(&source)?, "{variant}");
    }
    Ok(())
}

#[test]
fn functions_keep_their_relative_precision_over_their_whole_range() -> Result<()> {
    let device = device();
    let magnitudes: Vec<_> = (-200..=200).map(|step| 1.37f32.powi(step)).collect();
    let (positive, small) = (vector(&magnitudes, &device), vector(&magnitudes[..214], &device));
    let results = [
        positive.log(),
        positive.log1p(),
        positive.sin(),
        (-&positive).cos(),
        positive.tanh(),
        positive.erf(),
        small.expm1(),
        (-&small).sigmoid(),
    ];
    for (function, result) in results.iter().enumerate() {
        let trace = Tensor::trace(&[result], &device)?;
        let wanted = interpreter::evaluate(&trace, &interpreter::inputs(&trace)).remove(0);
        for (found, wanted) in values(result)?.into_iter().zip(wanted) {
            assert!((found - wanted).abs() <= 1e-5 * wanted.abs(), "function {function} gives {found}, not {wanted}");
        }
    }
    Ok(())
}

#[test]
fn a_fused_softmax_of_huge_products_stays_finite() {
    for (variant, device) in device_variants().into_iter().take(2) {
        assert_within(&(vector(&[-1e9; 4], &device) * (1.0 / 0.07)).softmax(0), &[0.25; 4], 1e-6, variant);
    }
}

#[test]
fn many_indices_into_a_small_table_keep_their_digits() {
    let (device, count) = (device(), 1_000_003);
    let sums = Tensor::ones([2], &device).index_add(
        0,
        &Tensor::arange(count, &device).clamp(None, 1.0),
        &Tensor::full([count], 0.1, &device),
    );
    assert_within(&sums, &[1.1, 1.0 + f64::from(0.1f32) * (count - 1) as f64], 1e-5, "sums");
}

#[test]
fn results_that_pytorch_gives_exactly_are_exact() -> Result<()> {
    let device = device();
    let powers: Vec<_> = (-40..40).map(|power| 2f32.powi(power)).collect();
    assert_eq!(values(&vector(&powers, &device).log2())?, (-40..40).map(f64::from).collect::<Vec<_>>());
    let (far, zero) = (vector(&[1e8, 1e8], &device), Tensor::zeros([2], &device));
    assert_eq!(
        [values(&far.lerp(1.0, 1.0))?, values(&far.lerp(1.0, vector(&[1.0, 0.0], &device)))?],
        [[1.0, 1.0], [1.0, 1e8]]
    );
    assert_eq!(values(&zero.xlogy(&vector(&[f32::INFINITY, 0.0], &device)))?, [0.0, 0.0]);
    assert_eq!(values(&vector(&[f32::NAN, 0.0, -2.0], &device).vector_norm(0.0, (), false))?, [2.0]);
    let hits = zero.gt(0).index_add(0, &Tensor::full([2], 1, &device), &zero.eq(0));
    assert_eq!(hits.to_vec::<bool>()?, [false, true]);
    Ok(())
}

#[test]
fn a_scatter_reaches_more_indices_than_one_loop_may_visit() -> Result<()> {
    for (variant, device) in device_variants().into_iter().take(2) {
        let counting = Tensor::arange(70_000, &device).view([-1, 1]);
        let last_writes = Tensor::full([2, 1], 0, &device).scatter(0, &counting.remainder(2), &counting);
        assert_eq!(last_writes.to_vec::<i32>()?, [69_998, 69_999], "{variant}");
    }
    Ok(())
}
