//! Sums, products and extremes over dims. As in PyTorch, an empty list of dims means all of them.

use tenure_graph::{AxisSet, DType, Dims, Layout, Op, Reduction as Fold};

use super::{Ints, Operand, dim_set, promote, wrap_dim};
use crate::autograd::{Input, Uses};
use crate::record::Array;
use crate::{Result, Tensor, as_op, no_grad};

/// Which dims of a shape an op folds, and whether they stay with size 1.
#[derive(Clone)]
pub(super) struct Folding {
    shape: Dims,
    axes: AxisSet,
    keepdim: bool,
}

impl Folding {
    pub fn new(tensor: &Tensor, dims: impl Ints, keepdim: bool) -> Result<Self> {
        let (shape, dims) = (tensor.dims()?, dims.ints());
        let axes = if dims.is_empty() { (0..shape.len()).collect() } else { dim_set(&dims, shape.len())? };
        Ok(Self { shape, axes, keepdim })
    }

    pub fn keeping(&self) -> Self {
        Self { keepdim: true, ..self.clone() }
    }

    fn folded(&self) -> impl Iterator<Item = usize> {
        (0..self.shape.len()).filter(|&dim| self.axes.contains(dim))
    }

    /// The elements that go into each result.
    pub fn count(&self) -> usize {
        self.folded().map(|dim| self.shape[dim]).product()
    }

    /// Whether a tensor of `shape`, broadcast to this one, can differ among the elements of one result.
    pub fn varies(&self, shape: &[usize]) -> bool {
        (0..self.shape.len()).rev().zip(shape.iter().rev()).any(|(dim, &size)| size != 1 && self.axes.contains(dim))
    }

    /// A view of the first of the elements that go into each result.
    pub fn first(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.viewed(|layout| self.folded().fold(layout.clone(), |layout, dim| layout.slice(dim, 0, 1, 1)))
    }

    fn apply(&self, array: &Array, fold: Fold) -> Result<Array> {
        let mut result = array.reduce(fold, self.axes)?;
        if !self.keepdim {
            result.layout = result
                .layout
                .permute(&(0..self.shape.len()).filter(|&dim| !self.axes.contains(dim)).collect::<Dims>())
                .into();
        }
        Ok(result)
    }

    /// The fold of `tensor`, with no history.
    pub fn values(&self, tensor: &Tensor, fold: Fold) -> Result<Tensor> {
        Ok(Tensor::from_array(self.apply(&tensor.array()?, fold)?))
    }

    pub fn sum(&self, tensor: &Tensor) -> Result<Tensor> {
        let (inputs, folding) = (promote([tensor.source()], DType::I32)?, self.clone());
        Tensor::derived(self.apply(&inputs[0].array, Fold::Sum)?, inputs, Uses::NOTHING, move |b, _| {
            folding.spread(b.grad())
        })
    }

    /// A result, repeated over the elements that went into it.
    pub fn spread(&self, result: &Tensor) -> Tensor {
        let repeat = |layout: Layout, dim| {
            if self.keepdim { layout.select(dim, 0) } else { layout }.insert(dim, self.shape[dim], 0)
        };
        result.viewed(|layout| self.folded().fold(layout.clone(), repeat)).unwrap_or_else(Tensor::from)
    }

    fn check_not_empty(&self) -> Result<()> {
        ensure!(self.count() > 0, Shape, "shape {:?} has no elements to choose from along the dims given", self.shape);
        Ok(())
    }

    /// The greatest or least element. Ties share the gradient evenly.
    fn extreme(self, tensor: &Tensor, fold: Fold) -> Result<Tensor> {
        self.check_not_empty()?;
        let input = Input::of(tensor)?;
        Tensor::derived(self.apply(&input.array, fold)?, [input], Uses::EVERYTHING, move |b, _| {
            let wins = b.input(0).eq(self.spread(b.result()));
            Ok(self.spread(&(b.grad() / self.sum(&wins)?)) * wins)
        })
    }

    /// The first place at which the extreme, or a NaN, stands among the folded elements.
    fn place_of_extreme(&self, tensor: &Tensor, fold: Fold) -> Result<Tensor> {
        self.check_not_empty()?;
        let _untracked = no_grad();
        let mut wins = tensor.eq(self.keeping().values(tensor, fold)?);
        if tensor.dtype()?.is_float() {
            wins = wins + tensor.isnan();
        }
        let sizes: Dims =
            (0..self.shape.len()).map(|dim| if self.axes.contains(dim) { self.shape[dim] } else { 1 }).collect();
        let places = Tensor::arange(self.count(), &tensor.device()?).view(sizes.as_slice());
        self.values(&wins.choose(places, self.count() - 1), Fold::Min)
    }
}

impl Tensor {
    /// The sum over the dims along which `shape` would be broadcast to this tensor's.
    pub(crate) fn sum_to(&self, shape: &[usize]) -> Result<Self> {
        let own = self.dims()?;
        if own.as_slice() == shape {
            return Ok(self.share());
        }
        let (input, added) = (Input::of(self)?, own.len() - shape.len());
        let mut sum = input
            .array
            .reduce(Fold::Sum, (0..own.len()).filter(|&dim| dim < added || shape[dim - added] != own[dim]).collect())?;
        sum.layout = sum.layout.permute(&(added..own.len()).collect::<Dims>()).into();
        Self::derived(sum, [input], Uses::NOTHING, |b, _| b.grad().expand(b.shape(0)))
    }

    /// The sum over `dims`. That of bools is an `i32`.
    #[track_caller]
    pub fn sum(&self, dims: impl Ints, keepdim: bool) -> Self {
        Self::op("sum", || Folding::new(self, dims, keepdim)?.sum(self))
    }

    /// The sum of all elements.
    #[track_caller]
    pub fn sum_all(&self) -> Self {
        self.sum((), false)
    }

    /// The product over `dims`.
    #[track_caller]
    pub fn prod(&self, dims: impl Ints, keepdim: bool) -> Self {
        Self::op("prod", || {
            let (folding, inputs) = (Folding::new(self, dims, keepdim)?, promote([self.source()], DType::I32)?);
            let result = folding.apply(&inputs[0].array, Fold::Prod)?;
            // The product of the other elements, without dividing by a zero. One other zero stays in it as a factor,
            // which second derivatives need.
            Self::derived(result, inputs, Uses::INPUTS, move |b, _| {
                let (x, kept) = (b.input(0), folding.keeping());
                let is_zero = x.eq(0);
                let (nonzero, zeros) = (x.masked_fill(&is_zero, 1.0), is_zero.choose(x, 0));
                let other_zeros = kept.sum(&is_zero)? - &is_zero;
                let factor = other_zeros.eq(0).choose(1, other_zeros.eq(1).choose(kept.sum(&zeros)? - zeros, 0));
                Ok(folding.spread(b.grad())
                    * (nonzero.prod(kept.folded().collect::<Vec<_>>(), true) / nonzero)
                    * factor)
            })
        })
    }

    /// The greatest element over `dims`, or NaN if there is one. Ties share the gradient.
    #[track_caller]
    pub fn amax(&self, dims: impl Ints, keepdim: bool) -> Self {
        Self::op("amax", || Folding::new(self, dims, keepdim)?.extreme(self, Fold::Max))
    }

    /// The least element over `dims`, or NaN if there is one. Ties share the gradient.
    #[track_caller]
    pub fn amin(&self, dims: impl Ints, keepdim: bool) -> Self {
        Self::op("amin", || Folding::new(self, dims, keepdim)?.extreme(self, Fold::Min))
    }

    /// The index of the first greatest element along `dim`, or with `None` among all. A NaN counts as the greatest.
    #[track_caller]
    pub fn argmax(&self, dim: impl Into<Option<isize>>, keepdim: bool) -> Self {
        Self::op("argmax", || Folding::new(self, dim.into().as_slice(), keepdim)?.place_of_extreme(self, Fold::Max))
    }

    /// The index of the first least element along `dim`, or with `None` among all. A NaN counts as the least.
    #[track_caller]
    pub fn argmin(&self, dim: impl Into<Option<isize>>, keepdim: bool) -> Self {
        Self::op("argmin", || Folding::new(self, dim.into().as_slice(), keepdim)?.place_of_extreme(self, Fold::Min))
    }

    pub(super) fn with_values_at(&self, dim: isize, indices: Self, keepdim: bool) -> (Self, Self) {
        let values = self.gather(dim, &indices);
        if keepdim { (values, indices) } else { (values.squeeze(dim).clone(), indices.squeeze(dim).clone()) }
    }

    /// The greatest elements along `dim`, and their indices.
    #[track_caller]
    pub fn max_dim(&self, dim: isize, keepdim: bool) -> (Self, Self) {
        as_op("max_dim", || self.with_values_at(dim, self.argmax(dim, true), keepdim))
    }

    /// The least elements along `dim`, and their indices.
    #[track_caller]
    pub fn min_dim(&self, dim: isize, keepdim: bool) -> (Self, Self) {
        as_op("min_dim", || self.with_values_at(dim, self.argmin(dim, true), keepdim))
    }

    /// Whether any element over `dims` is true or not 0.
    #[track_caller]
    pub fn any(&self, dims: impl Ints, keepdim: bool) -> Self {
        as_op("any", || self.ne(false).sum(dims, keepdim).ne(0))
    }

    /// Whether all elements over `dims` are true or not 0.
    #[track_caller]
    pub fn all(&self, dims: impl Ints, keepdim: bool) -> Self {
        as_op("all", || self.eq(false).sum(dims, keepdim).eq(0))
    }

    /// The running sums along `dim`.
    #[track_caller]
    pub fn cumsum(&self, dim: isize) -> Self {
        Self::op("cumsum", || {
            let inputs = promote([self.source()], DType::I32)?;
            let array = &inputs[0].array;
            let axis = wrap_dim(dim, array.layout.rank())?;
            let result = if array.shape().get(axis).is_some_and(|&size| size > 1) {
                running_sums(array, axis)
            } else {
                array.compact()
            };
            Self::derived(result?, inputs, Uses::NOTHING, move |b, _| b.grad().flip(dim).cumsum(dim).flip(dim))
        })
    }
}

/// Sums within blocks, then adds to each block the running sum of the blocks before it.
fn running_sums(array: &Array, axis: usize) -> Result<Array> {
    let (within, size) = (array.scan_blocks(axis)?, array.shape()[axis]);
    if size <= Op::SCAN_BLOCK {
        return Ok(within);
    }
    let totals =
        within.with_layout(within.layout.slice(axis, Op::SCAN_BLOCK - 1, (size - 1) / Op::SCAN_BLOCK, Op::SCAN_BLOCK));
    let (dim, totals) = (axis as isize, Tensor::from_array(running_sums(&totals, axis)?));
    let before = Tensor::cat(&[&totals.narrow(dim, 0, 1).zeros_like(), &totals], dim);
    let block = Tensor::arange(size, array.device()).floor_divide(Op::SCAN_BLOCK);
    (Tensor::from_array(within) + before.index_select(dim, &block)).array()
}
