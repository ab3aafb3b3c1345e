//! What follows when a device runs out of memory: the error is told who holds it, and the thread is left able to go on
//! with less.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use tenure_gpu::GpuError;

use crate::{Device, Error, Site, record, undo};

/// The lines of each list in the error.
const LISTED: usize = 5;

struct Shortage {
    error: Error,
    device: Device,
}

thread_local! {
    /// Apart from the details, since every op looks at it and this needs no destructor.
    static IS_SHORT: Cell<bool> = const { Cell::new(false) };
    static LATEST: RefCell<Option<Shortage>> = const { RefCell::new(None) };
}

fn largest(holders: impl Iterator<Item = (Site, u64)>) -> String {
    let mut by_site = BTreeMap::<_, u64>::new();
    holders.for_each(|(site, bytes)| *by_site.entry(site).or_default() += bytes);
    let mut sites = Vec::from_iter(by_site.into_iter().filter(|&(_, bytes)| bytes > 0));
    sites.sort_by_key(|&(_, bytes)| Reverse(bytes));
    sites.iter().take(LISTED).fold(String::new(), |mut text, (site, bytes)| {
        let _ = write!(text, "\n{bytes:>14} bytes from {site}");
        text
    })
}

/// `error` as that of the running op. `sites` gives those of the nodes of the graph that failed, if one did.
pub(crate) fn explained(error: GpuError, device: &Device, sites: impl FnOnce() -> Vec<Site>) -> Error {
    let GpuError::OutOfMemory { needs, .. } = &error else { return error.into() };
    // Work that does not fit must not be tried again by every later flush. Whatever needs it still computes it.
    record::forget_pending(device);
    let (mut message, sites) = (error.to_string(), sites());
    if !needs.is_empty() {
        let total: u64 = needs.iter().map(|need| need.1).sum();
        let list = largest(needs.iter().map(|&(node, bytes)| (sites[node], bytes)));
        let _ = write!(message, "\nthis work needs {total} bytes of its own, the most for{list}");
    }
    let error = Error::new(crate::ErrorKind::OutOfMemory, message);
    let shortage = Shortage { error: error.clone(), device: device.clone() };
    IS_SHORT.set(LATEST.try_with(|latest| latest.replace(Some(shortage))).is_ok());
    error
}

/// For a shortage that the program is not told of.
pub(crate) fn forget() {
    if IS_SHORT.replace(false) {
        LATEST.take();
    }
}

#[inline]
pub(crate) fn recover() {
    if IS_SHORT.get()
        && let Some(Shortage { error, device }) = LATEST.take()
    {
        let list = largest(device.memory_report().entries.iter().map(|entry| (entry.made_by, entry.bytes)));
        let mut postscript = if list.is_empty() { list } else { format!("\nthe largest holders are{list}") };
        if undo::settle_statistics(&device) {
            postscript += "\nrunning statistics have forgotten the forward passes that do not fit";
        }
        error.add_postscript(postscript);
        forget();
    }
}
