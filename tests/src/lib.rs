//! What the end-to-end tests share, and the runner of conformance files.

pub mod conformance;
pub mod interpreter;

/// Runs the code in the manual as doctests.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/adding-an-op.md")]
#[doc = include_str!("../../docs/aliasing.md")]
#[doc = include_str!("../../docs/autograd.md")]
#[doc = include_str!("../../docs/benchmarking.md")]
#[doc = include_str!("../../docs/checkpoints.md")]
#[doc = include_str!("../../docs/inspecting.md")]
#[doc = include_str!("../../docs/models.md")]
#[doc = include_str!("../../docs/precision.md")]
#[doc = include_str!("../../docs/sequences.md")]
#[doc = include_str!("../../docs/testing.md")]
#[doc = include_str!("../../docs/tutorial.md")]
struct Manual;

use tenure::{DType, Device, DeviceClass, DeviceOptions, GradOptions, Result, Tensor};

/// The size of the weight that `tenure-saver` saves.
pub const SAVED_ELEMENTS: usize = 1 << 18;

/// How often to repeat something: `long` if `TENURE_TEST_LONG` is set, and else `quick`.
pub fn rounds(quick: usize, long: usize) -> usize {
    if std::env::var_os("TENURE_TEST_LONG").is_some() { long } else { quick }
}

/// A new device with the environment's settings, changed by `change`. With no adapter, the test fails.
pub fn device_with(change: impl FnOnce(&mut DeviceOptions)) -> Device {
    let mut options = DeviceOptions::from_env().unwrap();
    change(&mut options);
    Device::open(&options).unwrap()
}

/// A new device, whose counts no other test touches.
pub fn device() -> Device {
    device_with(|_| {})
}

/// A named device for each way in which kernels are made.
pub fn device_variants() -> [(&'static str, Device); 6] {
    [
        ("software kernels", device_with(|options| options.kernels = Some(DeviceClass::Software))),
        ("GPU kernels", device_with(|options| options.kernels = Some(DeviceClass::Gpu))),
        ("default limits", device_with(|options| options.portable_limits = true)),
        ("no fusion", device_with(|options| options.no_fusion = true)),
        ("small bindings", device_with(|options| options.max_binding_bytes = Some(64 << 10))),
        ("guards", device_with(|options| options.guarded = true)),
    ]
}

/// The elements of a tensor of any dtype.
pub fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    Ok(match tensor.dtype()? {
        DType::F16 | DType::F32 => tensor.to_vec::<f32>()?.into_iter().map(f64::from).collect(),
        DType::I32 => tensor.to_vec::<i32>()?.into_iter().map(f64::from).collect(),
        _ => tensor.to_vec::<bool>()?.into_iter().map(f64::from).collect(),
    })
}

/// A vector of floats.
#[track_caller]
pub fn vector(elements: &[f32], device: &Device) -> Tensor {
    Tensor::from_slice(elements, [elements.len()], device)
}

/// The gradient that a tensor must have.
#[track_caller]
pub fn grad_of(tensor: &Tensor) -> Tensor {
    tensor.grad().unwrap().expect("the tensor has a gradient")
}

/// Asserts that no element is further from `wanted` than `tolerance` times the largest of them, or of 1.
#[track_caller]
pub fn assert_within(tensor: &Tensor, wanted: &[f64], tolerance: f64, context: &str) {
    let found = values(tensor).unwrap_or_else(|error| panic!("{context}: {error}"));
    assert_eq!(found.len(), wanted.len(), "{context}: the number of elements");
    let limit = tolerance * wanted.iter().fold(1.0, |largest: f64, value| largest.max(value.abs()));
    for (position, (found, wanted)) in found.iter().zip(wanted).enumerate() {
        assert!((found - wanted).abs() <= limit, "{context}: element {position} is {found} and should be {wanted}");
    }
}

/// [`assert_within`] 1e-5.
#[track_caller]
pub fn assert_close(tensor: &Tensor, wanted: &[f64]) {
    assert_within(tensor, wanted, 1e-5, "values");
}

/// Floats within a half of 0, which are the same on every run.
pub fn noise(shape: &[usize], device: &Device) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(shape.iter().sum::<usize>() as u64);
    Tensor::from_vec((0..shape.iter().product()).map(|_| rng.f32() - 0.5).collect(), shape, device)
}

/// Asserts that two tensors have one shape and, as in [`assert_close`], the same elements.
#[track_caller]
pub fn assert_alike(found: &Tensor, wanted: &Tensor, context: &str) {
    assert_eq!(found.shape().unwrap(), wanted.shape().unwrap(), "{context}");
    assert_within(found, &values(wanted).unwrap(), 1e-5, context);
}

/// Asserts that two ways to compute some results agree, and so do their gradients for `inputs` from a random seed.
#[track_caller]
pub fn assert_same_gradients(found: &[Tensor], wanted: &[Tensor], inputs: &[&Tensor], context: &str) -> Result<()> {
    let seeds =
        wanted.iter().map(|result| Ok(noise(&result.shape()?, &result.device()?))).collect::<Result<Vec<_>>>()?;
    let grad_outputs = &seeds.iter().collect::<Vec<_>>();
    let options = GradOptions { grad_outputs, retain_graph: true, ..GradOptions::default() };
    let [found, wanted] = [found, wanted].map(|results| {
        let gradients = tenure::grad(&results.iter().collect::<Vec<_>>(), inputs, options)?;
        Ok::<_, tenure::Error>(results.iter().map(Tensor::share).chain(gradients).collect::<Vec<_>>())
    });
    for (position, (found, wanted)) in found?.iter().zip(&wanted?).enumerate() {
        assert_alike(found, wanted, &format!("{context}, result or gradient {position}"));
    }
    Ok(())
}
