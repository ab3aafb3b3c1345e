//! Whether products on this thread multiply in `f16`.

use std::cell::Cell;

use tenure_graph::DType;

use crate::Result;
use crate::autograd::Input;
use crate::site::Override;

thread_local! {
    static ENABLED: Cell<bool> = const { Cell::new(false) };
}

/// Keeps this thread's autocast mode until it is dropped. Bind it to a name: `let _guard = autocast(true);`.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (x, _precision) = (Tensor::ones([2, 2], &device), autocast(true));
/// assert_eq!(x.matmul(&x).dtype()? == DType::F16, device.has_f16());
/// # Ok::<(), tenure::Error>(())
/// ```
#[must_use = "autocast goes back when this is dropped"]
pub struct Autocast(#[expect(dead_code, reason = "held for its `Drop`")] Override<bool>);

/// Starts a scope in which matrix products, convolutions and attention take `f16` copies of their operands and give
/// `f16`, or with `false` one in which they do not. On a device without `f16` it changes nothing.
///
/// Weights and their gradients stay `f32`. To train in it, use a `GradScaler`, or small gradients round to zero.
pub fn autocast(enabled: bool) -> Autocast {
    Autocast(Override::new(&ENABLED, enabled))
}

pub(crate) fn applies_on(device: &crate::Device) -> bool {
    ENABLED.get() && device.has_f16()
}

/// Brings the factors of a product to `f16`, if autocast applies.
pub(crate) fn narrow(inputs: &mut [Input]) -> Result<()> {
    for Input { array, .. } in inputs {
        if array.dtype() == DType::F32 && applies_on(array.device()) {
            // A repeated element is converted once.
            *array = array.with_layout(array.layout.unbroadcast()).cast(DType::F16)?.broadcast_to(array.shape())?;
        }
    }
    Ok(())
}
