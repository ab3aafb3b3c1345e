//! The mode that names the first op to make a NaN.
//!
//! It looks at what each of the user's ops gives, writes and sends backward. Primitives within an op are not looked at,
//! since they may make a NaN and mask it.

use std::cell::{Cell as Flag, RefCell};
use std::sync::{Arc, Weak};

use tenure_graph::{DType, Pointwise, Reduction};

use crate::record::{Array, Faults};
use crate::site::Override;
use crate::tensor::Cell;
use crate::{Error, Result, Site, Tensor};

thread_local! {
    static IS_SEARCHING: Flag<bool> = const { Flag::new(false) };
    /// The tensors that the running op made or wrote.
    static TOUCHED: RefCell<Vec<Weak<Cell>>> = const { RefCell::new(Vec::new()) };
    static FOUND: RefCell<Option<Error>> = const { RefCell::new(None) };
}

/// Runs `body`, and fails with the first op in it that makes a NaN, forward, backward or in an update. From that op on,
/// no optimizer changes anything.
///
/// It waits for the device after every op, so it is slow. A NaN from before `body` is put down to the first op that
/// passes it on. A `GradScaler` overflows now and then by design, so turn that off.
///
/// ```
/// # use tenure::prelude::*;
/// let x = Tensor::zeros([3], &Device::best()?).with_grad();
/// let error = tenure::find_nan(|| (x.sqrt() * 0.0).sum_all().backward()).unwrap_err();
/// assert_eq!(error.site().unwrap().op, "sqrt");
/// assert!(error.message().contains("gradient"));
/// # Ok::<(), tenure::Error>(())
/// ```
pub fn find_nan<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    if !IS_SEARCHING.get() {
        FOUND.take();
    }
    let _searching = Override::new(&IS_SEARCHING, true);
    let result = body();
    verdict().and(result)
}

#[inline]
pub(crate) fn is_searching() -> bool {
    IS_SEARCHING.get()
}

/// Fails if the search has found a NaN.
pub(crate) fn verdict() -> Result<()> {
    if is_searching() { FOUND.with_borrow(Clone::clone).map_or(Ok(()), Err) } else { Ok(()) }
}

#[inline]
pub(crate) fn note(cell: &Arc<Cell>) {
    if is_searching() {
        TOUCHED.with_borrow_mut(|touched| touched.push(Arc::downgrade(cell)));
    }
}

/// Looks at the tensors that the op at `site` has left behind.
#[inline]
pub(crate) fn check_results(site: Site) {
    if is_searching() {
        let results = TOUCHED.take().into_iter().filter_map(|cell| cell.upgrade()).map(Tensor::from_cell);
        Site::within(Some(site), || results.for_each(|result| check(&result, "its result")));
    }
}

/// Notes a NaN in `tensor` as made by the running op. Any other error is left for whatever reads the tensor.
pub(crate) fn check(tensor: &Tensor, what: &str) {
    if is_searching()
        && verdict().is_ok()
        && let Ok(array) = tensor.array()
        && has_nan(&array).is_ok_and(|found| found)
    {
        FOUND.set(Some(error!(Nan, "{what}, of shape {:?}, has the first NaN", array.shape())));
    }
}

fn has_nan(array: &Array) -> Result<bool> {
    if !array.dtype().is_float() || array.layout.numel() == 0 {
        return Ok(false);
    }
    let flags = Array::map(Pointwise::IsNan, DType::Bool, &[array])?;
    let any = flags.reduce(Reduction::Max, (0..array.layout.rank()).collect())?;
    Ok(any.with_faults(Faults::default())?.read(|word| word != 0)?[0])
}
