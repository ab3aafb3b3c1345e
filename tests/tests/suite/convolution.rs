//! Convolutions and pooling against their definitions, at sizes that reach the tiled kernels.

use tenure::nn::{Conv3d, Upsample};
use tenure::prelude::*;
use tenure::{ErrorKind, Interpolation, PadMode, Result, checkpoint};
use tenure_tests::{assert_alike, assert_close, assert_same_gradients, device, device_variants, noise};

/// A convolution from padding, windows and one product.
fn unfolded(x: &Tensor, weight: &Tensor, options: ConvOptions<2>) -> Result<Tensor> {
    let ([above, beside], kernel) = (options.padding.unwrap(), weight.shape()?);
    let mut windows = x.pad([beside, beside, above, above], PadMode::Constant(0.0));
    for n in 0..2 {
        let span = (kernel[n + 2] - 1) * options.dilation[n] + 1;
        windows = windows.unfold(n as isize + 2, span, options.stride[n]).slice(-1, .., options.dilation[n]);
    }
    let operands = [&windows.unflatten(1, (options.groups, -1)), &weight.unflatten(0, (options.groups, -1))];
    Ok(tenure::einsum("ngchwij,gocij->ngohw", &operands).flatten(1, 2))
}

#[test]
fn all_three_directions_match_unfolding() -> Result<()> {
    let plain = ConvOptions::default();
    let cases = [
        ([3, 8, 9, 10], [36, 8, 3, 3], plain.padding(1)),
        ([2, 24, 11, 8], [16, 12, 3, 2], plain.stride([2, 3]).padding([2, 1]).dilation([1, 2]).groups(2)),
        ([2, 12, 9, 9], [12, 1, 3, 3], plain.stride(2).padding(1).groups(12)),
        ([5, 7, 8, 9], [9, 7, 2, 2], plain.stride(2)),
    ];
    for (variant, device) in device_variants().into_iter().take(2) {
        for (input, kernel, options) in cases {
            let (x, weight) = (noise(&input, &device).with_grad(), noise(&kernel, &device).with_grad());
            let (found, wanted) = (x.conv2d(&weight, None, options), unfolded(&x, &weight, options)?);
            assert_same_gradients(&[found], &[wanted], &[&x, &weight], &format!("{variant}: {options:?}"))?;
        }
    }
    Ok(())
}

#[test]
fn a_convolution_stores_no_windows() -> Result<()> {
    for (variant, device) in device_variants().into_iter().skip(2) {
        let x = Tensor::ones([1, 4, 96, 96], &device).channels_last().with_grad();
        let weight = Tensor::ones([8, 4, 7, 7], &device).with_grad();
        let total = checkpoint(|| x.conv2d(&weight, None, ConvOptions::default().same_padding()).square()).sum_all();
        total.backward()?;
        let centre = x.grad()?.unwrap().select(2, 48).select(2, 48);
        assert_close(&centre, &[2.0 * 196.0 * 392.0; 4]);
        device.synchronize()?;
        assert!(device.stats().peak_bytes < 96 * 96 * 4 * 49 * 4 / 3, "{variant}: {:?}", device.stats());
    }
    Ok(())
}

#[test]
fn layers_keep_the_channels_last_and_agree_with_contiguous_ops() -> Result<()> {
    let device = device();
    let x = noise(&[2, 4, 7, 6], &device).with_grad();
    let ops: [fn(&Tensor) -> Tensor; 6] = [
        |x| x.max_pool2d(Pool::new(3).stride(2).padding(1)),
        |x| x.max_pool2d(Pool::new(5).stride(1).padding(2)),
        |x| x.avg_pool2d(2),
        |x| x.adaptive_max_pool2d([3, 4]),
        |x| x.group_norm(2, None, None, 1e-5),
        |x| Upsample { factor: 2, mode: Interpolation::Cubic { align_corners: false } }.forward(x),
    ];
    for (position, op) in ops.into_iter().enumerate() {
        let (last, contiguous) = (op(&x.channels_last()), op(&x));
        assert!(last.strides()?[1] == 1 && contiguous.is_contiguous()?, "op {position}");
        assert_same_gradients(&[last], &[contiguous], &[&x], &format!("op {position}"))?;
    }
    assert_eq!(Conv2d::new(1, 4, 3, &device).forward(&noise(&[2, 1, 5, 5], &device)).strides()?, [36, 1, 12, 4]);
    Ok(())
}

#[test]
fn three_dims_are_a_sum_of_convolutions_over_two() -> Result<()> {
    let device = device();
    let (conv, x) = (Conv3d::new(2, 3, [2, 3, 3], &device).without_bias(), noise(&[1, 2, 2, 5, 5], &device));
    let plane = |depth| x.select(2, depth).conv2d(&conv.weight.select(2, depth), None, ConvOptions::default());
    assert_alike(&conv.forward(&x).squeeze(2), &(plane(0) + plane(1)), "conv3d");
    Ok(())
}

#[test]
fn norms_keep_their_digits_beside_a_large_mean() -> Result<()> {
    let device = device();
    // Multiples of 1/64, which a float holds exactly beside 100,000.
    let x = (noise(&[40, 4, 100], &device) * 256.0).round() / 64.0;
    let norms: [fn(&Tensor) -> Tensor; 3] = [
        |x| x.layer_norm([4, 100], None, None, 1e-5),
        |x| x.group_norm(2, None, None, 1e-5),
        |x| x.batch_norm(None, None, Default::default()),
    ];
    for norm in norms {
        // Half of the spacing of floats at that mean.
        assert!((norm(&(&x + 1e5)) - norm(&x)).abs().amax((), false).item::<f32>()? < 0.004);
    }
    Ok(())
}

#[test]
fn batch_norm_learns_its_statistics_only_in_training_and_from_good_batches() -> Result<()> {
    let device = device();
    let (mut norm, x) = (BatchNorm::new(1, &device), Tensor::from_slice(&[1.0f32, 3.0], [2, 1], &device));
    let strict = tenure::strict();
    assert_close(&norm.forward(&x), &[-1.0, 1.0]);
    drop(strict);
    let faulty = x.index_select(0, &(Tensor::arange(2, &device) * &x.select(1, 0)).to_dtype(DType::I32));
    assert_eq!(norm.forward(&faulty).to_vec::<f32>().unwrap_err().kind(), ErrorKind::Index);
    norm.eval();
    assert_close(&norm.forward(&x), &[0.8 / 1.1f64.sqrt(), 2.8 / 1.1f64.sqrt()]);
    assert_close(&Tensor::cat(&[&norm.running_mean, &norm.running_var], 0), &[0.2, 1.1]);
    Ok(())
}

#[test]
fn bad_settings_are_errors() {
    let device = device();
    let (x, weight, plain) =
        (Tensor::ones([1, 2, 4, 4], &device), Tensor::ones([2, 2, 3, 3], &device), ConvOptions::default());
    let results = [
        x.conv2d(&weight, None, plain.stride(0)),
        x.conv2d(&weight, None, plain.dilation(usize::MAX)),
        x.conv2d(&weight, None, plain.padding(1 << 29)),
        x.conv2d(&weight, None, plain.same_padding().stride(2)),
        x.conv_transpose2d(&weight, None, plain.stride(1 << 30)),
        x.interpolate([1, 1 << 30], Interpolation::Nearest),
        x.max_pool2d(5),
        x.max_pool2d(0),
        x.interpolate([usize::MAX, 2], Interpolation::Nearest),
        Conv2d::with_options(2, 2, 3, plain.groups(0), &device).forward(&x),
    ];
    for (position, result) in results.iter().enumerate() {
        assert!(result.check().is_err(), "case {position}");
    }
}

#[test]
fn windows_may_outnumber_the_elements_of_the_largest_buffer() -> Result<()> {
    let device = tenure_tests::device_with(|options| options.portable_limits = true);
    let x = Tensor::zeros([16, 256, 40, 40], &device);
    assert_eq!(x.max_pool2d(Pool::new(13).stride(1).padding(6)).shape()?, [16, 256, 40, 40]);
    assert_eq!(x.interpolate([80, 120], Interpolation::Cubic { align_corners: true }).shape()?, [16, 256, 80, 120]);
    Ok(())
}
