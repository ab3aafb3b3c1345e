//! `f16`, autocast, loss scaling and cooperative matrices.

use tenure::prelude::*;
use tenure::{DeviceClass, Result, f16};
use tenure_tests::{assert_close, assert_within, device_variants, device_with, grad_of, noise, values};

#[test]
fn every_device_rounds_to_the_nearest_f16() -> Result<()> {
    // Every finite f16, the floats halfway between them, and those on either side of each.
    let steps = (0..0x7c00).map(|bits| [bits, bits + 1].map(|bits| f16::from_bits(bits).to_f32().min(65536.0)));
    let middles = steps.flat_map(|[low, high]| [low, (low + high) / 2.0]).skip(1);
    let near = middles.flat_map(|x| [x.next_down(), x, -x.next_up()]);
    let floats: Vec<_> = near.chain([0.0, f32::INFINITY, -1e30, f32::NAN]).collect();
    let wanted: Vec<_> = floats.iter().map(|&float| f16::from_f32(float)).collect();
    let bits = |halves: &[f16]| halves.iter().map(|half| half.to_bits()).collect::<Vec<_>>();
    for (variant, device) in device_variants() {
        let converted = Tensor::from_slice(&floats, [floats.len()], &device).to_dtype(DType::F16);
        assert!(bits(&converted.to_vec()?) == bits(&wanted), "{variant}");
        assert!(bits(&Tensor::from_slice(&wanted, [wanted.len()], &device).to_vec()?) == bits(&wanted), "{variant}");
    }
    Ok(())
}

#[test]
fn sums_are_f32_and_gradients_have_the_dtype_of_their_tensors() -> Result<()> {
    for (variant, device) in device_variants() {
        let x = (Tensor::ones([70_001], &device) * 3).to_dtype(DType::F16).with_grad();
        let weight = Tensor::ones([1], &device).with_grad();
        let results = [&x * 0.5, x.relu(), x.amax((), false), &x * &weight, x.sum_all(), x.softmax(0), x.cumsum(0)];
        let halves = results.iter().map(|result| Ok(result.dtype()? == DType::F16)).collect::<Result<Vec<_>>>()?;
        assert_eq!(halves, [true, true, true, false, false, false, false], "{variant}");
        assert_close(&results[4], &[210_003.0]);
        (results[3].sum_all() + x.narrow(0, 1, 1).square().sum_all()).backward()?;
        assert_eq!([grad_of(&x).dtype()?, grad_of(&weight).dtype()?], [DType::F16, DType::F32]);
        assert_close(&Tensor::cat(&[grad_of(&weight), grad_of(&x).narrow(0, 0, 3)], 0), &[210_003.0, 1.0, 7.0, 1.0]);
        assert!(Sgd::new([&x], 0.1).is_err());
    }
    Ok(())
}

/// Every family that multiplies, with a norm and pooling between them.
fn mixed_model(parameters: &[Tensor; 4]) -> Tensor {
    let [images, kernel, weight, bias] = parameters;
    let features = images.conv2d(kernel, None, ConvOptions::default().padding(1).stride(2)).channels_last();
    let tokens = features.batch_norm(None, None, Default::default()).avg_pool2d(2).flatten(2, 3).transpose(1, 2);
    let tokens = tokens.layer_norm([24], None, None, 1e-5).linear(weight, Some(bias)).gelu();
    tokens.scaled_dot_product_attention(&tokens, &tokens, AttentionOptions { is_causal: true, ..Default::default() })
}

#[test]
fn autocast_stays_close_to_f32_and_is_f32_without_the_feature() -> Result<()> {
    for (variant, device) in device_variants().into_iter().take(3) {
        let parameters =
            [&[2, 8, 24, 20][..], &[24, 8, 3, 3], &[20, 24], &[20]].map(|shape| noise(shape, &device).with_grad());
        let run = |half: bool| -> Result<Vec<Tensor>> {
            let _precision = autocast(half);
            let result = mixed_model(&parameters);
            assert_eq!(result.dtype()? == DType::F16, half && device.has_f16(), "{variant}");
            let loss = (&result * noise(&result.shape()?, &device)).sum_all();
            Ok(tenure::grad(&[&loss], &parameters.each_ref(), Default::default())?
                .into_iter()
                .chain([result])
                .collect())
        };
        for (position, (mixed, exact)) in run(true)?.iter().zip(run(false)?).enumerate() {
            let tolerance = if device.has_f16() { 5e-3 } else { 0.0 };
            assert_within(mixed, &values(&exact)?, tolerance, &format!("{variant}: result {position}"));
        }
    }
    Ok(())
}

#[test]
fn an_overflow_skips_the_step_and_halves_the_scale_without_a_wait() -> Result<()> {
    let device = device_with(|options| options.portable_limits = false);
    let (weight, x) = (Param::new(Tensor::ones([2, 2], &device)), Tensor::ones([2, 2], &device));
    let (mut adam, mut scaler) = (Adam::new([&weight], 0.25)?, GradScaler::new(true, &device));
    let _precision = autocast(true);
    let mut step = |factor: f64| -> Result<_> {
        let before = device.stats().submits;
        adam.zero_grad();
        // Without scaling, the smaller factor would round to zero in f16.
        scaler.backward(&(x.linear(&weight, None).sum_all() * factor))?;
        tenure::optim::clip_grad_value_([&weight], 1.0)?;
        scaler.step(&mut adam)?;
        assert_eq!(device.stats().submits - before, 1);
        Ok((scaler.scale()?, values(&weight)?[0], values(&grad_of(&weight))?[0]))
    };
    let (scale, unmoved, gradient) = step(4.0)?;
    assert_eq!((scale, unmoved, gradient.is_nan()), (32768.0, 1.0, true));
    let (scale, moved, gradient) = step(2f64.powi(-26))?;
    assert_eq!((scale, gradient), (32768.0, 2f64.powi(-25)));
    // Adam's first step, which shows that its count was skipped too.
    assert!((moved - (1.0 - 0.25 * gradient / (gradient + 1e-8))).abs() < 1e-6, "{moved}");
    Ok(())
}

/// On an adapter with cooperative matrices, this is their test. Whole numbers leave nothing to round.
#[test]
fn f16_products_are_exact_on_whole_numbers_for_every_tile_and_layout() -> Result<()> {
    let device = device_with(|options| options.kernels = Some(DeviceClass::Gpu));
    let shapes = [[1, 20, 36, 9001], [3, 33, 65, 17], [64, 100, 30, 32], [64, 28, 100, 40], [40, 132, 132, 8]];
    for (layouts, [batch, m, n, k]) in shapes.into_iter().enumerate() {
        let matrix = |rows, columns, transposed: bool| match transposed {
            true => (noise(&[batch, columns, rows], &device) * 3).round().transpose(1, 2),
            false => (noise(&[batch, rows, columns], &device) * 3).round(),
        };
        let (a, b) = (matrix(m, k, layouts & 1 == 1), matrix(k, n, layouts & 2 == 2));
        let found = (a.to_dtype(DType::F16).matmul(&b.to_dtype(DType::F16)) + 1).relu();
        assert_within(&found, &values(&(a.matmul(&b) + 1).relu())?, 0.0, &format!("{batch} of {m}x{n}x{k}"));
    }
    let stats = device.stats();
    assert!(
        std::env::var_os("TENURE_TEST_COOPERATIVE").is_none() || 2 * stats.cooperative_flops > stats.flops * 9 / 10
    );
    Ok(())
}

/// A kernel once used the digits of a value that it stored as `f16`, which later kernels could not find.
#[test]
fn every_reader_of_an_f16_value_sees_one_number() -> Result<()> {
    for (variant, device) in device_variants() {
        let half = |x: Tensor| x.to_dtype(DType::F16);
        let x = half(Tensor::from_slice(&[0.1f32, 0.7, 0.3, 100.0], [4], &device));
        device.flush()?;
        let y = x.narrow(0, 0, 3) * 0.3;
        assert_eq!(y.to_dtype(DType::F32).argmax(0, false).item::<i32>()?, 1, "{variant}");
        let large = &x * 1000.0;
        assert_eq!([values(&large)?[3], values(&large)?[3]], [f64::INFINITY; 2], "{variant}");
        assert_close(&x.eq(0.1), &[1.0, 0.0, 0.0, 0.0]);

        let weight = noise(&[9, 9], &device).with_grad();
        let mut product = half(noise(&[8, 9], &device)).matmul(&half(weight.share()));
        product.add_(&weight.select(0, 0) * 0.0)?;
        let peaks = product.to_dtype(DType::F32).amax(1, false).sum_all();
        peaks.item::<f32>()?;
        let gradient = tenure::grad(&[&peaks], &[&product], Default::default())?.remove(0);
        assert_eq!((gradient.dtype()?, gradient.sum_all().item::<f32>()?), (DType::F16, 8.0), "{variant}");
    }
    Ok(())
}
