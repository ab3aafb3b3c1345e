//! Whether, and how, ops record history on this thread.

use std::cell::Cell;

use crate::record::Replay;
use crate::site::Override;

thread_local! {
    static ENABLED: Cell<bool> = const { Cell::new(true) };
}

/// Keeps this thread's grad mode until it is dropped. Bind it to a name: `let _guard = no_grad();`.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (x, _guard) = (Tensor::ones([2], &device).with_grad(), no_grad());
/// assert!(!x.exp().requires_grad()?);
/// # Ok::<(), tenure::Error>(())
/// ```
#[must_use = "grad mode goes back when this is dropped"]
pub struct GradMode(#[expect(dead_code, reason = "held for its `Drop`")] Override<bool>);

impl GradMode {
    /// Turns grad mode on or off.
    pub fn set(enabled: bool) -> Self {
        Self(Override::new(&ENABLED, enabled))
    }
}

/// Turns grad mode off: results have no history, and writes change values only.
pub fn no_grad() -> GradMode {
    GradMode::set(false)
}

/// Turns grad mode on.
pub fn enable_grad() -> GradMode {
    GradMode::set(true)
}

/// Whether ops on this thread record history.
pub fn is_grad_enabled() -> bool {
    ENABLED.get()
}

/// Runs `forward` without keeping its activations: backward computes them again from what `forward` read.
///
/// `forward` itself runs once, so it may borrow, draw random numbers and have side effects. Backward sees the same
/// random numbers and the weights as they were, whatever has been written since.
pub fn checkpoint<T>(forward: impl FnOnce() -> T) -> T {
    Replay::logging(forward)
}
