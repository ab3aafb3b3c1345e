//! Einstein summation, as views and matrix products taken from left to right.

use tenure_graph::{Layout, MAX_RANK};

use crate::record::broadcast_shapes;
use crate::{Result, Tensor};

/// The name of a dim. Those that `...` stands for are numbered from the last, and come first in an implicit output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Ellipsis(std::cmp::Reverse<usize>),
    Letter(char),
}

/// The labels of one term, whose `...` stands for as many dims as `spare` gives for its count of letters.
fn labels(term: &str, spare: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) = term.split_once("...").unwrap_or((term, ""));
    if let Some(stray) = before.chars().chain(after.chars()).find(|letter| !letter.is_ascii_alphabetic()) {
        return Err(error!(Argument, "{stray:?} in {term:?} is neither a letter nor part of one `...`"));
    }
    let spare = if before.len() < term.len() { spare(before.len() + after.len()) } else { 0 };
    let ellipsis = (0..spare).rev().map(|back| Label::Ellipsis(std::cmp::Reverse(back)));
    Ok(before.chars().map(Label::Letter).chain(ellipsis).chain(after.chars().map(Label::Letter)).collect())
}

/// A view of `operand` with one dim for each of `all`: its diagonal where a label repeats, and size 1 where it has
/// none.
fn aligned(operand: &Tensor, own: &[Label], all: &[Label]) -> Result<Tensor> {
    let shape = operand.dims()?;
    let dims_of = |label: Label| (0..own.len()).filter(move |&dim| own[dim] == label);
    let is_square =
        |&label: &Label| dims_of(label).map(|dim| shape[dim]).min() == dims_of(label).map(|dim| shape[dim]).max();
    ensure!(own.iter().all(is_square), Shape, "a repeated label names dims of different sizes in shape {shape:?}");
    operand.viewed(|layout| {
        let dim = |&label: &Label| {
            (dims_of(label).next().map_or(1, |dim| shape[dim]), dims_of(label).map(|dim| layout.strides[dim]).sum())
        };
        Layout::from_dims(all.iter().map(dim), layout.offset)
    })
}

fn sum_over(tensor: Tensor, dims: impl Iterator<Item = usize>) -> Tensor {
    let dims: Vec<_> = dims.collect();
    if dims.is_empty() { tensor } else { tensor.sum(dims, true) }
}

/// The product of two aligned tensors, summed over the dims that are not `needed`.
fn contract(left: Tensor, right: Tensor, needed: impl Fn(usize) -> bool) -> Result<Tensor> {
    let (a, b) = (left.dims()?, right.dims()?);
    let dims = |in_left: bool, in_right: bool, kept: bool| -> Vec<usize> {
        (0..a.len()).filter(|&dim| (a[dim] != 1, b[dim] != 1, needed(dim)) == (in_left, in_right, kept)).collect()
    };
    let left = sum_over(left, dims(true, false, false).into_iter());
    let right = sum_over(right, dims(false, true, false).into_iter());
    let (batch, rows, columns, inner) =
        (dims(true, true, true), dims(true, false, true), dims(false, true, true), dims(true, true, false));
    let size = |dim: usize| if a[dim] == 1 { b[dim] } else { a[dim] };
    let matrices = |tensor: Tensor, groups: [&[usize]; 3]| -> Result<Tensor> {
        let sizes = groups.map(|group| group.iter().map(|&dim| size(dim)).product::<usize>());
        Ok(tensor.viewed(|layout| layout.permute(&groups.concat()))?.reshape(sizes))
    };
    let product = matrices(left, [&batch, &rows, &inner])?.matmul(&matrices(right, [&batch, &inner, &columns])?);
    let order = [batch, rows, columns].concat();
    product.reshape(order.iter().map(|&dim| size(dim)).collect::<Vec<_>>()).viewed(|layout| {
        let dim = |dim| {
            order
                .iter()
                .position(|&other| other == dim)
                .map_or((1, 0), |place| (layout.shape[place], layout.strides[place]))
        };
        Layout::from_dims((0..a.len()).map(dim), layout.offset)
    })
}

/// Sums products of `operands` over the dims that `equation` names and leaves out of its result, as in `"ij,jk->ik"`.
///
/// Without `->`, the result has the dims of `...` and then the letters that appear once, in alphabetical order.
/// Operands are multiplied from left to right, and an equation may have 16 different labels.
#[track_caller]
pub fn einsum(equation: &str, operands: &[&Tensor]) -> Tensor {
    Tensor::op("einsum", || {
        let equation: String = equation.split_whitespace().collect();
        let (inputs, output) =
            equation.split_once("->").map_or((equation.as_str(), None), |(inputs, output)| (inputs, Some(output)));
        let count = inputs.split(',').count();
        ensure!(count == operands.len(), Shape, "{equation:?} has {count} terms for {} operands", operands.len());
        let mut terms = Vec::new();
        for (term, operand) in inputs.split(',').zip(operands) {
            let shape = operand.dims()?;
            let own = labels(term, |letters| shape.len().saturating_sub(letters))?;
            ensure!(own.len() == shape.len(), Shape, "{term:?} does not fit shape {shape:?}");
            terms.push(own);
        }
        let uses = terms.concat();
        let mut all = uses.clone();
        all.sort_unstable();
        all.dedup();
        ensure!(all.len() <= MAX_RANK, Limit, "{equation:?} names {} dims, and the limit is {MAX_RANK}", all.len());

        let is_spare = |label: &Label| matches!(label, Label::Ellipsis(_));
        let is_free = |label: &Label| is_spare(label) || uses.iter().filter(|used| *used == label).count() == 1;
        let output = match output {
            Some(term) => labels(term, |_| all.iter().filter(|label| is_spare(label)).count())?,
            None => all.iter().copied().filter(is_free).collect(),
        };
        let mut order = Vec::new();
        for label in &output {
            let dim = all.iter().position(|known| known == label).filter(|dim| !order.contains(dim));
            order.push(dim.ok_or_else(|| {
                error!(Argument, "the result of {equation:?} repeats a label, or has one that no operand has")
            })?);
        }

        let aligned = operands
            .iter()
            .zip(&terms)
            .map(|(operand, own)| aligned(operand, own, &all))
            .collect::<Result<Vec<_>>>()?;
        let shapes = aligned.iter().map(Tensor::dims).collect::<Result<Vec<_>>>()?;
        ensure!(
            broadcast_shapes(shapes.iter().map(|shape| shape.as_slice())).is_ok(),
            Shape,
            "a label of {equation:?} has two sizes in shapes {:?}",
            operands.iter().map(|operand| operand.shape()).collect::<Result<Vec<_>>>()?
        );
        let mut total = aligned[0].share();
        for (next, operand) in aligned.into_iter().enumerate().skip(1) {
            total = contract(total, operand, |dim| {
                order.contains(&dim) || shapes[next + 1..].iter().any(|shape| shape[dim] != 1)
            })?;
        }
        let shape = total.dims()?;
        let total = sum_over(total, (0..all.len()).filter(|dim| !order.contains(dim) && shape[*dim] != 1));
        total
            .viewed(|layout| layout.permute(&order))?
            .copied_as(&order.iter().map(|&dim| shape[dim]).collect::<Vec<_>>())
    })
}
