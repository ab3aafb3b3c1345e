//! Sizes and depths past what one binding, grid or stack holds.

use tenure::prelude::*;
use tenure::{DeviceClass, ErrorKind, Result};
use tenure_tests::{assert_close, assert_within, device, device_with, grad_of, values};

/// 150 MiB of `f32`, which is more than lavapipe and wgpu's default limits bind at once.
const ROWS: usize = 38_400;
const WIDTH: usize = 1024;

/// A table whose row `r` is all `r / ROWS`.
fn ramp(device: &Device) -> Param {
    Param::new((Tensor::arange(ROWS, device) / ROWS).unsqueeze(1).expand([ROWS, WIDTH]).contiguous())
}

/// Asserts that Adam's first step moved each row of a [`ramp`] by `-0.125 * direction(row)`.
fn assert_stepped(weight: &Tensor, direction: impl Fn(usize) -> f64) {
    let wanted: Vec<_> = (0..ROWS).map(|row| row as f64 / ROWS as f64 - 0.125 * direction(row)).collect();
    assert_close(&weight.amax(1, false), &wanted);
    assert_close(&weight.amin(1, false), &wanted);
}

#[test]
fn layers_larger_than_a_binding_take_an_adam_step() -> Result<()> {
    // One after the other, since lavapipe has 2 GiB in all.
    let device = device_with(|options| options.portable_limits = true);
    let embedding = Embedding { weight: ramp(&device), padding_idx: None };
    let looked_up = [3, 32_767, 32_768, ROWS as i32 - 1];
    let rows = embedding.forward(&Tensor::from_slice(&looked_up, [4], &device));
    assert_close(&rows.mean(1, false), &looked_up.map(|row| f64::from(row) / ROWS as f64));
    rows.sum_all().backward()?;
    Adam::new(embedding.parameters(), 0.125)?.step()?;
    assert_stepped(&embedding.weight, |row| f64::from(looked_up.contains(&(row as i32))));
    drop((embedding, rows));

    let linear = Linear { weight: ramp(&device), bias: None };
    let input = Tensor::ones([2, WIDTH], &device).with_grad();
    let (output, signs) = (linear.forward(&input), Tensor::arange(ROWS, &device).remainder(3).eq(0).choose(-1.0, 1.0));
    let sign = |row: usize| if row.is_multiple_of(3) { -1.0 } else { 1.0 };
    (&output * signs).sum_all().backward()?;
    Adam::new(linear.parameters(), 0.125)?.step()?;
    assert_within(
        &output.select(0, 1),
        &(0..ROWS).map(|row| (row * WIDTH) as f64 / ROWS as f64).collect::<Vec<_>>(),
        1e-4,
        "output",
    );
    assert_within(
        &grad_of(&input),
        &[(0..ROWS).map(|row| sign(row) * row as f64 / ROWS as f64).sum(); 2 * WIDTH],
        1e-4,
        "gradient",
    );
    assert_stepped(&linear.weight, sign);
    Ok(())
}

#[test]
fn grids_past_65535_workgroups_reach_the_last_element() -> Result<()> {
    let device = device_with(|options| options.kernels = Some(DeviceClass::Gpu));
    // A gather of an odd length takes one thread for each element.
    let written = Tensor::ones([3], &device).index_select(0, &Tensor::arange(17_000_001, &device).remainder(3));
    device.flush()?;
    assert_eq!(written.amin((), false).item::<f32>()?, 1.0);

    let device = device_with(|options| options.kernels = Some(DeviceClass::Software));
    let ones = Tensor::ones([70_000, 2, 2], &device);
    assert_eq!(values(&ones.matmul(&ones))?, vec![2.0; 280_000]);
    Ok(())
}

#[test]
fn more_operands_than_bindings_are_joined_and_added() -> Result<()> {
    let device = device_with(|options| options.portable_limits = true);
    let leaves: Vec<_> = (0..20).map(|n| Tensor::from_slice(&[n as f32; 2], [2], &device).with_grad()).collect();
    assert_close(&Tensor::cat(&leaves, 0), &(0..40).map(|n| f64::from(n / 2)).collect::<Vec<_>>());
    let total = leaves.iter().fold(Tensor::zeros([2], &device), |total, leaf| total + leaf);
    total.sum_all().backward()?;
    assert_close(&total, &[190.0; 2]);
    leaves.iter().for_each(|leaf| assert_close(&grad_of(leaf), &[1.0; 2]));
    Ok(())
}

#[test]
fn a_long_chain_runs_differentiates_and_drops_on_a_small_stack() {
    let run = || -> Result<()> {
        let leaf = Tensor::scalar(1.0, &device()).with_grad();
        let chain = || (0..100_000).fold(leaf.share(), |x, _| x + 1.0);
        let end = chain();
        end.backward()?;
        assert_eq!((end.item::<f32>()?, grad_of(&leaf).item::<f32>()?), (100_001.0, 1.0));
        drop((end, chain()));
        Ok(())
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(run).unwrap().join().unwrap().unwrap();
}

#[test]
fn sizes_past_a_limit_are_refused_at_once() {
    let device = device_with(|options| options.portable_limits = true);
    let column = Tensor::ones([1 << 16, 1], &device);
    let refused = [
        Tensor::zeros([usize::MAX, 2], &device),
        Tensor::zeros([1; 17], &device),
        &column + column.t(),
        column.repeat([1 << 20, 1]),
        column.expand([-1, 2000]).exp(),
    ];
    refused.iter().for_each(|tensor| assert_eq!(tensor.check().unwrap_err().kind(), ErrorKind::Limit));
    assert_eq!(device.stats().submits, 0);
}
