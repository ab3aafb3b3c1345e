//! Tensors and the ownership table: who holds each storage, and who wrote it.

mod alias;
mod cell;
mod create;
mod host;
mod lease;
#[cfg(feature = "ndarray")]
mod ndarray;
mod print;
mod registry;
mod report;
mod storage;
mod strict;
mod table;
mod view;
mod write;

use std::sync::Arc;

pub use cell::HandleKind;
pub(crate) use cell::{Cell, CellState};
pub use host::Element;
pub use lease::{Lease, WriteLease};
pub use report::{MemoryEntry, MemoryReport};
pub(crate) use storage::Storage;
pub use strict::{Strict, strict};
pub use table::{Handle, OwnershipTable, StorageRow};
use tenure_graph::{DType, Dims, Layout, copy_dims};
pub(crate) use view::{Era, View};

use crate::autograd::Edge;
use crate::record::Array;
use crate::{Device, Error, Result, as_op};

/// An array of numbers on a device, with PyTorch's names and meanings.
///
/// Building a tensor never fails. An op with bad arguments gives a tensor that holds the error, later ops pass it on,
/// and whatever looks at the tensor or changes it returns it.
///
/// [`Clone`] makes a copy with its own storage, which is free until one of the two is written. For another handle on
/// the same tensor, use [`Self::share`].
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let x = Tensor::from_slice(&[1.0, 2.0, 3.0], [3], &device).with_grad();
/// (&x * &x).sum_all().backward()?;
/// assert_eq!(x.grad()?.unwrap().to_vec::<f32>()?, [2.0, 4.0, 6.0]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[must_use = "ops return a new tensor; those that work in place end in `_`"]
pub struct Tensor(Result<Arc<Cell>>);

impl From<Error> for Tensor {
    fn from(error: Error) -> Self {
        Self(Err(error))
    }
}

impl Tensor {
    /// Runs `body` as one op (see [`as_op`]), and gives its error, if any, as a tensor.
    #[track_caller]
    #[inline]
    pub fn op(name: &'static str, body: impl FnOnce() -> Result<Self>) -> Self {
        as_op(name, body).unwrap_or_else(Self::from)
    }

    /// A base on a new storage.
    pub(crate) fn with_history(array: Array, edge: Option<Edge>) -> Self {
        Self::from_state(
            HandleKind::Owner,
            CellState { edge, ..CellState::new(Storage::new(array.value), array.layout) },
        )
    }

    pub(crate) fn from_array(array: Array) -> Self {
        Self::with_history(array, None)
    }

    pub(crate) fn from_state(kind: HandleKind, state: CellState) -> Self {
        Self::from_cell(Cell::new(kind, state))
    }

    pub(crate) fn from_cell(cell: Arc<Cell>) -> Self {
        Self(Ok(cell))
    }

    pub(crate) fn cell(&self) -> Result<&Arc<Cell>> {
        self.0.as_ref().map_err(Error::clone)
    }

    /// The elements as they are now.
    pub(crate) fn array(&self) -> Result<Array> {
        self.cell()?.state.lock().array()
    }

    pub(crate) fn layout(&self) -> Result<Arc<Layout>> {
        Ok(self.cell()?.state.lock().layout.clone())
    }

    pub(crate) fn dims(&self) -> Result<Dims> {
        Ok(copy_dims(&self.cell()?.state.lock().layout.shape))
    }

    /// The error that this tensor holds, if it holds one. It does not wait for the device, so an index out of range may
    /// show only when values are read.
    pub fn check(&self) -> Result<()> {
        self.cell().map(drop)
    }

    /// The size of each dim.
    pub fn shape(&self) -> Result<Vec<usize>> {
        Ok(self.dims()?.to_vec())
    }

    /// The size of one dim, counted from the end if negative.
    #[track_caller]
    pub fn size(&self, dim: isize) -> Result<usize> {
        as_op("size", || self.dims().and_then(|shape| Ok(shape[crate::ops::existing_dim(dim, &shape)?])))
    }

    /// How many elements a step along each dim moves in the storage.
    pub fn strides(&self) -> Result<Vec<usize>> {
        Ok(self.layout()?.strides.to_vec())
    }

    /// The number of dims.
    pub fn dim(&self) -> Result<usize> {
        Ok(self.cell()?.state.lock().layout.rank())
    }

    /// The number of elements.
    pub fn numel(&self) -> Result<usize> {
        Ok(self.cell()?.state.lock().layout.numel())
    }

    /// Whether the elements lie side by side in row-major order.
    pub fn is_contiguous(&self) -> Result<bool> {
        Ok(self.cell()?.state.lock().layout.is_contiguous())
    }

    /// The type of the elements.
    pub fn dtype(&self) -> Result<DType> {
        Ok(self.cell()?.state.lock().storage.dtype)
    }

    /// The device that holds the elements.
    pub fn device(&self) -> Result<Device> {
        Ok(self.cell()?.state.lock().storage.contents.lock().value.device.clone())
    }
}
