//! Arithmetic on two or three operands, which broadcast and are promoted to one dtype.

use tenure_graph::{DType, Pointwise};

use super::{Operand, Source, promote};
use crate::autograd::{Input, Uses};
use crate::record::Array;
use crate::{Result, Tensor, as_op};

/// `op` of the inputs, in their own dtype.
fn apply(op: Pointwise, inputs: &[Input]) -> Result<Array> {
    let arrays: smallvec::SmallVec<[_; 3]> = inputs.iter().map(|input| &input.array).collect();
    Array::map(op, Array::widest(&arrays), &arrays)
}

pub(super) fn add(a: Source, b: Source) -> Result<Tensor> {
    let inputs = promote([a, b], DType::Bool)?;
    let op = if inputs[0].array.dtype() == DType::Bool { Pointwise::Maximum } else { Pointwise::Add };
    Tensor::derived(apply(op, &inputs)?, inputs, Uses::NOTHING, |b, _| b.grad().share())
}

pub(super) fn sub(a: Source, b: Source) -> Result<Tensor> {
    let inputs = promote([a, b], DType::I32)?;
    Tensor::derived(apply(Pointwise::Sub, &inputs)?, inputs, Uses::NOTHING, |b, input| {
        if input == 0 { b.grad().share() } else { -b.grad() }
    })
}

pub(super) fn mul(a: Source, b: Source) -> Result<Tensor> {
    let inputs = promote([a, b], DType::Bool)?;
    Tensor::derived(apply(Pointwise::Mul, &inputs)?, inputs, Uses([Uses::SECOND, Uses::FIRST, 0]), |b, input| {
        b.grad() * b.input(1 - input)
    })
}

pub(super) fn div(a: Source, b: Source) -> Result<Tensor> {
    let inputs = promote([a, b], DType::F32)?;
    Tensor::derived(
        apply(Pointwise::Div, &inputs)?,
        inputs,
        Uses([Uses::SECOND, Uses::FIRST | Uses::SECOND, 0]),
        |b, input| match input {
            0 => b.grad() / b.input(1),
            _ => -b.grad() * (b.input(0) / b.input(1) / b.input(1)),
        },
    )
}

/// A quotient or remainder that rounds down. An integer divisor of zero is an error.
fn floored(op: Pointwise, inputs: &[Input]) -> Result<Array> {
    let (result, divisor) = (apply(op, inputs)?, &inputs[1].array);
    if divisor.dtype().is_float() || !divisor.value.bounds.contains(0) {
        return Ok(result);
    }
    let is_zero =
        Array::map(Pointwise::Eq, DType::Bool, &[divisor, &Array::scalar(divisor.device(), DType::I32, 0.0)])?;
    result.failing_if(&is_zero, error!(Argument, "an integer was divided by zero"))
}

/// A maximum or minimum. Its gradient goes to the input that wins, and half to each in a tie.
fn winner(op: Pointwise, a: Source, b: Source) -> Result<Tensor> {
    let inputs = promote([a, b], DType::Bool)?;
    Tensor::derived(apply(op, &inputs)?, inputs, Uses::INPUTS, move |b, input| {
        let (own, other) = (b.input(input), b.input(1 - input));
        let loses = if op == Pointwise::Maximum { own.lt(other) } else { own.gt(other) };
        own.eq(other).choose(b.grad() * 0.5, b.grad()).masked_fill(&loses, 0.0)
    })
}

impl Tensor {
    /// `self + alpha * other`.
    #[track_caller]
    pub fn add_scaled(&self, other: impl Operand, alpha: impl Operand) -> Self {
        Self::op("add_scaled", || {
            let inputs = promote([self.source(), other.source(), alpha.source()], DType::I32)?;
            Self::derived(
                apply(Pointwise::AddProduct, &inputs)?,
                inputs,
                Uses([0, Uses::THIRD, Uses::SECOND]),
                |b, input| match input {
                    0 => b.grad().share(),
                    _ => b.grad() * b.input(3 - input),
                },
            )
        })
    }

    /// `self + bias`, in this tensor's dtype if both are floats.
    pub(super) fn plus_bias(self, bias: Option<&Self>) -> Result<Self> {
        let Some(bias) = bias else { return Ok(self) };
        let inputs = promote([self.source(), bias.source()], DType::I32)?;
        let sum = Array::map(Pointwise::Add, inputs[0].array.dtype(), &[&inputs[0].array, &inputs[1].array])?;
        Self::derived(sum, inputs, Uses::NOTHING, |b, _| b.grad().share())
    }

    /// `self + weight * (end - self)`.
    #[track_caller]
    pub fn lerp(&self, end: impl Operand, weight: impl Operand) -> Self {
        Self::op("lerp", || {
            // From the nearer end, so that a weight of 1 gives `end` exactly.
            let span = sub(end.source(), self.source())?;
            match weight.source() {
                Source::Number(..0.5, _) => Ok(self.add_scaled(span, weight)),
                Source::Number(weight, _) => Ok(span * (weight - 1.0) + end),
                Source::Tensor(weight) => {
                    Ok(weight.lt(0.5).choose(self.add_scaled(&span, weight), &span * (weight - 1.0) + end))
                }
            }
        })
    }

    /// The greater of each pair, or NaN if either is.
    #[track_caller]
    pub fn maximum(&self, other: impl Operand) -> Self {
        Self::op("maximum", || winner(Pointwise::Maximum, self.source(), other.source()))
    }

    /// The lesser of each pair, or NaN if either is.
    #[track_caller]
    pub fn minimum(&self, other: impl Operand) -> Self {
        Self::op("minimum", || winner(Pointwise::Minimum, self.source(), other.source()))
    }

    /// Each element brought within `min` and `max`, either of which may be `None`.
    #[track_caller]
    pub fn clamp(&self, min: impl Into<Option<f64>>, max: impl Into<Option<f64>>) -> Self {
        Self::op("clamp", || {
            let (min, max) = (min.into(), max.into());
            ensure!(min.is_some() || max.is_some(), Argument, "give `min`, `max` or both");
            let forward = || {
                let raised = min.map_or(self.share(), |min| self.maximum(Source::modest(min)));
                Ok(max.map_or(raised.share(), |max| raised.minimum(Source::modest(max))))
            };
            Self::composite([self], forward, Uses::INPUTS, move |b, _| {
                let x = b.input(0);
                (x.ge(min.unwrap_or(f64::NEG_INFINITY)) * x.le(max.unwrap_or(f64::INFINITY))).choose(b.grad(), 0.0)
            })
        })
    }

    /// Each element to the power `exponent`. The result is a float, unless an integer is raised to 1, 2 or 3.
    #[track_caller]
    pub fn pow(&self, exponent: impl Operand) -> Self {
        Self::op("pow", || {
            if let Source::Number(number, kind) = exponent.source() {
                let base = || {
                    Ok::<_, crate::Error>(if self.dtype()? < kind.min(DType::F16) {
                        self.to_dtype(kind)
                    } else {
                        self.share()
                    })
                };
                match number {
                    1.0 => return Ok(base()?.clone()),
                    2.0 => return Ok(base()?.square()),
                    3.0 => return Ok(base()?.square() * self),
                    0.5 => return Ok(self.sqrt()),
                    -0.5 => return Ok(self.rsqrt()),
                    _ => {}
                }
            }
            let inputs = promote([self.source(), exponent.source()], DType::F32)?;
            let result = Array::map(Pointwise::Pow, DType::F32, &[&inputs[0].array, &inputs[1].array])?;
            let both = Uses::FIRST | Uses::SECOND;
            Self::derived(result, inputs, Uses([both, both | Uses::OUTPUT, 0]), |b, input| {
                let (base, exponent) = (b.input(0), b.input(1));
                match input {
                    0 => exponent.eq(0.0).choose(0.0, b.grad() * exponent * base.pow(exponent - 1.0)),
                    _ => b.grad() * (base.eq(0.0) * exponent.ge(0.0)).choose(0.0, b.result() * base.log()),
                }
            })
        })
    }

    /// The angle of the point (`x`, `self`).
    #[track_caller]
    pub fn atan2(&self, x: impl Operand) -> Self {
        Self::op("atan2", || {
            let inputs = promote([self.source(), x.source()], DType::F32)?;
            Self::derived(apply(Pointwise::Atan2, &inputs)?, inputs, Uses::INPUTS, |b, input| {
                let (y, x) = (b.input(0), b.input(1));
                let distance = y.square() + x.square();
                b.grad() * if input == 0 { x.share() } else { -y } / distance.masked_fill(&distance.eq(0.0), 1.0)
            })
        })
    }

    /// The quotient, rounded down.
    #[track_caller]
    pub fn floor_divide(&self, other: impl Operand) -> Self {
        Self::op("floor_divide", || {
            let inputs = promote([self.source(), other.source()], DType::I32)?;
            Self::derived(floored(Pointwise::FloorDivide, &inputs)?, inputs, Uses::NOTHING, |b, _| {
                b.grad().zeros_like()
            })
        })
    }

    /// What [`Self::floor_divide`] leaves over. It has the sign of `other`.
    #[track_caller]
    pub fn remainder(&self, other: impl Operand) -> Self {
        Self::op("remainder", || {
            let inputs = promote([self.source(), other.source()], DType::I32)?;
            Self::derived(
                floored(Pointwise::Remainder, &inputs)?,
                inputs,
                Uses([0, Uses::FIRST | Uses::SECOND, 0]),
                |b, input| match input {
                    0 => b.grad().share(),
                    _ => -b.grad() * b.input(0).floor_divide(b.input(1)),
                },
            )
        })
    }

    /// `self * log(other)`, which is 0 wherever `self` is.
    #[track_caller]
    pub fn xlogy(&self, other: &Self) -> Self {
        as_op("xlogy", || self * other.masked_fill(&(self.eq(0.0) * (other.le(0.0) + other.isinf())), 1.0).log())
    }
}
