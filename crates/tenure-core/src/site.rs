//! Which op is running and who called it. Ops are composed of other ops, and only the outermost one is the user's.

use std::cell::Cell;
use std::fmt;
use std::panic::Location;
use std::thread::LocalKey;

use crate::{nan, record, shortage};

thread_local! {
    static RUNNING: Cell<Option<Site>> = const { Cell::new(None) };
}

/// An op and the place in the user's code that called it.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let mut x = Tensor::zeros([2], &device);
/// x.add_(1.0)?;
/// assert_eq!(x.last_writer()?.unwrap().op, "add_");
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    /// The place.
    pub location: &'static Location<'static>,
    /// The name of the op.
    pub op: &'static str,
}

impl Site {
    pub(crate) fn running() -> Option<Self> {
        RUNNING.get()
    }

    #[track_caller]
    pub(crate) fn current() -> Self {
        Self::running().unwrap_or(Self { op: "tenure", location: Location::caller() })
    }

    /// Runs `body` as part of `site`, or with `None` as user code whose ops speak for themselves.
    pub(crate) fn within<T>(site: Option<Self>, body: impl FnOnce() -> T) -> T {
        let _restore = Override::new(&RUNNING, site);
        body()
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` at {}", self.op, self.location)
    }
}

/// Runs `body` as one op: errors and the ownership table give this name and the caller's line for all that it does.
///
/// Mark the function that calls this `#[track_caller]`, and the line is that of its own caller.
#[track_caller]
#[inline]
pub fn as_op<T>(name: &'static str, body: impl FnOnce() -> T) -> T {
    let outer = Site::running();
    let site = outer.unwrap_or(Site { op: name, location: Location::caller() });
    let result = Site::within(Some(site), body);
    if outer.is_none() {
        end_op(site);
    }
    result
}

/// What has to wait until the op holds no lock.
fn end_op(site: Site) {
    nan::check_results(site);
    shortage::recover();
    record::flush_if_large();
}

/// Sets a thread's variable until dropped. It is not `Send`, since it must end on the thread on which it began.
pub(crate) struct Override<T: Copy + 'static> {
    variable: &'static LocalKey<Cell<T>>,
    previous: T,
    _on_this_thread: std::marker::PhantomData<*const ()>,
}

impl<T: Copy> Override<T> {
    pub fn new(variable: &'static LocalKey<Cell<T>>, value: T) -> Self {
        Self { variable, previous: variable.replace(value), _on_this_thread: std::marker::PhantomData }
    }
}

impl<T: Copy> Drop for Override<T> {
    fn drop(&mut self) {
        self.variable.set(self.previous);
    }
}
