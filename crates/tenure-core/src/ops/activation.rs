//! Activations. Each saves only its input or its result, and its backward computes the rest again.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::existing_dim;
use crate::Tensor;
use crate::autograd::Uses;

/// The square root of 2 / pi.
const GELU_SLOPE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const GELU_CUBIC: f64 = 0.044715;

/// The share of a standard normal distribution that lies below `x`.
fn normal_share(x: &Tensor) -> Tensor {
    ((x * FRAC_1_SQRT_2).erf() + 1.0) * 0.5
}

/// An estimate of [`normal_share`]: `(1 + tanh(u)) / 2`, written as `sigmoid(2u)`.
fn estimated_normal_share(x: &Tensor) -> Tensor {
    (x * (x.square() * (2.0 * GELU_SLOPE * GELU_CUBIC) + 2.0 * GELU_SLOPE)).sigmoid()
}

impl Tensor {
    /// `forward` of this tensor, whose gradient `backward` gives from the gradient of the result and this tensor.
    #[track_caller]
    fn activation(
        &self,
        name: &'static str,
        forward: impl FnOnce(&Self) -> Self,
        backward: impl Fn(&Self, &Self) -> Self + Send + Sync + 'static,
    ) -> Self {
        Self::op(name, || {
            Self::composite([self], || Ok(forward(self)), Uses::INPUTS, move |b, _| backward(b.grad(), b.input(0)))
        })
    }

    /// `max(x, 0)`.
    #[track_caller]
    pub fn relu(&self) -> Self {
        Self::op("relu", || {
            Self::composite([self], || Ok(self.maximum(0)), Uses::RESULT, |b, _| b.result().le(0).choose(0, b.grad()))
        })
    }

    /// `x` where it is positive, else `x * negative_slope`.
    #[track_caller]
    pub fn leaky_relu(&self, negative_slope: f64) -> Self {
        let bend = move |value: &Self, x: &Self| x.gt(0).choose(value, value * negative_slope);
        self.activation("leaky_relu", |x| bend(x, x), bend)
    }

    /// `x` clamped, with no gradient at the limits themselves.
    #[track_caller]
    pub fn hardtanh(&self, min: f64, max: f64) -> Self {
        let forward = |x: &Self| {
            if min <= max { x.clamp(min, max) } else { error!(Argument, "`min`, {min}, is above `max`, {max}").into() }
        };
        self.activation("hardtanh", forward, move |g, x| (x.le(min) + x.ge(max)).choose(0, g))
    }

    /// `x * clamp(x + 3, 0, 6) / 6`.
    #[track_caller]
    pub fn hardswish(&self) -> Self {
        self.activation(
            "hardswish",
            |x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
            |g, x| x.le(-3).choose(0, x.lt(3).choose(g * (x / 3.0 + 0.5), g)),
        )
    }

    /// `x` where it is positive, else `alpha * (exp(x) - 1)`.
    #[track_caller]
    pub fn elu(&self, alpha: f64) -> Self {
        self.activation(
            "elu",
            |x| x.gt(0).choose(x, x.expm1() * alpha),
            move |g, x| x.gt(0).choose(g, g * x.clamp(None, 0.0).exp() * alpha),
        )
    }

    /// `x * sigmoid(x)`.
    #[track_caller]
    pub fn silu(&self) -> Self {
        self.activation(
            "silu",
            |x| x * x.sigmoid(),
            |g, x| {
                let share = x.sigmoid();
                g * &share * (x * (1.0 - &share) + 1.0)
            },
        )
    }

    /// `x` times the share of a standard normal distribution that lies below it.
    #[track_caller]
    pub fn gelu(&self) -> Self {
        self.activation(
            "gelu",
            |x| x * normal_share(x),
            |g, x| g * (normal_share(x) + x * (x.square() * -0.5).exp() * (GELU_SLOPE / 2.0)),
        )
    }

    /// [`Self::gelu`] with PyTorch's `approximate="tanh"`.
    #[track_caller]
    pub fn gelu_tanh(&self) -> Self {
        self.activation(
            "gelu_tanh",
            |x| x * estimated_normal_share(x),
            |g, x| {
                let share = estimated_normal_share(x);
                let slope = x.square() * (6.0 * GELU_SLOPE * GELU_CUBIC) + 2.0 * GELU_SLOPE;
                g * (&share + x * &share * (1.0 - &share) * slope)
            },
        )
    }

    /// `log(sigmoid(x))`, exact for large `x` of either sign.
    #[track_caller]
    pub fn logsigmoid(&self) -> Self {
        self.activation("logsigmoid", |x| x.minimum(0.0) - (-x.abs()).exp().log1p(), |g, x| g * (-x).sigmoid())
    }

    /// `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`. PyTorch's defaults are 1 and 20.
    #[track_caller]
    pub fn softplus(&self, beta: f64, threshold: f64) -> Self {
        self.activation(
            "softplus",
            |x| (x * beta).gt(threshold).choose(x, (x * -beta).logsigmoid() / -beta),
            move |g, x| (x * beta).gt(threshold).choose(g, g * (x * beta).sigmoid()),
        )
    }

    /// The first half along `dim`, times the sigmoid of the second.
    #[track_caller]
    pub fn glu(&self, dim: isize) -> Self {
        Self::op("glu", || {
            let shape = self.dims()?;
            let size = shape[existing_dim(dim, &shape)?];
            ensure!(size.is_multiple_of(2), Shape, "dim {dim} of shape {shape:?} cannot be halved");
            Ok(self.narrow(dim, 0, size / 2) * self.narrow(dim, size as isize / 2, size / 2).sigmoid())
        })
    }
}
