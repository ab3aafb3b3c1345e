//! A debugging scope in which no write may be seen by anything but the tensor written.

use std::sync::Arc;

use super::{Cell, registry};
use crate::Result;
use crate::autograd::Walk;
use crate::site::Override;

thread_local! {
    static STRICT: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Keeps this thread strict until it is dropped. See [`strict`].
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (mut x, _strict) = (Tensor::zeros([2], &device), tenure::strict());
/// let _alias = x.detach();
/// assert!(x.add_(1.0).is_err());
/// # Ok::<(), tenure::Error>(())
/// ```
#[must_use = "the scope ends when this is dropped"]
pub struct Strict(#[expect(dead_code, reason = "held for its `Drop`")] Override<bool>);

/// Starts a scope in which a write is an error if another live tensor is on the same storage, or if a pending backward
/// saved its elements. The error names the line of the write and the line of the other.
///
/// It serves to find an alias that you did not know of. Right results never depend on it, and each write in it looks at
/// every live tensor.
pub fn strict() -> Strict {
    Strict(Override::new(&STRICT, true))
}

pub(super) fn check_write(cell: &Arc<Cell>) -> Result<()> {
    if !STRICT.get() {
        return Ok(());
    }
    let storage = cell.state.lock().storage.clone();
    let handles = registry::handles();
    for other in handles.iter().filter(|other| !Arc::ptr_eq(other, cell)) {
        let shares = Arc::ptr_eq(&other.state.lock().storage, &storage);
        ensure!(
            !shares,
            Aliasing,
            "in a strict scope, this write would show through the tensor made by {}",
            other.site
        );
    }
    let mut walk = Walk::default();
    for node in handles.iter().flat_map(|handle| walk.unseen_history(handle)) {
        ensure!(
            !node.saved_from(&storage),
            Aliasing,
            "in a strict scope, this write is to elements that {} saved for a pending backward",
            node.site
        );
    }
    Ok(())
}
