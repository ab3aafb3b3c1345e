//! Ops that give views: other shapes and parts of the same storage.

use std::ops::{Bound, RangeBounds};

use tenure_graph::{Dims, Layout};

use super::{Ints, dim_set, existing_dim, wrap_dim};
use crate::autograd::{Input, Uses};
use crate::record::check_shape;
use crate::{Result, Tensor, as_op};

/// `sizes` with any -1 worked out, so that they hold the elements of `shape`.
fn infer_shape(sizes: &[isize], shape: &[usize]) -> Result<Dims> {
    let count: usize = shape.iter().product();
    let unknown = sizes.iter().filter(|&&size| size < 0).count();
    ensure!(
        unknown <= 1 && sizes.iter().all(|&size| size >= -1),
        Shape,
        "{sizes:?} may have one -1, and no other negative size"
    );
    let known = sizes.iter().fold(1usize, |product, size| product.saturating_mul(size.unsigned_abs()));
    let fits = if unknown == 1 { known > 0 && count.is_multiple_of(known) } else { known == count };
    ensure!(fits, Shape, "shape {shape:?} has {count} elements and cannot become {sizes:?}");
    let inferred: Dims = sizes.iter().map(|&size| if size < 0 { count / known } else { size as usize }).collect();
    check_shape(&inferred).map(|_| inferred)
}

impl Tensor {
    /// A view in another shape, in which one size may be -1. It fails if strides cannot express that shape.
    #[track_caller]
    pub fn view(&self, shape: impl Ints) -> Self {
        Self::op("view", || {
            let old = self.layout()?;
            let shape = infer_shape(&shape.ints(), &old.shape)?;
            self.try_view(|layout| layout.view(&shape))?.ok_or_else(|| {
                error!(
                    View,
                    "shape {:?} with strides {:?} has no view of shape {shape:?}; `reshape` copies",
                    old.shape,
                    old.strides
                )
            })
        })
    }

    /// [`Self::view`] if that succeeds, and otherwise a copy.
    #[track_caller]
    pub fn reshape(&self, shape: impl Ints) -> Self {
        Self::op("reshape", || {
            let shape = infer_shape(&shape.ints(), &self.dims()?)?;
            self.try_view(|layout| layout.view(&shape))?.map_or_else(|| self.copied_as(&shape), Ok)
        })
    }

    /// The elements in row-major order, as `shape`, on a storage of their own. It is free if they are in that order.
    pub(crate) fn copied_as(&self, shape: &[usize]) -> Result<Self> {
        check_shape(shape)?;
        let input = Input::of(self)?;
        ensure!(
            !input.is_read_in_backward(),
            Aliasing,
            "this op would copy a tensor from `current_in_backward`, and backward would read the copy; give it \
             a layout that needs none"
        );
        let copy = input.array.row_major()?.with_layout(Layout::contiguous(shape));
        Self::derived(copy, [input], Uses::NOTHING, |b, _| b.grad().reshape(b.shape(0)))
    }

    /// This very tensor if it is contiguous, and otherwise a copy that is.
    #[track_caller]
    pub fn contiguous(&self) -> Self {
        Self::op("contiguous", || if self.is_contiguous()? { Ok(self.share()) } else { self.copied_as(&self.dims()?) })
    }

    /// The dims from `start_dim` to `end_dim`, both included, as one. A view if possible.
    #[track_caller]
    pub fn flatten(&self, start_dim: isize, end_dim: isize) -> Self {
        Self::op("flatten", || {
            let mut shape = self.dims()?;
            let (start, end) = (wrap_dim(start_dim, shape.len())?, wrap_dim(end_dim, shape.len())?);
            ensure!(start <= end, Dim, "dim {start_dim} comes after dim {end_dim}");
            let merged = shape.drain(start..shape.len().min(end + 1)).product();
            shape.insert(start, merged);
            Ok(self.reshape(shape.as_slice()))
        })
    }

    /// A view with `dim` cut into `sizes`, one of which may be -1.
    #[track_caller]
    pub fn unflatten(&self, dim: isize, sizes: impl Ints) -> Self {
        Self::op("unflatten", || {
            let mut shape = self.dims()?;
            let dim = existing_dim(dim, &shape)?;
            let size = shape.remove(dim);
            shape.insert_from_slice(dim, &infer_shape(&sizes.ints(), &[size])?);
            Ok(self.view(shape.as_slice()))
        })
    }

    /// A view that repeats dims of size 1, and adds leading ones. A size of -1 is left as it is.
    #[track_caller]
    pub fn expand(&self, shape: impl Ints) -> Self {
        Self::op("expand", || {
            let (old, sizes) = (self.dims()?, shape.ints());
            let kept = |dim: usize| (dim + old.len()).checked_sub(sizes.len()).map(|dim| old[dim]);
            let shape =
                sizes.iter().enumerate().map(|(dim, &size)| if size == -1 { kept(dim) } else { size.try_into().ok() });
            let view = shape
                .collect::<Option<Dims>>()
                .map(|shape| self.try_view(|layout| layout.broadcast_to(&shape)))
                .transpose()?;
            view.flatten().ok_or_else(|| error!(Shape, "shape {old:?} cannot be expanded to {sizes:?}"))
        })
    }

    /// [`Self::expand`] to the shape of `other`.
    #[track_caller]
    pub fn expand_as(&self, other: &Self) -> Self {
        Self::op("expand_as", || Ok(self.expand(other.dims()?.as_slice())))
    }

    /// A view with the dims in the given order.
    #[track_caller]
    pub fn permute(&self, dims: impl Ints) -> Self {
        Self::op("permute", || {
            let (shape, dims) = (self.dims()?, dims.ints());
            ensure!(dims.len() == shape.len(), Dim, "{dims:?} is not an order of the dims of shape {shape:?}");
            dim_set(&dims, shape.len())?;
            let order: Dims = dims.iter().map(|dim| dim.rem_euclid(shape.len() as isize) as usize).collect();
            self.viewed(|layout| layout.permute(&order))
        })
    }

    /// A view with two dims exchanged.
    #[track_caller]
    pub fn transpose(&self, dim0: isize, dim1: isize) -> Self {
        Self::op("transpose", || {
            let rank = self.dim()?;
            let (first, second) = (wrap_dim(dim0, rank)?, wrap_dim(dim1, rank)?);
            self.viewed(|layout| layout.transpose(first, second))
        })
    }

    /// The transpose of a matrix. Fewer dims are left as they are.
    #[track_caller]
    pub fn t(&self) -> Self {
        Self::op("t", || {
            ensure!(self.dim()? <= 2, Shape, "shape {:?} has more than two dims; use `transpose`", self.dims()?);
            Ok(self.transpose(0, -1))
        })
    }

    /// A view of `length` indices of `dim`, from `start`.
    #[track_caller]
    pub fn narrow(&self, dim: isize, start: isize, length: usize) -> Self {
        Self::op("narrow", || {
            let shape = self.dims()?;
            let dim = existing_dim(dim, &shape)?;
            let first = if start < 0 { shape[dim].checked_add_signed(start) } else { Some(start as usize) };
            let first = first.filter(|first| first.saturating_add(length) <= shape[dim]);
            let first = first.ok_or_else(|| {
                error!(Shape, "{length} indices from {start} do not fit dim {dim} of shape {shape:?}")
            })?;
            self.viewed(|layout| layout.slice(dim, first, length, 1))
        })
    }

    /// A view of one index of `dim`, without that dim.
    #[track_caller]
    pub fn select(&self, dim: isize, index: isize) -> Self {
        Self::op("select", || {
            let shape = self.dims()?;
            let dim = existing_dim(dim, &shape)?;
            let size = shape[dim] as isize;
            ensure!((-size..size).contains(&index), Index, "index {index} is outside dim {dim} of shape {shape:?}");
            self.viewed(|layout| layout.select(dim, index.rem_euclid(size) as usize))
        })
    }

    /// A view of every `step`th index of `dim` in `range`. As in Python, negative ends count from the end, and ends
    /// past the edge stop there.
    #[track_caller]
    pub fn slice(&self, dim: isize, range: impl RangeBounds<isize>, step: usize) -> Self {
        Self::op("slice", || {
            let shape = self.dims()?;
            let dim = existing_dim(dim, &shape)?;
            ensure!(step > 0, Argument, "the step must be positive");
            let size = shape[dim] as isize;
            let place = |at: isize, past: isize| {
                (if at < 0 { at + size } else { at }).saturating_add(past).clamp(0, size) as usize
            };
            let [start, end] = [(range.start_bound(), 0), (range.end_bound(), 1)].map(|(bound, is_end)| match bound {
                Bound::Included(&at) => place(at, is_end),
                Bound::Excluded(&at) => place(at, 1 - is_end),
                Bound::Unbounded => shape[dim] * is_end as usize,
            });
            self.viewed(|layout| layout.slice(dim, start, end.saturating_sub(start).div_ceil(step), step))
        })
    }

    /// A view without those of `dims` that have size 1.
    #[track_caller]
    pub fn squeeze(&self, dims: impl Ints) -> Self {
        Self::op("squeeze", || {
            let shape = self.dims()?;
            let dims = dim_set(&dims.ints(), shape.len())?;
            let kept: Dims = (0..shape.len()).filter(|&dim| shape[dim] != 1 || !dims.contains(dim)).collect();
            self.viewed(|layout| layout.permute(&kept))
        })
    }

    /// A view without any dim of size 1.
    #[track_caller]
    pub fn squeeze_all(&self) -> Self {
        Self::op("squeeze_all", || Ok(self.squeeze((0..self.dim()?).collect::<Vec<_>>())))
    }

    /// A view with a new dim of size 1.
    #[track_caller]
    pub fn unsqueeze(&self, dim: isize) -> Self {
        Self::op("unsqueeze", || {
            let dim = wrap_dim(dim, self.dim()? + 1)?;
            self.viewed(|layout| {
                layout.insert(dim, 1, layout.dims().nth(dim).map_or(1, |(size, stride)| size * stride))
            })
        })
    }

    /// A view of a diagonal of `dim1` and `dim2`, as the last dim. A positive `offset` is above the main one.
    #[track_caller]
    pub fn diagonal(&self, offset: isize, dim1: isize, dim2: isize) -> Self {
        Self::op("diagonal", || {
            let shape = self.dims()?;
            let (rows, columns) = (existing_dim(dim1, &shape)?, existing_dim(dim2, &shape)?);
            ensure!(rows != columns, Dim, "dims {dim1} and {dim2} are the same");
            let (down, across) = (offset.min(0).unsigned_abs(), offset.max(0) as usize);
            let length = shape[rows].saturating_sub(down).min(shape[columns].saturating_sub(across));
            let others: Dims = (0..shape.len()).filter(|&dim| dim != rows && dim != columns).collect();
            self.viewed(|layout| {
                let square = layout.slice(rows, down, length, 1).slice(columns, across, length, 1);
                square.permute(&others).insert(others.len(), length, layout.strides[rows] + layout.strides[columns])
            })
        })
    }

    /// A view of the windows of `size` along `dim`, `step` apart. Each window is a new last dim.
    #[track_caller]
    pub fn unfold(&self, dim: isize, size: usize, step: usize) -> Self {
        Self::op("unfold", || {
            let shape = self.dims()?;
            let dim = wrap_dim(dim, shape.len())?;
            ensure!(step > 0, Argument, "the step must be positive");
            let room = shape.get(dim).copied().unwrap_or(1);
            ensure!(size <= room, Shape, "a window of {size} does not fit dim {dim} of shape {shape:?}");
            self.viewed(|layout| match layout.strides.get(dim) {
                Some(&stride) => layout.slice(dim, 0, (room - size) / step + 1, step).insert(shape.len(), size, stride),
                None => layout.insert(0, size, 1),
            })
        })
    }

    /// Views of consecutive pieces of `dim`, of the given sizes.
    #[track_caller]
    pub fn split_with_sizes(&self, sizes: &[usize], dim: isize) -> Result<Vec<Self>> {
        as_op("split_with_sizes", || {
            let shape = self.dims()?;
            let dim = existing_dim(dim, &shape)?;
            let total = sizes.iter().fold(0usize, |total, &size| total.saturating_add(size));
            ensure!(total == shape[dim], Shape, "sizes {sizes:?} do not add up to dim {dim} of shape {shape:?}");
            let starts = sizes.iter().scan(0, |next, &size| Some(std::mem::replace(next, *next + size)));
            starts.zip(sizes).map(|(start, &size)| self.viewed(|layout| layout.slice(dim, start, size, 1))).collect()
        })
    }

    /// Views of consecutive pieces of `dim`, each of `size` but perhaps the last.
    #[track_caller]
    pub fn split(&self, size: usize, dim: isize) -> Result<Vec<Self>> {
        as_op("split", || {
            let total = self.size(dim)?;
            ensure!(size > 0 || total == 0, Argument, "pieces of size 0 cannot make up {total}");
            let sizes: Vec<_> = (0..total.max(1)).step_by(size.max(1)).map(|start| size.min(total - start)).collect();
            self.split_with_sizes(&sizes, dim)
        })
    }

    /// Views of at most `chunks` pieces of `dim`, equal but perhaps for the last.
    #[track_caller]
    pub fn chunk(&self, chunks: usize, dim: isize) -> Result<Vec<Self>> {
        as_op("chunk", || {
            ensure!(chunks > 0, Argument, "there must be at least one chunk");
            match self.size(dim)? {
                0 => check_shape(&[chunks]).and_then(|_| self.split_with_sizes(&vec![0; chunks], dim)),
                total => self.split(total.div_ceil(chunks), dim),
            }
        })
    }

    /// A view of each index of `dim`, without that dim.
    #[track_caller]
    pub fn unbind(&self, dim: isize) -> Result<Vec<Self>> {
        as_op("unbind", || Ok((0..self.size(dim)?).map(|index| self.select(dim, index as isize)).collect()))
    }
}
