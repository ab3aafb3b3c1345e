//! The profiler, the search for a NaN, summaries, scalars, spans and the test helpers.

use std::time::Duration;

use tenure::prelude::*;
use tenure::testing::{Tolerance, check_close, check_gradients};
use tenure::{ErrorKind, Result, find_nan};
use tenure_tests::{device, device_with, noise, values, vector};

#[test]
fn a_profile_accounts_for_every_dispatch_by_kernel_and_by_line() -> Result<()> {
    let device = device_with(|options| (options.portable_limits, options.no_fusion) = (false, false));
    let (model, x) = (Linear::new(64, 64, &device), noise(&[32, 64], &device));
    let (mut sgd, mut line) = (Sgd::new(model.parameters(), 0.1)?, 0);
    device.synchronize()?;
    let before = device.stats();
    let profile = device.profile(|| {
        let hidden;
        (hidden, line) = (model.forward(&x), line!());
        hidden.relu().mean_all().backward()?;
        assert!(device.profile(|| Ok(())).is_err());
        sgd.step()
    })?;
    let (kernels, lines, total) = (profile.by_kernel(), profile.by_line(), profile.device_time().unwrap());
    assert_eq!(kernels.iter().map(|row| row.dispatches).sum::<u64>(), device.stats().dispatches - before.dispatches);
    assert_eq!(kernels.iter().map(|row| row.time).sum::<Duration>(), total);
    assert!(!total.is_zero() && lines.iter().map(|row| row.time).sum::<Duration>().abs_diff(total).as_nanos() < 100);
    let own = lines.iter().find(|row| row.name.contains(&format!("inspecting.rs:{line}: linear"))).unwrap();
    assert_eq!(own.flops, 2 * 2 * 32 * 64 * 64, "the product and the weight's gradient");

    let folder = tempfile::tempdir().unwrap();
    profile.save(&folder)?;
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
    let trace: serde_json::Value = serde_json::from_str(&read("trace.json")).unwrap();
    let slices = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["args"]["lines"].is_array());
    assert_eq!(slices.count() as u64, device.stats().dispatches - before.dispatches);
    for (name, wgsl) in profile.shaders() {
        assert!(
            read("plan.dot").contains(name)
                && read("tables.txt").contains(name)
                && read(&format!("{name}.wgsl")) == *wgsl
        );
    }
    Ok(())
}

#[test]
fn profiling_a_long_plan_changes_no_result_and_needs_no_timestamps() -> Result<()> {
    for portable in [false, true] {
        let device = device_with(|options| options.portable_limits = portable);
        let weight = noise(&[4, 4], &device);
        let chain = || values(&(0..600).fold(weight.select(0, 0), |x, _| weight.matmul(&x).cos()));
        let mut profiled = Vec::new();
        let profile = device.profile(|| chain().map(|found| profiled = found))?;
        assert_eq!((profiled, profile.device_time().is_none()), (chain()?, portable));
    }
    Ok(())
}

#[test]
fn the_first_nan_is_named_wherever_it_is_made_and_no_weight_takes_it() -> Result<()> {
    let device = device();
    let weight = Param::new(vector(&[0.0, 4.0], &device));
    let found = |lr: f64, loss: &dyn Fn() -> Result<Tensor>| {
        let mut sgd = Sgd::new([&weight], lr).unwrap();
        sgd.zero_grad();
        let error = find_nan(|| loss()?.sum_all().backward().and_then(|()| sgd.step())).unwrap_err();
        assert_eq!((error.kind(), values(&weight).unwrap()), (ErrorKind::Nan, vec![0.0, 4.0]), "{error}");
        error.site().unwrap().op
    };
    assert_eq!(found(0.1, &|| Ok((&weight - 1.0).log().exp().relu())), "log");
    assert_eq!(found(0.1, &|| Ok(weight.sqrt() * 0.0)), "sqrt");
    assert_eq!(found(0.1, &|| Ok(&weight + vector(&[f32::NAN, 0.0], &device))), "from_slice");
    assert_eq!(found(0.1, &|| Ok(weight.clone()).and_then(|mut copy| copy.div_(0.0).map(|()| copy))), "div_");
    assert_eq!(found(0.0, &|| Ok(weight.sqrt())), "step");
    assert_eq!(found(0.0, &|| Ok(weight.index_select(0, &Tensor::arange(2, &device)).sqrt())), "step");

    // These make NaNs within and mask them, or leave memory unwritten.
    let (lstm, zero) = (Lstm::new(2, 3, &device), Tensor::zeros([2], &device));
    find_nan(|| (lstm.forward(&weight.view((1, 1, 2)), None).0.sum_all() + zero.xlogy(&zero).sum_all()).backward())
}

#[test]
fn a_summary_counts_a_tied_weight_once() -> Result<()> {
    let device = device();
    let mut first = Linear::new(1000, 2, &device);
    first.bias.as_mut().unwrap().requires_grad_(false)?;
    let tied = Linear { weight: first.weight.share(), bias: None };
    let text = Sequential::new().then(first).then(tied).summary()?.to_string();
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(lines[1..3], ["0.weight  [2, 1000] f32     2,000", "0.bias    [2] f32               2  frozen"]);
    assert!(lines[3].starts_with("2,000 trainable, 2 frozen"), "{text}");
    Ok(())
}

#[test]
fn scalars_are_records_of_events() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    tenure::tensorboard::SummaryWriter::new(&folder)?.add_scalar("é", 0.0, 300)?;
    let bytes = std::fs::read(folder.path().read_dir().unwrap().next().unwrap().unwrap().path()).unwrap();
    // The length of the version's record with its CRC, as every event file starts.
    assert_eq!(bytes[..12], [24, 0, 0, 0, 0, 0, 0, 0, 0xa3, 0x7f, 0x4b, 0x22]);
    let event = b"\x10\xac\x02\x2a\x0b\x0a\x09\x0a\x02\xc3\xa9\x15\0\0\0\0";
    assert!(bytes[..bytes.len() - 4].ends_with(event), "{bytes:x?}");
    Ok(())
}

#[test]
fn a_step_has_spans() -> Result<()> {
    let (device, log) = (device(), tempfile::NamedTempFile::new().unwrap());
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(log.reopen().unwrap());
    let subscriber = subscriber.with_span_events(tracing_subscriber::fmt::format::FmtSpan::CLOSE).finish();
    // With a single subscriber, tracing would let another test's thread decide that nobody listens.
    let _other = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    tracing::subscriber::with_default(subscriber, || {
        let weight = Param::new(noise(&[8], &device));
        weight.square().sum_all().backward().and_then(|()| Sgd::new([&weight], 0.1)?.step())
    })?;
    let text = std::fs::read_to_string(&log).unwrap();
    for span in ["backward:", "step{number=0}:flush:plan{", "flush:compile{", "flush:submit{"] {
        assert!(text.contains(span), "{span} in {text}");
    }
    Ok(())
}

#[test]
fn the_test_helpers_name_what_is_wrong() -> Result<()> {
    let device = device();
    let x = noise(&[3, 40], &device);
    let off = x.clone();
    off.select(0, 2).select(0, 7).add_(0.01)?;
    assert!(
        check_close(&off, &x, Tolerance::F32)
            .unwrap_err()
            .message()
            .starts_with("1 of 120 elements differ; the worst, [2, 7]")
    );
    for (found, expected) in [(f32::NAN, f32::NAN), (1.0, f32::INFINITY), (f32::NEG_INFINITY, f32::INFINITY)] {
        assert!(
            check_close(&Tensor::scalar(found, &device), &Tensor::scalar(expected, &device), Tolerance::F16).is_err()
        );
    }
    let index = Tensor::arange(3, &device);
    check_gradients(
        |x| x[0].dropout(0.5).matmul(&x[1].t()).cross_entropy(&x[2], Reduction::Sum),
        &[&x, &off, &index],
        Tolerance::GRADIENT,
    )?;
    let half_detached = check_gradients(|x| &x[0] + &x[1] * x[1].detach(), &[&x, &off], Tolerance::GRADIENT);
    assert!(half_detached.unwrap_err().message().contains("of input 1"));
    Ok(())
}
