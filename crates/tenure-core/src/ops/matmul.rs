//! Matrix products.

use tenure_graph::{DType, Dims};

use super::{Operand, promote};
use crate::autograd::Uses;
use crate::record::{broadcast_shapes, check_shape};
use crate::{Result, Tensor, autocast};

/// The product of two stacks of matrices, whose batch dims broadcast.
fn product(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let mut inputs = promote([a.source(), b.source()], DType::I32)?;
    autocast::narrow(&mut inputs)?;
    let matrices = [0, 1].map(|input| inputs[input].array.shape().split_at(inputs[input].array.layout.rank() - 2));
    let batch = broadcast_shapes(matrices.iter().map(|shape| shape.0))?;
    let [a, b] = [0, 1].map(|input| {
        inputs[input].array.broadcast_to(&batch.iter().chain(matrices[input].1).copied().collect::<Dims>())
    });
    // A gradient is laid out as its operand is, so that the update of a transposed weight reads both in order.
    let transposed =
        [0, 1].map(|input| matches!(inputs[input].array.layout.strides.as_slice(), &[.., 1, across] if across > 1));
    Tensor::derived(a?.matmul(&b?)?, inputs, Uses([Uses::SECOND, Uses::FIRST, 0]), move |b, input| {
        let (g, other, t) = (b.grad(), b.input(1 - input), |tensor: &Tensor| tensor.transpose(-1, -2));
        match (input, transposed[input]) {
            (0, false) => product(g, &t(other)),
            (0, true) => product(other, &t(g)).map(|gradient| t(&gradient)),
            (_, false) => product(&t(other), g),
            (_, true) => product(&t(g), other).map(|gradient| t(&gradient)),
        }
    })
}

impl Tensor {
    /// The matrix product. Leading dims are batches and broadcast; a vector counts as one row on the left, and as one
    /// column on the right.
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Self {
        Self::op("matmul", || {
            let (left, right) = (self.dims()?, other.dims()?);
            let (Some((&inner, rows)), Some(last)) = (left.split_last(), right.len().checked_sub(1)) else {
                return Err(error!(Shape, "shapes {left:?} and {right:?} must each have a dim"));
            };
            ensure!(
                inner == right[last.saturating_sub(1)],
                Shape,
                "shapes {left:?} and {right:?} cannot be multiplied: the inner sizes differ"
            );
            match (left.len(), right.len()) {
                (_, 1) => Ok(self.matmul(&other.unsqueeze(1)).squeeze(-1).clone()),
                (1, _) => Ok(self.unsqueeze(0).matmul(other).squeeze(-2).clone()),
                // One tall product, whose gradient for the matrix needs no sum over the batch.
                (3.., 2) => {
                    let shape: Dims = rows.iter().chain(&right[1..]).copied().collect();
                    product(&self.reshape([check_shape(rows)?, inner]), other)?.copied_as(&shape)
                }
                _ => {
                    let batches = [&left, &right].map(|shape| &shape[..shape.len() - 2]);
                    ensure!(
                        broadcast_shapes(batches.into_iter()).is_ok(),
                        Shape,
                        "the batch dims of shapes {left:?} and {right:?} do not broadcast"
                    );
                    product(self, other)
                }
            }
        })
    }

    /// `self @ weight.t() + bias`, for a weight of shape `[out, in]`.
    #[track_caller]
    pub fn linear(&self, weight: &Self, bias: Option<&Self>) -> Self {
        Self::op("linear", || {
            let (input, shape) = (self.dims()?, weight.dims()?);
            let fits = matches!(shape.len(), 1 | 2) && input.last() == shape.last();
            ensure!(
                fits,
                Shape,
                "an input of shape {input:?} does not fit a weight of shape {shape:?}: their last sizes must be equal"
            );
            self.matmul(&weight.t()).plus_bias(bias)
        })
    }
}
