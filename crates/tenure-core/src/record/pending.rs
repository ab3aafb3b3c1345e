//! Each thread's list of the values that it recorded, so that a step can compute whichever are still alive.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Weak};

use super::{Value, WeakValue};
use crate::device::Shared;
use crate::{Device, shortage};

/// Live pending values past which a thread flushes by itself.
const MAX_VALUES: usize = 1 << 14;
/// Uploaded bytes past which it does, since pending values keep what they read.
const MAX_UPLOADED_BYTES: u64 = 256 << 20;
/// Bytes that reads have stored, past which a backward is flushed at once: until it runs, it keeps those activations.
const MAX_STORED_BYTES: u64 = 16 << 20;

thread_local! {
    static LISTS: RefCell<Vec<(Weak<Shared>, Vec<WeakValue>)>> = const { RefCell::new(Vec::new()) };
    /// What reads have stored since the last flush of everything.
    static STORED_BYTES: Cell<u64> = const { Cell::new(0) };
    /// What was recorded and uploaded since the lists were last looked at.
    static GROWTH: Cell<(usize, u64)> = const { Cell::new((0, 0)) };
}

fn with_list<T: Default>(device: &Device, action: impl FnOnce(&mut Vec<WeakValue>) -> T) -> T {
    let act = |lists: &RefCell<Vec<(Weak<Shared>, _)>>| {
        let mut lists = lists.borrow_mut();
        let position =
            lists.iter().position(|(owner, _)| owner.as_ptr() == Arc::as_ptr(&device.0)).unwrap_or_else(|| {
                lists.retain(|(owner, _)| owner.strong_count() > 0);
                lists.push((Arc::downgrade(&device.0), Vec::new()));
                lists.len() - 1
            });
        action(&mut lists[position].1)
    };
    // A value recorded while its thread ends is still computed when it is read.
    LISTS.try_with(act).unwrap_or_default()
}

pub(super) fn add(value: &Value) {
    with_list(&value.device, |list| list.push(value.downgrade()));
    GROWTH.set((GROWTH.get().0 + 1, GROWTH.get().1));
}

pub(super) fn count_upload(bytes: u64) {
    GROWTH.set((GROWTH.get().0, GROWTH.get().1 + bytes));
}

pub(super) fn count_stored(bytes: u64) {
    STORED_BYTES.set(STORED_BYTES.get() + bytes);
}

/// Hands this thread's values on `device` to `visit`.
pub(super) fn for_each(device: &Device, visit: impl FnMut(&WeakValue)) {
    with_list(device, |list| list.iter().for_each(visit));
}

pub(crate) fn clear(device: &Device) {
    with_list(device, Vec::clear);
    // What waits on another device must go on counting towards a flush of its own.
    if LISTS.try_with(|lists| lists.borrow().iter().all(|(_, list)| list.is_empty())).unwrap_or(true) {
        GROWTH.set((0, 0));
        STORED_BYTES.set(0);
    }
}

/// Flushes if this thread has recorded much without reading. It is called between ops.
#[inline]
pub(crate) fn flush_if_large() {
    let (values, bytes) = GROWTH.get();
    if values >= MAX_VALUES || bytes >= MAX_UPLOADED_BYTES {
        flush_large_lists(bytes >= MAX_UPLOADED_BYTES);
    }
}

/// Flushes if the backward just recorded keeps much alive, as when gradients are accumulated and each loss is read.
pub(crate) fn flush_if_keeping_activations() {
    if STORED_BYTES.get() >= MAX_STORED_BYTES {
        flush_large_lists(true);
    }
}

#[cold]
fn flush_large_lists(all: bool) {
    GROWTH.set((0, if all { 0 } else { GROWTH.get().1 }));
    let large = |(device, list): &mut (Weak<Shared>, Vec<WeakValue>)| {
        list.retain(WeakValue::is_alive);
        device.upgrade().filter(|_| all || list.len() >= MAX_VALUES / 2).map(Device)
    };
    let devices: Vec<_> =
        LISTS.try_with(|lists| lists.borrow_mut().iter_mut().filter_map(large).collect()).unwrap_or_default();
    for device in devices {
        // A failed flush changes nothing, and whatever needs these values next meets the error again.
        if super::flush(&device).is_err() {
            shortage::forget();
        }
    }
}
