//! Functions of one element.

use std::f64::consts::{FRAC_2_SQRT_PI, LOG2_E};

use tenure_graph::{DType, Pointwise};

use super::{Operand, promote};
use crate::autograd::{Backward, Input, Uses};
use crate::record::Array;
use crate::{Tensor, as_op};

/// An exponential soon leaves the range of `f16`, and logarithms go into losses, so both are `f32`.
fn result_dtype(op: Pointwise, operand: &Array) -> DType {
    use Pointwise::{Exp, Expm1, Log, Log1p, Log2};
    if matches!(op, Exp | Expm1 | Log | Log1p | Log2) { DType::F32 } else { operand.dtype() }
}

macro_rules! primitives {
    ($($(#[$doc:meta])* $name:ident: $op:ident from $least:ident, $uses:ident, $rule:expr;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self) -> Self {
                Self::op(stringify!($name), || {
                    let inputs = promote([self.source()], DType::$least)?;
                    let rule: fn(&Tensor, &Backward) -> Tensor = $rule;
                    let (op, operand) = (Pointwise::$op, &inputs[0].array);
                    let result = Array::map(op, result_dtype(op, operand), &[operand])?;
                    Self::derived(result, inputs, Uses::$uses, move |backward, _| rule(backward.grad(), backward))
                })
            }
        )*}
    };
}

primitives! {
    /// `-x`.
    neg: Neg from I32, NOTHING, |g, _| -g;
    /// The absolute value. Its gradient at 0 is 0.
    abs: Abs from I32, INPUTS, |g, b| g * b.input(0).sign();
    /// -1, 0 or 1; NaN gives 0.
    sign: Sign from I32, NOTHING, |g, _| g.zeros_like();
    /// The square root.
    sqrt: Sqrt from F32, RESULT, |g, b| g / (b.result() * 2.0);
    /// `1 / sqrt(x)`.
    rsqrt: Rsqrt from F32, RESULT, |g, b| g * -0.5 * b.result().pow(3);
    /// `e` to the power `x`.
    exp: Exp from F32, RESULT, |g, b| g * b.result();
    /// `exp(x) - 1`, exact near 0.
    expm1: Expm1 from F32, RESULT, |g, b| g * (b.result() + 1.0);
    /// The natural logarithm.
    log: Log from F32, INPUTS, |g, b| g / b.input(0);
    /// `log(1 + x)`, exact near 0.
    log1p: Log1p from F32, INPUTS, |g, b| g / (b.input(0) + 1.0);
    /// The logarithm to base 2.
    log2: Log2 from F32, INPUTS, |g, b| g * LOG2_E / b.input(0);
    /// The hyperbolic tangent.
    tanh: Tanh from F32, RESULT, |g, b| g * (1.0 - b.result().square());
    /// `1 / (1 + exp(-x))`.
    sigmoid: Sigmoid from F32, RESULT, |g, b| g * b.result() * (1.0 - b.result());
    /// The error function.
    erf: Erf from F32, INPUTS, |g, b| g * FRAC_2_SQRT_PI * (-b.input(0).square()).exp();
    /// The sine.
    sin: Sin from F32, INPUTS, |g, b| g * b.input(0).cos();
    /// The cosine.
    cos: Cos from F32, INPUTS, |g, b| -g * b.input(0).sin();
}

impl Tensor {
    #[track_caller]
    fn rounded(&self, name: &'static str, op: Pointwise) -> Self {
        Self::op(name, || {
            let input = Input::of(self)?;
            let dtype = input.array.dtype();
            let result = if dtype.is_float() { Array::map(op, dtype, &[&input.array]) } else { input.array.compact() };
            Self::derived(result?, [input], Uses::NOTHING, |backward, _| backward.grad().zeros_like())
        })
    }

    /// Rounded down.
    #[track_caller]
    pub fn floor(&self) -> Self {
        self.rounded("floor", Pointwise::Floor)
    }

    /// Rounded up.
    #[track_caller]
    pub fn ceil(&self) -> Self {
        self.rounded("ceil", Pointwise::Ceil)
    }

    /// Rounded to the nearest whole number, and halves to the even one.
    #[track_caller]
    pub fn round(&self) -> Self {
        self.rounded("round", Pointwise::Round)
    }

    /// `x * x`.
    #[track_caller]
    pub fn square(&self) -> Self {
        Self::op("square", || {
            let inputs = promote([self.source()], DType::I32)?;
            let x = &inputs[0].array;
            Self::derived(Array::map(Pointwise::Mul, x.dtype(), &[x, x])?, &inputs, Uses::INPUTS, |b, _| {
                b.grad() * b.input(0) * 2.0
            })
        })
    }

    /// `1 / x`.
    #[track_caller]
    pub fn reciprocal(&self) -> Self {
        as_op("reciprocal", || 1.0 / self)
    }

    /// Whether each element is NaN.
    #[track_caller]
    pub fn isnan(&self) -> Self {
        Self::op("isnan", || {
            Ok(Self::from_array(Array::map(Pointwise::IsNan, DType::Bool, &[&self.array()?.cast(DType::F32)?])?))
        })
    }

    /// Whether each element is an infinity.
    #[track_caller]
    pub fn isinf(&self) -> Self {
        as_op("isinf", || self.abs().eq(f64::INFINITY))
    }

    /// Whether each element is neither NaN nor an infinity.
    #[track_caller]
    pub fn isfinite(&self) -> Self {
        as_op("isfinite", || self.abs().lt(f64::INFINITY))
    }

    /// This very tensor if it has `dtype`, and otherwise a copy that has.
    pub(crate) fn in_dtype(self, dtype: DType) -> Self {
        if self.dtype().is_ok_and(|own| own == dtype) { self } else { self.to_dtype(dtype) }
    }

    /// This result of an op on `input`, as `f16` if that is.
    pub(crate) fn narrowed_like(self, input: &Self) -> crate::Result<Self> {
        Ok(if input.dtype()? == DType::F16 { self.in_dtype(DType::F16) } else { self })
    }

    /// A copy in another dtype. Floats are truncated to integers, and anything but 0 is true.
    #[track_caller]
    pub fn to_dtype(&self, dtype: DType) -> Self {
        Self::op("to_dtype", || {
            let input = Input::of(self)?;
            Self::derived(input.array.cast(dtype)?.compact()?, [input], Uses::NOTHING, |backward, _| {
                backward.grad().share()
            })
        })
    }
}
