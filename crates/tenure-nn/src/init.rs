//! PyTorch's initialisers. Each fills a tensor in place, whatever the grad mode, from the thread's default generator.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, SQRT_2};

use tenure_core::{Device, Result, Tensor, as_op, ensure, no_grad};

/// Which count of a weight's connections scales it.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// use tenure::nn::init::{Fan, RELU_GAIN, kaiming_normal_};
///
/// kaiming_normal_(&mut Conv2d::new(3, 16, 3, &device).weight, Fan::Out, RELU_GAIN)?;
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fan {
    /// Those into one output, which keeps the variance of the forward pass.
    In,
    /// Those out of one input, which keeps that of the backward pass.
    Out,
}

/// The gain that suits `relu`.
pub const RELU_GAIN: f64 = SQRT_2;
/// The gain that suits `tanh`.
pub const TANH_GAIN: f64 = 5.0 / 3.0;

/// The gain that suits `leaky_relu`.
pub fn leaky_relu_gain(negative_slope: f64) -> f64 {
    (2.0 / (1.0 + negative_slope * negative_slope)).sqrt()
}

/// What PyTorch's layers start with: uniform within `1 / sqrt(fan)` of 0.
#[track_caller]
pub(crate) fn default_uniform(shape: &[usize], fan: usize, device: &Device) -> Tensor {
    let bound = if fan == 0 { 0.0 } else { (fan as f64).sqrt().recip() };
    Tensor::rand(shape, device) * (2.0 * bound) - bound
}

fn fan(tensor: &Tensor, which: Fan) -> Result<f64> {
    let shape = tensor.shape()?;
    ensure!(shape.len() >= 2, Shape, "a weight must have two dims or more, not shape {shape:?}");
    Ok((shape[usize::from(which == Fan::In)] * shape[2..].iter().product::<usize>()).max(1) as f64)
}

#[track_caller]
fn fill(name: &'static str, tensor: &mut Tensor, values: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<()> {
    as_op(name, || {
        let _untracked = no_grad();
        ensure!(tensor.dtype()?.is_float(), DType, "only floats can be initialised, not {}", tensor.dtype()?);
        tensor.copy_(&values(tensor)?)
    })
}

fn uniform_with_std(like: &Tensor, std: f64) -> Tensor {
    (like.rand_like() - 0.5) * (12f64.sqrt() * std)
}

fn xavier_std(tensor: &Tensor, gain: f64) -> Result<f64> {
    Ok(gain * (2.0 / (fan(tensor, Fan::In)? + fan(tensor, Fan::Out)?)).sqrt())
}

/// Sets every element to `value`.
#[track_caller]
pub fn constant_(tensor: &mut Tensor, value: f64) -> Result<()> {
    fill("constant_", tensor, |like| Ok(like.full_like(value)))
}

/// Uniform numbers from `low` up to `high`.
#[track_caller]
pub fn uniform_(tensor: &mut Tensor, low: f64, high: f64) -> Result<()> {
    let _untracked = no_grad();
    tensor.uniform_(low, high)
}

/// Normal numbers.
#[track_caller]
pub fn normal_(tensor: &mut Tensor, mean: f64, std: f64) -> Result<()> {
    let _untracked = no_grad();
    tensor.normal_(mean, std)
}

/// Uniform numbers with variance `gain^2 * 2 / (fan in + fan out)` (Glorot and Bengio, 2010).
#[track_caller]
pub fn xavier_uniform_(tensor: &mut Tensor, gain: f64) -> Result<()> {
    fill("xavier_uniform_", tensor, |like| Ok(uniform_with_std(like, xavier_std(like, gain)?)))
}

/// Normal numbers with the variance of [`xavier_uniform_`].
#[track_caller]
pub fn xavier_normal_(tensor: &mut Tensor, gain: f64) -> Result<()> {
    fill("xavier_normal_", tensor, |like| Ok(like.randn_like() * xavier_std(like, gain)?))
}

/// Uniform numbers with variance `gain^2 / fan` (He, Zhang, Ren and Sun, 2015).
#[track_caller]
pub fn kaiming_uniform_(tensor: &mut Tensor, mode: Fan, gain: f64) -> Result<()> {
    fill("kaiming_uniform_", tensor, |like| Ok(uniform_with_std(like, gain / fan(like, mode)?.sqrt())))
}

/// Normal numbers with the variance of [`kaiming_uniform_`].
#[track_caller]
pub fn kaiming_normal_(tensor: &mut Tensor, mode: Fan, gain: f64) -> Result<()> {
    fill("kaiming_normal_", tensor, |like| Ok(like.randn_like() * (gain / fan(like, mode)?.sqrt())))
}

/// Normal numbers that lie from `low` to `high`, which are not in units of `std`.
#[track_caller]
pub fn trunc_normal_(tensor: &mut Tensor, mean: f64, std: f64, low: f64, high: f64) -> Result<()> {
    fill("trunc_normal_", tensor, |like| {
        ensure!(std > 0.0 && low < high, Argument, "`std` must be positive, and `low` below `high`");
        let [first, last] = [low, high].map(|end| libm::erf((end - mean) / (std * SQRT_2)));
        ensure!(last - first > 1e-5, Argument, "hardly any of the distribution lies from {low} to {high}");
        let share = (like.rand_like() * (last - first) + first).clamp(-0.9999999, 0.9999999);
        // The inverse of erf: Winitzki's estimate, and a step of Newton's method.
        let log = (-share.square()).log1p() / 0.147;
        let middle = &log * (0.147 / 2.0) + 2.0 / (PI * 0.147);
        let guess = ((middle.square() - log).sqrt() - middle).relu().sqrt() * share.sign();
        let root = &guess - ((guess.erf() - share) * guess.square().exp() / FRAC_2_SQRT_PI).clamp(-0.01, 0.01);
        Ok((root * (std * SQRT_2) + mean).clamp(low, high))
    })
}

/// Random orthonormal rows, or columns if those are fewer, times `gain`. Dims after the first count as one.
#[track_caller]
pub fn orthogonal_(tensor: &mut Tensor, gain: f64) -> Result<()> {
    fill("orthogonal_", tensor, |like| {
        let (columns, rows, device) = (fan(like, Fan::In)? as usize, like.size(0)?, like.device()?);
        let basis = Tensor::randn([rows.min(columns), rows.max(columns)], &device);
        for done in 0..if like.numel()? == 0 { 0 } else { rows.min(columns) } {
            let (earlier, mut next) = (basis.narrow(0, 0, done), basis.narrow(0, done as isize, 1));
            // Gram and Schmidt's method, twice over, which keeps single precision orthogonal.
            let across = (0..2).fold(next.share(), |row, _| &row - row.matmul(&earlier.t()).matmul(&earlier));
            next.copy_(&(&across / across.vector_norm(2.0, (), false)))?;
        }
        Ok(if rows > columns { basis.t() } else { basis }.narrow(0, 0, rows).reshape(like.shape()?) * gain)
    })
}
