//! Ops that assemble a new tensor from pieces of others.

use std::borrow::Borrow;

use tenure_graph::Dims;

use super::{Ints, dim_set, existing_dim, wrap_dim};
use crate::autograd::{Input, Uses};
use crate::record::{Array, check_shape};
use crate::{Result, Tensor};

/// What [`Tensor::pad`] adds.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let x = Tensor::from_slice(&[1.0, 2.0, 3.0], [1, 3], &device);
/// assert_eq!(x.pad([1, 0], tenure::PadMode::Reflect).to_vec::<f32>()?, [2.0, 1.0, 2.0, 3.0]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PadMode {
    /// This number.
    Constant(f64),
    /// The elements inside the edge, mirrored.
    Reflect,
    /// The element on the edge.
    Replicate,
    /// The elements of the other end.
    Circular,
}

impl Tensor {
    /// The tensors, one after another along `dim`. As in PyTorch, one of shape `[0]` is passed over.
    #[track_caller]
    pub fn cat(tensors: &[impl Borrow<Self>], dim: isize) -> Self {
        Self::op("cat", || {
            let inputs = tensors.iter().map(|tensor| Input::of(tensor.borrow())).collect::<Result<Vec<_>>>()?;
            let dtype = inputs
                .iter()
                .map(|input| input.array.dtype())
                .max()
                .ok_or_else(|| error!(Argument, "there are no tensors to join"))?;
            let counts = |input: &Input| input.array.shape() != [0];
            let first = &inputs.iter().find(|input| counts(input)).unwrap_or(&inputs[0]).array;
            let dim = if first.shape() == [0] { 0 } else { existing_dim(dim, first.shape())? };
            let (mut shape, device) = (Dims::from_slice(first.shape()), first.device().clone());
            let mut starts = vec![0usize];
            for input in &inputs {
                let own = input.array.shape();
                let fits =
                    own.len() == shape.len() && (0..own.len()).all(|other| other == dim || own[other] == shape[other]);
                ensure!(fits || !counts(input), Shape, "shapes {shape:?} and {own:?} differ in more than dim {dim}");
                starts.push(starts[starts.len() - 1] + if fits { own[dim] } else { 0 });
            }
            shape[dim] = starts[inputs.len()];

            let mut result = Array::empty(&device, dtype, &shape)?;
            for (input, ends) in inputs.iter().zip(starts.windows(2)).filter(|(_, ends)| ends[0] < ends[1]) {
                result.value = result
                    .with_layout(result.layout.slice(dim, ends[0], ends[1] - ends[0], 1))
                    .written(&input.array)?;
            }
            Self::derived(result, inputs, Uses::NOTHING, move |b, input| match starts[input + 1] - starts[input] {
                0 => b.grad().new_full(b.shape(input), 0.0),
                length => b.grad().viewed(|layout| layout.slice(dim, starts[input], length, 1)),
            })
        })
    }

    /// Tensors of one shape, side by side along a new `dim`.
    #[track_caller]
    pub fn stack(tensors: &[impl Borrow<Self>], dim: isize) -> Self {
        Self::op("stack", || {
            for pair in tensors.windows(2) {
                let (first, second) = (pair[0].borrow().dims()?, pair[1].borrow().dims()?);
                ensure!(first == second, Shape, "shapes {first:?} and {second:?} differ");
            }
            Ok(Self::cat(&tensors.iter().map(|tensor| tensor.borrow().unsqueeze(dim)).collect::<Vec<_>>(), dim))
        })
    }

    /// A copy with `dims` reversed.
    #[track_caller]
    pub fn flip(&self, dims: impl Ints) -> Self {
        Self::op("flip", || {
            let (shape, dims) = (self.dims()?, dims.ints());
            let set = dim_set(&dims, shape.len())?;
            let forward = || {
                let device = self.device()?;
                let reverse = |tensor: Self, dim: usize| {
                    tensor.index_select(dim as isize, &(shape[dim] as i32 - 1 - Self::arange(shape[dim], &device)))
                };
                Ok((0..shape.len()).filter(|&dim| set.contains(dim)).fold(self.clone(), reverse))
            };
            Self::composite([self], forward, Uses::NOTHING, move |b, _| b.grad().flip(dims.as_slice()))
        })
    }

    /// A copy with each of `dims` rotated by its shift. With no dims, the flattened tensor is rotated.
    #[track_caller]
    pub fn roll(&self, shifts: impl Ints, dims: impl Ints) -> Self {
        Self::op("roll", || {
            let (shape, shifts, dims) = (self.dims()?, shifts.ints(), dims.ints());
            if dims.is_empty() && shifts.len() == 1 {
                return self.flatten(0, -1).roll(shifts[0], 0).copied_as(&shape);
            }
            ensure!(
                shifts.len() == dims.len() && !dims.is_empty(),
                Shape,
                "shifts {shifts:?} do not pair with dims {dims:?}"
            );
            shifts.iter().zip(dims).try_fold(self.share(), |tensor, (&shift, dim)| {
                let size = shape[existing_dim(dim, &shape)?];
                let moved = shift.rem_euclid(size.max(1) as isize) as usize;
                Ok(Self::cat(
                    &[tensor.narrow(dim, (size - moved) as isize, moved), tensor.narrow(dim, 0, size - moved)],
                    dim,
                ))
            })
        })
    }

    /// A copy tiled `repeats` times along each dim. More repeats than dims add leading dims.
    #[track_caller]
    pub fn repeat(&self, repeats: impl AsRef<[usize]>) -> Self {
        Self::op("repeat", || {
            let (old, repeats) = (self.dims()?, repeats.as_ref());
            ensure!(repeats.len() >= old.len(), Shape, "shape {old:?} has more dims than the repeats {repeats:?}");
            let sizes = std::iter::repeat_n(1, repeats.len() - old.len()).chain(old.iter().copied());
            let shape: Dims = sizes.zip(repeats).map(|(size, &times)| size.saturating_mul(times)).collect();
            check_shape(&shape)?;
            let added = repeats.len() - old.len();
            let tiles = self.viewed(|layout| {
                let tiled = repeats.iter().enumerate().rev().filter(|&(_, &times)| times != 1);
                tiled.fold(layout.clone(), |layout, (dim, &times)| layout.insert(dim.saturating_sub(added), times, 0))
            })?;
            tiles.copied_as(&shape)
        })
    }

    /// A copy with elements added at the edges. `pad` holds a pair of counts, before and after, for the last dim, then
    /// for the one before it, and so on. A negative count crops.
    #[track_caller]
    pub fn pad(&self, pad: impl Ints, mode: PadMode) -> Self {
        Self::op("pad", || {
            let (shape, pad) = (self.dims()?, pad.ints());
            ensure!(
                pad.len().is_multiple_of(2) && pad.len() / 2 <= shape.len(),
                Shape,
                "{pad:?} is not a pair for each of some dims of shape {shape:?}"
            );
            pad.chunks(2)
                .zip(1..)
                .try_fold(self.clone(), |tensor, (pair, back): (_, isize)| tensor.padded(-back, pair[0], pair[1], mode))
        })
    }

    fn padded(&self, dim: isize, before: isize, after: isize, mode: PadMode) -> Result<Self> {
        let mut shape = self.dims()?;
        let axis = wrap_dim(dim, shape.len())?;
        let size = shape[axis];
        let (left, right) = (before.max(0) as usize, after.max(0) as usize);
        let most = match mode {
            PadMode::Reflect => size.saturating_sub(1),
            PadMode::Circular => size,
            PadMode::Replicate if size == 0 => 0,
            _ => usize::MAX,
        };
        let length = (size as isize).saturating_add(before).saturating_add(after);
        ensure!(
            left.max(right) <= most && length >= 0,
            Shape,
            "dim {axis} of shape {shape:?} is too short for {mode:?} padding by {before} and {after}"
        );
        let mut edge = |count: usize, at_start: bool| {
            shape[axis] = count;
            let inward = |skip: usize, count: usize, from_start: bool| {
                self.narrow(dim, if from_start { skip } else { size - skip - count } as isize, count)
            };
            match mode {
                _ if count == 0 => self.new_full(&shape, 0.0),
                PadMode::Constant(value) => self.new_full(&shape, value),
                PadMode::Reflect => Ok(inward(1, count, at_start).flip(dim)),
                PadMode::Replicate => Ok(inward(0, 1, at_start).expand(shape.as_slice())),
                PadMode::Circular => Ok(inward(0, count, !at_start)),
            }
        };
        let grown = Self::cat(&[edge(left, true)?, self.share(), edge(right, false)?], dim);
        Ok(grown.narrow(dim, before.min(0).saturating_neg(), length as usize).clone())
    }
}
