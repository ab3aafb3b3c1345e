//! Takes back writes that turn out not to be computable.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use crate::record::{self, Value, WeakValue};
use crate::tensor::Storage;
use crate::{Device, Site};

thread_local! {
    /// This thread's updates of running statistics, oldest first, among them all that are not yet computed.
    static STATISTICS: RefCell<Vec<Vec<Undo>>> = const { RefCell::new(Vec::new()) };
}

/// What a storage held before and after a write. A strong handle would keep the write from being in place.
pub(crate) struct Undo {
    storage: Weak<Storage>,
    old: WeakValue,
    new: WeakValue,
    /// The old value, if nothing else keeps it.
    unread: Option<Value>,
    version: u64,
    writer: Option<Site>,
}

impl Undo {
    /// For the write that has just replaced `old`, which had this version and writer.
    pub fn new(storage: &Arc<Storage>, old: Value, version: u64, writer: Option<Site>) -> Self {
        let (new, storage) = (storage.contents.lock().value.downgrade(), Arc::downgrade(storage));
        Self { storage, old: old.downgrade(), new, unread: (old.holders() == 1).then_some(old), version, writer }
    }

    /// One of its values, if that is still there.
    fn value(&self, which: &WeakValue) -> Option<Value> {
        let device = self.storage.upgrade()?.contents.lock().value.device.clone();
        which.upgrade(&device.0.capture.lock())
    }
}

/// Takes back `writes`, the last first, except where something else has written since. An old value is still there if a
/// new one, which reads it, was never computed.
pub(crate) fn restore<'a>(writes: impl IntoIterator<Item = &'a Undo>) {
    // All are found before any is restored, which may free the only reader of another.
    let found = writes.into_iter().filter_map(|undo| Some((undo, undo.storage.upgrade()?, undo.value(&undo.old)?)));
    for (undo, storage, old) in Vec::from_iter(found).into_iter().rev() {
        let mut contents = storage.contents.lock();
        if contents.version == undo.version + 1 {
            (contents.value, contents.version, contents.writer) = (old, undo.version, undo.writer);
        }
    }
}

pub(crate) fn remember_statistics(mut update: Vec<Undo>) {
    update.iter_mut().for_each(|undo| undo.unread = None);
    let _ = STATISTICS.try_with(|known| {
        let known = &mut *known.borrow_mut();
        if known.len() == known.capacity() {
            known.retain(|update| update.iter().any(|undo| undo.old.is_alive()));
        }
        known.push(update);
    });
}

/// Computes the running statistics that are pending on `device`, and takes back those from the first that does not fit.
/// Left pending, they would have every later step and save compute a batch that is too large. It gives whether it took
/// any back.
pub(crate) fn settle_statistics(device: &Device) -> bool {
    let pending = |update: &[Undo]| {
        let values = update.iter().filter_map(|undo| undo.value(&undo.new));
        Vec::from_iter(values.filter(|value| value.device == *device && value.is_pending()))
    };
    let (own, others): (Vec<_>, _) = STATISTICS.take().into_iter().partition(|update| !pending(update).is_empty());
    STATISTICS.set(others);
    let fits = |updates: &[Vec<Undo>]| {
        let values: Vec<_> = updates.iter().flat_map(|update| pending(update)).collect();
        record::compute(device, &Vec::from_iter(&values)).is_ok()
    };
    let first_misfit = if fits(&own) { None } else { own.chunks(1).position(|update| !fits(update)) };
    first_misfit.inspect(|&first| restore(own[first..].iter().flatten())).is_some()
}
