//! Sums of products over any dims: what matrix products and convolutions are recorded as.

use smallvec::SmallVec;
use tenure_graph::{Dims, Layout, Op, Product};

use super::{Array, Operands, Value, check_shape};
use crate::Result;

/// What a dim of a product counts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Matrices,
    Rows,
    Columns,
    Terms,
}

/// One dim of a product.
#[derive(Clone, Copy)]
pub(super) struct Dim {
    part: Part,
    size: usize,
    strides: [usize; 2],
    /// The coordinate that it moves, and how far.
    moves: Option<(usize, isize)>,
}

impl Part {
    /// A dim with the given strides in the two factors.
    pub fn dim(self, size: usize, strides: [usize; 2]) -> Dim {
        Dim { part: self, size, strides, moves: None }
    }
}

impl Dim {
    pub fn moving(self, coordinate: usize, step: isize) -> Self {
        Self { moves: Some((coordinate, step)), ..self }
    }
}

/// A dim of one factor that several dims of the product move along, and past whose ends it is zero.
pub(super) struct Coordinate {
    /// The factor's dim.
    pub dim: usize,
    pub start: isize,
}

/// The sum over the [`Part::Terms`], which come last, with the other dims in row-major order. `coordinates` belong to
/// the factor `padded`.
pub(super) fn contract(factors: [&Array; 2], dims: &[Dim], padded: usize, coordinates: &[Coordinate]) -> Result<Value> {
    let (device, dtype) = (factors[0].device(), Array::widest(&factors));
    let len = check_shape(&dims.iter().filter(|dim| dim.part != Part::Terms).map(|dim| dim.size).collect::<Dims>())?;
    if dims.iter().any(|dim| dim.size == 0) || factors[padded].layout.numel() == 0 {
        return Ok(Value::constant(device, dtype, len, 0));
    }
    let mut layouts = [0, 1].map(|factor| {
        Layout::from_dims(dims.iter().map(|dim| (dim.size, dim.strides[factor])), factors[factor].layout.offset)
    });
    let wrapped = |base: usize, change: isize| base.wrapping_add_signed(change) as u32 as usize;
    let mut guards = Operands::new();
    for (index, &Coordinate { dim, start }) in coordinates.iter().enumerate() {
        let (size, stride) = (factors[padded].shape()[dim], factors[padded].layout.strides[dim] as isize);
        let step = |dim: &Dim| dim.moves.filter(|moves| moves.0 == index && dim.size > 1).map_or(0, |moves| moves.1);
        let layout = &mut layouts[padded];
        layout.offset = wrapped(layout.offset, start * stride);
        layout.strides.iter_mut().zip(dims).for_each(|(own, dim)| *own = wrapped(*own, step(dim) * stride));
        let last = start + dims.iter().map(|dim| step(dim) * (dim.size as isize - 1)).sum::<isize>();
        if start < 0 || last >= size as isize || dims.iter().any(|dim| step(dim) < 0) {
            let walk = Layout::from_dims(dims.iter().map(|dim| (dim.size, wrapped(0, step(dim)))), wrapped(0, start));
            guards.push(Array { value: Value::iota(device, size), layout: walk.into() });
        }
    }
    let set = |part| (0..dims.len()).filter(|&dim| dims[dim].part == part).collect();
    let product =
        Product { rows: set(Part::Rows), columns: set(Part::Columns), along: set(Part::Terms), padded: padded as u8 };
    let operands = factors.into_iter().zip(layouts).map(|(factor, layout)| factor.with_layout(layout)).chain(guards);
    Value::record(device, Op::Matmul(product), dtype, len, operands.collect())
}

impl Array {
    /// The products of `[batch.., m, k]` and `[batch.., k, n]`, whose batch dims are equal.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        let (a, b, m) = (&self.layout, &other.layout, self.layout.rank() - 2);
        let batch = (0..m).map(|dim| Part::Matrices.dim(a.shape[dim], [a.strides[dim], b.strides[dim]]));
        let matrix = [
            Part::Rows.dim(a.shape[m], [a.strides[m], 0]),
            Part::Columns.dim(b.shape[m + 1], [0, b.strides[m + 1]]),
            Part::Terms.dim(b.shape[m], [a.strides[m + 1], b.strides[m]]),
        ];
        let dims: SmallVec<[Dim; 6]> = batch.chain(matrix).collect();
        let shape: Dims = dims[..m + 2].iter().map(|dim| dim.size).collect();
        Ok(Self::new(contract([self, other], &dims, 0, &[])?, &shape))
    }
}
