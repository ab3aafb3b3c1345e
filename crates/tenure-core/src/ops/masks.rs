//! Comparisons, logic and choices by a mask.

use tenure_graph::{DType, Pointwise};

use super::{Operand, Source, promote};
use crate::autograd::{Input, Uses};
use crate::record::Array;
use crate::{Result, Tensor, as_op, no_grad};

fn compare(op: Pointwise, a: Source, b: Source) -> Result<Tensor> {
    let _untracked = no_grad();
    let mut inputs = promote([a, b], DType::Bool)?;
    // A number stands for the nearest `f16`, as it did when a tensor was made from it.
    for (input, source) in inputs.iter_mut().zip([a, b]).filter(|(input, _)| input.array.dtype() == DType::F16) {
        if let Source::Number(number, _) = source {
            input.array = Array::full(input.array.device(), DType::F16, &[], number)?;
        }
    }
    Ok(Tensor::from_array(Array::map(op, DType::Bool, &[&inputs[0].array, &inputs[1].array])?))
}

macro_rules! comparisons {
    ($($(#[$doc:meta])* $name:ident: |$a:ident, $b:ident| $op:ident($first:ident, $second:ident);)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, other: impl Operand) -> Self {
                let ($a, $b) = (self.source(), other.source());
                Self::op(stringify!($name), || compare(Pointwise::$op, $first, $second))
            }
        )*}
    };
}

comparisons! {
    /// Where `self == other`.
    eq: |a, b| Eq(a, b);
    /// Where `self != other`.
    ne: |a, b| Ne(a, b);
    /// Where `self < other`.
    lt: |a, b| Lt(a, b);
    /// Where `self <= other`.
    le: |a, b| Le(a, b);
    /// Where `self > other`.
    gt: |a, b| Lt(b, a);
    /// Where `self >= other`.
    ge: |a, b| Le(b, a);
}

impl Tensor {
    /// Where an element is false or 0.
    #[track_caller]
    pub fn logical_not(&self) -> Self {
        as_op("logical_not", || self.eq(false))
    }

    /// Where both are true or not 0.
    #[track_caller]
    pub fn logical_and(&self, other: &Self) -> Self {
        as_op("logical_and", || self.to_dtype(DType::Bool) * other.to_dtype(DType::Bool))
    }

    /// Where either is true or not 0.
    #[track_caller]
    pub fn logical_or(&self, other: &Self) -> Self {
        as_op("logical_or", || self.to_dtype(DType::Bool) + other.to_dtype(DType::Bool))
    }

    /// Where just one is true or not 0.
    #[track_caller]
    pub fn logical_xor(&self, other: &Self) -> Self {
        as_op("logical_xor", || self.to_dtype(DType::Bool).ne(other.to_dtype(DType::Bool)))
    }

    /// `if_true` where this bool tensor is true, and `if_false` elsewhere: PyTorch's `where`.
    #[track_caller]
    pub fn choose(&self, if_true: impl Operand, if_false: impl Operand) -> Self {
        Self::op("choose", || {
            let mask = Input::of(self)?;
            ensure!(mask.array.dtype() == DType::Bool, DType, "a mask must be bool, not {}", mask.array.dtype());
            let mut inputs = match (if_true.source(), if_false.source()) {
                (Source::Number(number, kind), other @ Source::Number(..)) => {
                    promote([Self::filled(mask.array.device(), kind, &[], number)?.source(), other], DType::Bool)?
                }
                (first, second) => promote([first, second], DType::Bool)?,
            };
            let result = Array::map(
                Pointwise::Select,
                Array::widest(&[&inputs[0].array, &inputs[1].array]),
                &[&mask.array, &inputs[0].array, &inputs[1].array],
            )?;
            let (second, first) = (inputs.remove(1), inputs.remove(0));
            Self::derived(result, [mask, first, second], Uses::all(Uses::FIRST), |b, input| match input {
                1 => b.input(0).choose(b.grad(), 0.0),
                _ => b.input(0).choose(0.0, b.grad()),
            })
        })
    }

    /// A copy with `value` wherever `mask` is true.
    #[track_caller]
    pub fn masked_fill(&self, mask: &Self, value: impl Into<f64>) -> Self {
        Self::op("masked_fill", || Ok(mask.choose(Source::Number(value.into(), self.dtype()?), self)))
    }

    /// How far right of the diagonal each element of the last two dims is.
    pub(super) fn past_diagonal(&self) -> Result<Self> {
        let (shape, device) = (self.dims()?, self.device()?);
        let &[.., rows, columns] = shape.as_slice() else {
            return Err(error!(Shape, "shape {shape:?} has no two dims for a matrix"));
        };
        Ok(Self::arange(columns, &device) - Self::arange(rows, &device).unsqueeze(1))
    }

    /// Each matrix with zeros above its `diagonal`th diagonal.
    #[track_caller]
    pub fn tril(&self, diagonal: i32) -> Self {
        Self::op("tril", || Ok(self.masked_fill(&self.past_diagonal()?.gt(diagonal), 0.0)))
    }

    /// Each matrix with zeros below its `diagonal`th diagonal.
    #[track_caller]
    pub fn triu(&self, diagonal: i32) -> Self {
        Self::op("triu", || Ok(self.masked_fill(&self.past_diagonal()?.lt(diagonal), 0.0)))
    }
}
