//! Ops that take their positions from an `i32` tensor. An index out of range is an error, at the next read at the
//! latest. Repeated indices are summed in order, so results agree bit for bit from run to run.

use tenure_graph::{DType, Dims, Layout};

use super::{Operand, promote, wrap_dim};
use crate::autograd::{Contribution, Input, Rows, Uses};
use crate::record::{broadcast_shapes, check_shape};
use crate::{Result, Tensor};

impl Tensor {
    /// These indices, checked against `0..bound`.
    pub(super) fn checked(&self, bound: usize) -> Result<Self> {
        Ok(Self::from_array(self.array()?.checked_indices(0, bound)?))
    }

    /// The index of each element along `dim`, in a shape that broadcasts against this tensor's.
    pub(super) fn positions(&self, dim: isize) -> Result<Self> {
        let shape = self.dims()?;
        let dim = wrap_dim(dim, shape.len())?;
        Self::arange(shape[dim], &self.device()?)
            .along(dim, &(0..shape.len()).map(|other| if other == dim { shape[dim] } else { 1 }).collect::<Dims>())
    }

    /// This vector along `dim` of `shape`, repeated along the others.
    fn along(&self, dim: usize, shape: &[usize]) -> Result<Self> {
        let array = self.array()?;
        let dims = shape
            .iter()
            .enumerate()
            .map(|(other, &size)| (size, if other == dim { array.layout.strides[0] } else { 0 }));
        Ok(Self::from_array(array.with_layout(Layout::from_dims(dims, array.layout.offset))))
    }

    /// Indexing treats a tensor with no dims as a vector of one element.
    fn with_a_dim(&self) -> Result<Self> {
        Ok(if self.dim()? == 0 { self.unsqueeze(0) } else { self.share() })
    }

    /// A result computed on tensors from [`Self::with_a_dim`], in the `shape` that it should have.
    fn shaped(self, shape: &[usize]) -> Result<Self> {
        if self.dims()?.as_slice() == shape { Ok(self) } else { self.copied_as(shape) }
    }

    /// The first `shape` elements of this tensor, in all dims but `except`.
    fn corner(&self, shape: &[usize], except: Option<usize>) -> Result<Self> {
        let own = self.dims()?;
        let cut = |dim: &usize| Some(*dim) != except;
        let fits = own.len() == shape.len() && (0..own.len()).filter(cut).all(|dim| shape[dim] <= own[dim]);
        ensure!(fits, Shape, "an index of shape {shape:?} does not fit a tensor of shape {own:?}");
        if (0..own.len()).filter(cut).all(|dim| shape[dim] == own[dim]) {
            return Ok(self.share());
        }
        self.viewed(|layout| {
            (0..own.len()).filter(cut).fold(layout.clone(), |layout, dim| layout.slice(dim, 0, shape[dim], 1))
        })
    }

    /// [`Self::gather`] with an index that is known to be in range.
    fn gathered(&self, dim: usize, index: &Self) -> Result<Self> {
        let inputs = [Input::of(&self.corner(&index.dims()?, Some(dim))?)?, Input::of(index)?];
        Self::derived(inputs[0].array.gather(dim, &inputs[1].array)?, inputs, Uses::all(Uses::SECOND), move |b, _| {
            let (zeros, index) = (b.grad().new_full(b.shape(0), 0.0)?, b.input(1));
            // With one index a line, a comparison does the work of a scatter, and fuses with what follows.
            if index.dims()?[dim] == 1 {
                Ok(zeros.positions(dim as isize)?.eq(index).choose(b.grad(), zeros))
            } else {
                zeros.scattered(dim, index, b.grad(), true)
            }
        })
    }

    /// A scatter with an index that is known to be in range, and has the shape of `source`.
    fn scattered(&self, dim: usize, index: &Self, source: &Self, add: bool) -> Result<Self> {
        ensure!(
            source.dtype()? <= self.dtype()?.for_sums(),
            DType,
            "{} elements cannot go into a tensor of {}",
            source.dtype()?,
            self.dtype()?
        );
        let mut inputs = promote([self.source(), source.source()], if add { DType::I32 } else { DType::Bool })?;
        inputs.push(Input::of(index)?);
        let result = inputs[0].array.scatter(dim, &inputs[2].array, &inputs[1].array, add)?.cast(self.dtype()?)?;
        Self::derived(result, inputs, Uses::all(Uses::THIRD), move |b, input| match (input, b.input(2)) {
            (0, _) if add => Ok(b.grad().share()),
            (0, index) => b.grad().scattered(dim, index, &b.grad().new_full(&index.dims()?, 0.0)?, false),
            (_, index) => b.grad().gathered(dim, index),
        })
    }

    /// A copy with each slice of `source` along `dim` added to the slice that the vector `index` names.
    pub(crate) fn add_slices(&self, dim: usize, index: &Self, source: &Self) -> Result<Self> {
        self.scattered(dim, &index.along(dim, &source.dims()?)?, source, true)
    }

    /// For each element of `index`, the element at the same place but for `dim`, where it is at that index.
    #[track_caller]
    pub fn gather(&self, dim: isize, index: &Self) -> Self {
        Self::op("gather", || {
            let table = self.with_a_dim()?;
            let dim = wrap_dim(dim, table.dim()?)?;
            if index.numel()? == 0 && index.dim()? != table.dim()? {
                return self.flatten(0, -1).narrow(0, 0, 0).copied_as(&index.dims()?);
            }
            table.gathered(dim, &index.with_a_dim()?.checked(table.dims()?[dim])?)?.shaped(&index.dims()?)
        })
    }

    fn scatter_any(&self, dim: isize, index: &Self, source: &Self, add: bool) -> Result<Self> {
        let (base, index) = (self.with_a_dim()?, index.with_a_dim()?);
        let (dim, shape) = (wrap_dim(dim, base.dim()?)?, index.dims()?);
        if index.numel()? == 0 {
            return Ok(self + source.flatten(0, -1).narrow(0, 0, 0).sum_all().to_dtype(self.dtype()?));
        }
        base.corner(&shape, Some(dim))?.check()?;
        let source = source.with_a_dim()?.corner(&shape, None)?;
        base.scattered(dim, &index.checked(base.dims()?[dim])?, &source, add)?.shaped(&self.dims()?)
    }

    /// A copy with elements of `source` put where [`Self::gather`] would read them. If an index repeats, the last wins.
    #[track_caller]
    pub fn scatter(&self, dim: isize, index: &Self, source: &Self) -> Self {
        Self::op("scatter", || self.scatter_any(dim, index, source, false))
    }

    /// A copy with elements of `source` added where [`Self::gather`] would read them.
    #[track_caller]
    pub fn scatter_add(&self, dim: isize, index: &Self, source: &Self) -> Self {
        Self::op("scatter_add", || self.scatter_any(dim, index, source, true))
    }

    /// This tensor as a vector of indices into `0..bound`.
    fn checked_vector(&self, bound: usize) -> Result<Self> {
        ensure!(self.dim()? <= 1, Shape, "the index must be a vector, not of shape {:?}", self.dims()?);
        self.with_a_dim()?.checked(bound)
    }

    /// The slices along `dim` that the vector `index` names.
    #[track_caller]
    pub fn index_select(&self, dim: isize, index: &Self) -> Self {
        Self::op("index_select", || {
            let table = self.with_a_dim()?;
            let mut shape = table.dims()?;
            let dim = wrap_dim(dim, shape.len())?;
            let index = index.checked_vector(shape[dim])?;
            shape[dim] = index.numel()?;
            ensure!(
                self.dim()? > 0 || shape[dim] == 1,
                Shape,
                "a tensor with no dims takes one index, not {}",
                shape[dim]
            );
            let inputs = [Input::of(&table)?, Input::of(&index)?];
            let slices = inputs[0].array.gather(dim, &index.along(dim, &shape)?.array()?)?;
            let slices = Self::derived(slices, inputs, Uses::all(Uses::SECOND), move |b, _| match dim {
                0 => Contribution::Rows(Rows { index: b.input(1).share(), rows: b.grad().share() }),
                _ => b
                    .grad()
                    .new_full(b.shape(0), 0.0)
                    .and_then(|zeros| zeros.add_slices(dim, b.input(1), b.grad()))
                    .into(),
            })?;
            slices.shaped(&shape[..self.dim()?])
        })
    }

    /// A copy with each slice of `source` along `dim` added to the slice that the vector `index` names.
    #[track_caller]
    pub fn index_add(&self, dim: isize, index: &Self, source: &Self) -> Self {
        Self::op("index_add", || {
            let (base, slices) = (self.with_a_dim()?, source.with_a_dim()?);
            let mut shape = base.dims()?;
            let dim = wrap_dim(dim, shape.len())?;
            let index = index.checked_vector(std::mem::replace(&mut shape[dim], index.numel()?))?;
            ensure!(slices.dims()? == shape, Shape, "the source must have shape {shape:?}, not {:?}", source.dims()?);
            base.add_slices(dim, &index, &slices)?.shaped(&self.dims()?)
        })
    }

    /// A copy with `values` put at, or with `accumulate` added to, the places that `indices` name in the leading dims.
    /// An index is an `i32` tensor, which may count from the end, or a bool mask over as many dims as it has.
    #[track_caller]
    pub fn index_put(&self, indices: &[&Self], values: &Self, accumulate: bool) -> Self {
        Self::op("index_put", || {
            let (shape, mut coordinates) = (self.dims()?, Vec::new());
            for &index in indices {
                if index.dtype()? == DType::Bool {
                    let (mask, first) = (index.dims()?, coordinates.len());
                    ensure!(
                        shape.get(first..first + mask.len()) == Some(&mask),
                        Shape,
                        "a mask of shape {mask:?} does not fit shape {shape:?} at dim {first}"
                    );
                    coordinates.extend(index.nonzero().unbind(1)?);
                } else {
                    coordinates.push(index.share());
                }
            }
            ensure!(
                (1..=shape.len()).contains(&coordinates.len()),
                Shape,
                "{} indices do not fit shape {shape:?}",
                coordinates.len()
            );
            let (leading, rest) = shape.split_at(coordinates.len());
            let shapes = coordinates.iter().map(Self::dims).collect::<Result<Vec<_>>>()?;
            let mut places = broadcast_shapes(shapes.iter().map(Dims::as_slice))?;
            let mut flat = Self::filled(&self.device()?, DType::I32, &places, 0.0)?;
            for (coordinate, &size) in coordinates.iter().zip(leading) {
                let checked = Self::from_array(coordinate.array()?.checked_indices(-(size as i32), size)?);
                flat = flat * size + checked.remainder(size.max(1));
            }
            let (count, width) = (flat.numel()?, rest.iter().product::<usize>());
            places.extend_from_slice(rest);
            let source = values.expand(places.as_slice()).reshape([count, width]);
            let table = self.reshape([leading.iter().product(), width]);
            table.scattered(0, &flat.flatten(0, -1).along(0, &[count, width])?, &source, accumulate)?.copied_as(&shape)
        })
    }

    /// The row-major positions of the elements that are true or not 0. It waits for the device.
    fn true_positions(&self) -> Result<Vec<i32>> {
        Ok((0..)
            .zip(self.to_dtype(DType::Bool).to_vec::<bool>()?)
            .filter_map(|(position, is_true)| is_true.then_some(position))
            .collect())
    }

    /// The coordinates of the elements that are true or not 0, one row each. It waits for the device.
    #[track_caller]
    pub fn nonzero(&self) -> Self {
        Self::op("nonzero", || {
            let (layout, positions) = (Layout::contiguous(&self.dims()?), self.true_positions()?);
            let coordinates = positions
                .iter()
                .flat_map(|&position| layout.dims().map(move |(size, stride)| position / stride as i32 % size as i32));
            Ok(Self::from_vec(coordinates.collect(), [positions.len(), layout.rank()], &self.device()?))
        })
    }

    /// A vector of the elements where `mask` is true. It waits for the device.
    #[track_caller]
    pub fn masked_select(&self, mask: &Self) -> Self {
        Self::op("masked_select", || {
            ensure!(mask.dtype()? == DType::Bool, DType, "a mask must be bool, not {}", mask.dtype()?);
            let shape = broadcast_shapes([self.dims()?, mask.dims()?].iter().map(Dims::as_slice))?;
            let positions = mask.expand(shape.as_slice()).true_positions()?;
            let index = Self::from_slice(&positions, [positions.len()], &mask.device()?);
            Ok(self.expand(shape.as_slice()).flatten(0, -1).index_select(0, &index))
        })
    }

    /// The row of `weight` for each of these indices. The row `padding_idx` gets no gradient.
    #[track_caller]
    pub fn embedding(&self, weight: &Self, padding_idx: Option<isize>) -> Self {
        Self::op("embedding", || {
            let (mut shape, table) = (self.dims()?, weight.dims()?);
            let &[count, width] = table.as_slice() else {
                return Err(error!(Shape, "the weight must be a matrix, not of shape {table:?}"));
            };
            let index = self.flatten(0, -1);
            let mut rows = weight.index_select(0, &index);
            if let Some(padding) = padding_idx {
                ensure!(
                    (-(count as isize)..count as isize).contains(&padding),
                    Index,
                    "`padding_idx` {padding} is outside {count} rows"
                );
                rows = index.eq(padding.rem_euclid(count as isize) as i32).unsqueeze(1).choose(rows.detach(), &rows);
            }
            shape.push(width);
            rows.shaped(&shape)
        })
    }

    /// For each of these indices, a row of `classes` `i32`s with a 1 at that index. With `None` the rows are as long as
    /// the largest index needs, which waits for the device.
    #[track_caller]
    pub fn one_hot(&self, classes: impl Into<Option<usize>>) -> Self {
        Self::op("one_hot", || {
            let largest = || self.amax((), false).item::<i32>().map(|largest| largest.max(0) as usize + 1);
            let classes = check_shape(&[classes.into().map_or_else(largest, Ok)?])?;
            Ok(self.checked(classes)?.unsqueeze(-1).eq(Self::arange(classes, &self.device()?)).to_dtype(DType::I32))
        })
    }
}
