//! Raw access to a tensor's buffer, for a pass of the user's own.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use tenure_gpu::{Buffer, wgpu};
use tenure_graph::Layout;

use super::{Storage, Tensor, strict};
use crate::record::{self, Array, Value};
use crate::{Result, Site, as_op};

/// The buffer of a tensor's storage, for reading. Its contents stay as they are, whatever is written to the tensor.
///
/// Element `[i, j]` is item `offset() + i * strides()[0] + j * strides()[1]` of an array of its dtype. A bool is an
/// `i32` that is 0 or 1, and on a device without `f16`, an `f16` is an `f32`. The buffer may be longer than the storage,
/// and has the usages `STORAGE`, `COPY_SRC` and `COPY_DST`.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let lease = Tensor::ones([2, 3], &device).select(0, 1).lease()?;
/// assert!(lease.buffer().size() >= 24 && lease.offset() == 3);
/// # Ok::<(), tenure::Error>(())
/// ```
pub struct Lease {
    /// Holding the value keeps a write lease from taking the same buffer.
    value: Value,
    buffer: Buffer,
    layout: Arc<Layout>,
}

impl Lease {
    fn new(array: Array, exclusive: bool) -> Result<Self> {
        let Array { mut value, layout } = array;
        ensure!(value.len > 0, Shape, "an empty tensor has no buffer");
        value.settle()?;
        // The storage and this function hold it; any other holder must not see a write.
        let buffer = match value.buffer().filter(|_| !exclusive || value.holders() <= 2) {
            Some(buffer) => buffer,
            None => {
                value = value.copied(value.faults.clone())?;
                value.settle()?;
                value.buffer().expect("a computed copy has a buffer")
            }
        };
        value.device.gpu().lend(&buffer, value.bytes())?;
        Ok(Self { value, buffer, layout })
    }

    /// The buffer. Work submitted to the device's queue from now on sees the tensor's elements in it.
    pub fn buffer(&self) -> &wgpu::Buffer {
        self.buffer.expose()
    }

    /// The position of the tensor's first element, in elements.
    pub fn offset(&self) -> usize {
        self.layout.offset
    }

    /// The size of each of the tensor's dims.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// How many elements a step along each dim moves.
    pub fn strides(&self) -> &[usize] {
        &self.layout.strides
    }
}

/// The buffer of a tensor's storage, for writing. Submit the pass before dropping this.
///
/// Until then, other tensors on the storage give an error. Afterwards they all see the write, which counts as one
/// through [`Tensor::data`]: it has a version and a writer, and changes no history and no gradient.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let mut x = Tensor::zeros([2], &device);
/// device.wgpu().queue().write_buffer(x.lease_mut()?.buffer(), 0, &7f32.to_le_bytes());
/// assert_eq!(x.to_vec::<f32>()?, [7.0, 0.0]);
/// # Ok::<(), tenure::Error>(())
/// ```
pub struct WriteLease<'a> {
    lease: Lease,
    storage: Arc<Storage>,
    _tensor: PhantomData<&'a mut Tensor>,
}

impl Deref for WriteLease<'_> {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        &self.lease
    }
}

impl Drop for WriteLease<'_> {
    fn drop(&mut self) {
        let mut contents = self.storage.contents.lock();
        Site::within(contents.lease.take(), || contents.replace(self.lease.value.refilled(self.lease.buffer.clone())));
    }
}

impl Tensor {
    /// Computes the tensor and lends its buffer for reading.
    #[track_caller]
    pub fn lease(&self) -> Result<Lease> {
        as_op("lease", || Lease::new(self.array()?, false))
    }

    /// Computes the tensor and lends its buffer for writing. If a clone, a pending backward or another lease holds the
    /// same elements, they are copied first.
    #[track_caller]
    pub fn lease_mut(&mut self) -> Result<WriteLease<'_>> {
        as_op("lease_mut", || {
            strict::check_write(self.cell()?)?;
            record::flush(&self.device()?)?;
            let (storage, layout) = {
                let state = self.cell()?.state.lock();
                (state.storage.clone(), state.layout.clone())
            };
            let mut contents = storage.contents.lock();
            let lease = Lease::new(Array { value: contents.readable()?.clone(), layout }, true)?;
            contents.lease = Some(Site::current());
            drop(contents);
            Ok(WriteLease { lease, storage, _tensor: PhantomData })
        })
    }
}
