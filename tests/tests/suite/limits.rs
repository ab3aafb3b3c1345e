//! Sizes and depths past what one binding, grid or stack holds.

use tenure::prelude::*;
use tenure::{DeviceClass, ErrorKind, Interpolation, PadMode, Result};
use tenure_tests::{assert_close, assert_within, device, device_with, grad_of, rounds};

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
    Ok(())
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
        column.matmul(&column.t()),
        column.pad([0, isize::MAX], PadMode::Constant(0.0)),
        column.view((1, 1, -1)).interpolate([1 << 30], Interpolation::Nearest),
        column.view((1, 1, -1)).conv1d(
            &Tensor::ones([1, 1, 1], &device),
            None,
            ConvOptions::default().padding(usize::MAX),
        ),
        Tensor::arange(2, &device).one_hot(usize::MAX),
        Tensor::eye(1 << 16, &device),
        Tensor::randperm(usize::MAX, &device),
        Tensor::cat(&[0, 1].map(|_| Tensor::zeros([i32::MAX as usize], &device)), 0),
    ];
    for (number, tensor) in refused.iter().enumerate() {
        assert_eq!(tensor.check().map_err(|error| error.kind()), Err(ErrorKind::Limit), "case {number}");
    }
    assert_eq!(device.stats().submits, 0);
}

/// lavapipe ends a thread's loops after 65,535 turns, and says nothing. Each result here depends on the last element.
#[test]
fn long_lines_are_walked_to_their_end() -> Result<()> {
    const LENGTH: usize = 1_200_000;
    for class in [DeviceClass::Software, DeviceClass::Gpu] {
        let device = device_with(|options| options.kernels = Some(class));
        let last = Tensor::arange(LENGTH, &device).eq(LENGTH - 1).to_dtype(DType::F32);
        let rows = last.expand((8, -1)).contiguous();
        assert_close(&rows.sum(1, false), &[1.0; 8]);
        assert_close(&rows.t().contiguous().amax(0, false), &[1.0; 8]);
        assert_close(&(&rows * 50.0).softmax(1).select(1, -1), &[1.0; 8]);
        assert_eq!(last.argmax(0, false).item::<i32>()?, LENGTH as i32 - 1);
        assert_eq!(last.flip(0).cumsum(0).amin(0, false).item::<f32>()?, 1.0);
        assert_eq!(last.argsort(0, true).narrow(0, 0, 2).to_vec::<i32>()?, [LENGTH as i32 - 1, 0]);
        assert_close(&rows.matmul(&rows.t()), &[1.0; 64]);
        assert_close(&rows.unsqueeze(1).conv1d(&rows.unsqueeze(1), None, ConvOptions::default()), &[1.0; 64]);
        assert_close(&rows.unsqueeze(0).max_pool1d(LENGTH), &[1.0; 8]);

        let (queries, keys) = (Tensor::full([8, 8], 20.0, &device), rows.t().with_grad());
        let attended = queries.scaled_dot_product_attention(&keys.detach(), &keys, AttentionOptions::default());
        attended.sum_all().backward()?;
        assert_close(&attended, &[1.0; 64]);
        assert_close(&grad_of(&keys).select(0, -1), &[8.0; 8]);
    }
    Ok(())
}

#[test]
fn other_families_work_on_more_than_a_binding() -> Result<()> {
    // The real limit makes it slow, so only the long form has that.
    let side = rounds(192, 5800);
    let device = device_with(|options| options.max_binding_bytes = Some(rounds(64 << 10, 128 << 20) as u64));
    let x = Tensor::arange(side * side, &device).remainder(side).to_dtype(DType::F32).view((side, side));
    let top = vec![(side - 1) as f64; side];
    assert_close(&x.amax(1, false), &top);
    assert_close(&x.t().contiguous().select(0, -1), &top);
    assert_close(&(x.cumsum(0).select(1, 1).select(0, -1) - 1.0), &top[..1]);
    assert_close(&x.sort(1, true).0.select(1, 0), &top);
    assert_close(&x.view((1, 1, side, side)).max_pool2d([1, side]), &top);
    Ok(())
}

#[test]
fn a_product_that_takes_several_dispatches_and_submits_has_all_its_results() -> Result<()> {
    let target = tenure::Target::portable(DeviceClass::Gpu);
    let model = tenure::DeviceModel { target, bandwidth: 1.0, flops: [1.0; 2], dispatch: Default::default() };
    // On two cores it takes minutes, so the quick form only plans it.
    for device in [device_with(|options| options.estimate = Some(model)), device()].into_iter().take(rounds(1, 2)) {
        // That of integers is a reduction.
        for (side, dtype) in [(5200, DType::F32), (2600, DType::I32)] {
            let ones = Tensor::rand([side, side], &device).lt(2).to_dtype(dtype);
            let before = device.flush().map(|()| device.stats())?;
            let product = ones.matmul(&ones);
            let after = device.flush().map(|()| device.stats())?;
            assert!(after.dispatches - before.dispatches >= 2 && after.submits - before.submits >= 2, "{dtype}");
            assert!(!after.estimated.is_zero() || product.eq(side).all((), false).item::<bool>()?, "{dtype}");
        }
    }
    Ok(())
}
