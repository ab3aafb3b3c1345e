//! Results that set out for the host while the rest of a step still runs.

use bytemuck::Pod;
use half::f16;
use half::slice::HalfFloatSliceExt;
use tenure_gpu::Transfer;
use tenure_graph::DType;

use super::capture::{Early, flush_sending};
use super::{Faults, next_id};
use crate::{Device, Element, Result, Tensor};

type Check = Box<dyn FnOnce() -> Result<()>>;

/// A tensor's elements on their way to the host, for the exchange of gradients.
#[doc(hidden)]
pub struct Download {
    transfer: Transfer,
    dtype: DType,
    len: usize,
    /// Whether each element is a word, as an `f16` is on a device that cannot store one.
    is_wide: bool,
}

impl Download {
    /// Flushes, and sends each of the tensors that `record` gives to the host as soon as it can be computed. None may be
    /// empty. The function that comes with them waits for the whole flush, and fails if they depend on a fault.
    pub fn start(device: &Device, record: impl FnOnce() -> Result<Vec<Tensor>>) -> Result<(Vec<Self>, Check)> {
        let since = next_id();
        let whole = |tensor: Tensor| {
            let value = tensor.array()?.row_major()?.value;
            ensure!(value.device == *device, Device, "a tensor is on {}, not on {device}", value.device);
            Ok(value)
        };
        let values = record()?.into_iter().map(whole).collect::<Result<Vec<_>>>()?;
        let faults = Faults::union(values.iter().map(|value| &value.faults))?;
        // Only this flush must compute them.
        let own = |value: super::Value| {
            if value.id > since && value.is_pending() { Ok(value) } else { value.copied(Faults::default()) }
        };
        let values = values.into_iter().map(own).collect::<Result<Vec<_>>>()?;
        let transfers: Vec<_> =
            flush_sending(device, Early { values: &values, since })?.into_iter().flatten().collect();
        ensure!(
            transfers.len() == values.len(),
            Argument,
            "an empty tensor, or one that is only estimated, cannot be sent"
        );
        let download = |(transfer, value): (_, &super::Value)| Self {
            transfer,
            dtype: value.dtype,
            len: value.len,
            is_wide: value.bytes() == 4 * value.len as u64,
        };
        Ok((transfers.into_iter().zip(&values).map(download).collect(), Box::new(move || faults.check())))
    }

    /// Waits for the elements, and hands them to `read`.
    pub fn read<T: Element + Pod, R>(self, read: impl FnOnce(&[T]) -> R) -> Result<R> {
        ensure!(T::DTYPE == self.dtype, DType, "the elements are {}, not {}", self.dtype, T::DTYPE);
        Ok(self.transfer.read(|words| {
            if self.dtype == DType::F16 && self.is_wide {
                let mut halves = vec![f16::ZERO; self.len];
                halves.convert_from_f32_slice(bytemuck::cast_slice(words));
                read(bytemuck::cast_slice(&halves))
            } else {
                read(&bytemuck::cast_slice(words)[..self.len])
            }
        })?)
    }
}
