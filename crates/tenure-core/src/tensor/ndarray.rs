//! Copies to and from `ndarray`.

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::{Element, Tensor};
use crate::{Device, Result, as_op};

impl Tensor {
    /// A copy of an array or a view of one, with any strides. It needs the feature `ndarray`.
    #[track_caller]
    pub fn from_ndarray<T: Element, D: Dimension>(array: &ArrayRef<T, D>, device: &Device) -> Self {
        Self::op("from_ndarray", || {
            // A broadcast view can stand for more elements than there is memory.
            device.gpu().capacity(device.gpu().bytes(T::DTYPE, crate::record::check_shape(array.shape())?))?;
            let ordered = array.as_standard_layout();
            Ok(Self::from_slice(ordered.as_slice().unwrap_or_default(), array.shape(), device))
        })
    }

    /// Waits for the elements, and gives them as an array. It needs the feature `ndarray`.
    #[track_caller]
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        as_op("to_ndarray", || {
            ArrayD::from_shape_vec(self.shape()?, self.to_vec()?).map_err(|error| error!(Shape, "{error}"))
        })
    }
}
