//! Shapes, strides and the arithmetic of views. Callers check arguments; nothing here reports errors.

use smallvec::{SmallVec, smallvec};

/// The most dims that a tensor may have.
pub const MAX_RANK: usize = 16;

/// The most elements that a tensor may have: kernels count in 32 bits, and an `i32` must be able to index any element.
pub const MAX_ELEMENTS: usize = i32::MAX as usize;

/// Sizes or strides, one for each dim.
pub type Dims = SmallVec<[usize; 4]>;

/// Where the elements of a tensor lie in a flat array.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The size of each dim.
    pub shape: Dims,
    /// How many elements a step along each dim moves.
    pub strides: Dims,
    /// The position of the first element.
    pub offset: usize,
}

/// Copies sizes or strides. Ops do that often, and a copy of fixed size needs neither a loop nor a call of `memcpy`.
#[inline]
pub fn copy_dims(dims: &[usize]) -> Dims {
    match dims.len() {
        len @ ..=4 => Dims::from_buf_and_len(std::array::from_fn(|dim| dims.get(dim).copied().unwrap_or(0)), len),
        _ => Dims::from_slice(dims),
    }
}

impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: copy_dims(&self.shape), strides: copy_dims(&self.strides), offset: self.offset }
    }
}

impl Layout {
    /// The row-major layout of `shape`.
    #[inline]
    pub fn contiguous(shape: &[usize]) -> Self {
        let mut strides = copy_dims(shape);
        let mut step = 1usize;
        for stride in strides.iter_mut().rev() {
            let size = std::mem::replace(stride, step);
            step = step.saturating_mul(size.max(1));
        }
        Self { shape: copy_dims(shape), strides, offset: 0 }
    }

    /// The layout of `shape` with no gaps, whose dims lie in memory in `order`, outermost first.
    pub fn ordered(shape: &[usize], order: &[usize]) -> Self {
        let (mut layout, mut step) = (Self::contiguous(shape), 1usize);
        for &dim in order.iter().rev() {
            layout.strides[dim] = step;
            step = step.saturating_mul(shape[dim].max(1));
        }
        layout
    }

    /// A layout from `(size, stride)` pairs, outermost first.
    pub fn from_dims(dims: impl IntoIterator<Item = (usize, usize)>, offset: usize) -> Self {
        let mut layout = Self { offset, ..Self::default() };
        for (size, stride) in dims {
            layout.shape.push(size);
            layout.strides.push(stride);
        }
        layout
    }

    /// The `(size, stride)` of each dim, outermost first.
    #[inline]
    pub fn dims(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + ExactSizeIterator + Clone {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// The number of dims.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    /// The distance from the first element to just past the last.
    pub fn span(&self) -> usize {
        if self.numel() == 0 { 0 } else { 1 + self.dims().map(|(size, stride)| (size - 1) * stride).sum::<usize>() }
    }

    /// Whether the elements lie side by side in row-major order.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let mut step = 1;
        self.dims().rev().all(|(size, stride)| {
            let fits = size == 1 || stride == step;
            step *= size;
            fits
        }) || self.numel() == 0
    }

    /// Whether this is the whole of an array of `len` elements, in order.
    pub fn covers(&self, len: usize) -> bool {
        self.offset == 0 && self.numel() == len && self.is_contiguous()
    }

    /// Whether some dim repeats its elements with stride 0.
    #[inline]
    pub fn is_broadcast(&self) -> bool {
        self.dims().any(|(size, stride)| size > 1 && stride == 0) && self.numel() > 0
    }

    /// Whether two indices might name one element. `false` is certain.
    pub fn may_repeat(&self) -> bool {
        let mut reach = 0;
        !self.is_contiguous()
            && self.order().iter().rev().filter(|&&dim| self.shape[dim] > 1).any(|&dim| {
                let collides = self.strides[dim] <= reach;
                reach += (self.shape[dim] - 1) * self.strides[dim];
                collides
            })
    }

    /// The last dim along which neighbours are neighbours in memory.
    pub fn fastest_dim(&self) -> Option<usize> {
        self.dims().rposition(|(size, stride)| size > 1 && stride == 1)
    }

    /// The dims from the largest stride to the smallest.
    pub fn order(&self) -> Dims {
        let mut order: Dims = (0..self.rank()).collect();
        order.sort_by_key(|&dim| std::cmp::Reverse(self.strides[dim]));
        order
    }

    /// The layout with no gaps or repeats whose dims lie in memory in the same order as these.
    pub fn compacted(&self) -> Self {
        if self.is_contiguous() || self.is_broadcast() {
            Self::contiguous(&self.shape)
        } else {
            Self::ordered(&self.shape, &self.order())
        }
    }

    /// The same walk over memory in the fewest dims.
    pub fn collapsed(&self) -> Self {
        let mut merged = Self { offset: self.offset, ..Self::default() };
        for (size, stride) in self.dims().filter(|&(size, _)| size != 1) {
            match (merged.shape.last_mut(), merged.strides.last_mut()) {
                (Some(outer), Some(outer_stride)) if *outer_stride == size * stride => {
                    (*outer, *outer_stride) = (*outer * size, stride);
                }
                _ => {
                    merged.shape.push(size);
                    merged.strides.push(stride);
                }
            }
        }
        merged
    }

    /// The position of every element, in row-major order.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        (0..self.numel()).map(|mut index| {
            self.dims().rev().fold(self.offset, |position, (size, stride)| {
                let along = index % size;
                index /= size;
                position + along * stride
            })
        })
    }

    /// These elements repeated to fill `shape`, if the rules of broadcasting allow it.
    #[inline]
    pub fn broadcast_to(&self, shape: &[usize]) -> Option<Self> {
        let added = shape.len().checked_sub(self.rank())?;
        let mut strides = copy_dims(shape);
        strides.fill(0);
        for (dim, (size, stride)) in self.dims().enumerate() {
            if size == shape[added + dim] {
                strides[added + dim] = stride;
            } else if size != 1 {
                return None;
            }
        }
        Some(Self { shape: copy_dims(shape), strides, offset: self.offset })
    }

    /// Each dim that only repeats its elements, cut to size 1.
    pub fn unbroadcast(&self) -> Self {
        Self::from_dims(
            self.dims().map(|(size, stride)| (if stride == 0 { size.min(1) } else { size }, stride)),
            self.offset,
        )
    }

    /// The dims named by `order`, in that order. A dim left out stays at index 0.
    pub fn permute(&self, order: &[usize]) -> Self {
        Self::from_dims(order.iter().map(|&dim| (self.shape[dim], self.strides[dim])), self.offset)
    }

    /// Two dims exchanged.
    pub fn transpose(&self, first: usize, second: usize) -> Self {
        let mut swapped = self.clone();
        if first != second {
            swapped.shape.swap(first, second);
            swapped.strides.swap(first, second);
        }
        swapped
    }

    /// `length` indices of `dim`, from `start`, `step` apart.
    pub fn slice(&self, dim: usize, start: usize, length: usize, step: usize) -> Self {
        let mut part = self.clone();
        part.shape[dim] = length;
        if length > 0 {
            part.offset += start * self.strides[dim];
        }
        if length > 1 {
            part.strides[dim] *= step;
        }
        part
    }

    /// One index of `dim`, with the dim removed.
    pub fn select(&self, dim: usize, index: usize) -> Self {
        let mut part = self.clone();
        part.shape.remove(dim);
        part.offset += index * part.strides.remove(dim);
        part
    }

    /// A new dim at `dim`.
    pub fn insert(&self, dim: usize, size: usize, stride: usize) -> Self {
        let mut grown = self.clone();
        grown.shape.insert(dim, size);
        grown.strides.insert(dim, stride);
        grown
    }

    /// The same elements in the same order as `shape`, if strides can express that.
    pub fn view(&self, shape: &[usize]) -> Option<Self> {
        let mut viewed = Self { offset: self.offset, ..Self::contiguous(shape) };
        if self.is_contiguous() {
            return Some(viewed);
        }
        let runs = self.collapsed();
        let mut runs = runs.dims().rev();
        let (mut left, mut step) = (1, 1);
        for (&size, stride) in shape.iter().zip(&mut viewed.strides).rev() {
            if left == 1 && size > 1 {
                (left, step) = runs.next()?;
            }
            if left % size != 0 {
                return None;
            }
            *stride = step;
            (left, step) = (left / size, step * size);
        }
        Some(viewed)
    }

    /// Treats this layout's positions as row-major indices into `inner`, and gives the walk over `inner`'s memory.
    ///
    /// The result has the same elements in the same order, perhaps in other dims. There is none if the offset is not
    /// zero, or if a step would have to carry from one dim of `inner` into the next at irregular places.
    pub fn through(&self, inner: &Self) -> Option<Self> {
        if self.offset != 0 {
            return None;
        }
        let inner = inner.collapsed();
        let units = Self::contiguous(&inner.shape).strides;
        let mut reached: Dims = smallvec![0; inner.rank()];
        let mut pieces = SmallVec::<[(usize, usize); 8]>::new();
        for (mut size, mut stride) in self.dims().rev() {
            while size > 1 && stride > 0 {
                let dim = units.iter().position(|&unit| unit <= stride)?;
                let (step, room) = (stride / units[dim], inner.shape[dim]);
                let fit = if step * (size - 1) < room { size } else { room / step };
                let regular = fit == size || (fit > 1 && fit * step == room && size % fit == 0);
                if stride % units[dim] != 0 || !regular {
                    return None;
                }
                reached[dim] += step * (fit - 1);
                pieces.push((fit, step * inner.strides[dim]));
                (size, stride) = (size / fit, stride * fit);
            }
            pieces.push((size, 0));
        }
        let carries = reached.iter().zip(&inner.shape).any(|(reached, size)| reached >= size);
        (!carries).then(|| Self::from_dims(pieces.into_iter().rev(), inner.offset).collapsed())
    }
}
