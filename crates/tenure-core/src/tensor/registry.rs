//! Every live tensor, for the ownership table, the memory report and strict scopes. Threads enter theirs in separate
//! shards, so that they do not contend.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::Cell;

const SHARD_COUNT: usize = 16;

#[repr(align(128))]
struct Shard(Mutex<Slab<Weak<Cell>>>);

static SHARDS: [Shard; SHARD_COUNT] = [const { Shard(Mutex::new(Slab::new())) }; SHARD_COUNT];

thread_local! {
    static SHARD: usize = {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        THREADS.fetch_add(1, Relaxed) % SHARD_COUNT
    };
}

/// A cell's entry, which goes when this does.
pub(super) struct Ticket {
    shard: usize,
    key: usize,
}

pub(super) fn enter(cell: Weak<Cell>) -> Ticket {
    let shard = SHARD.with(|&shard| shard);
    Ticket { shard, key: SHARDS[shard].0.lock().insert(cell) }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        SHARDS[self.shard].0.lock().remove(self.key);
    }
}

/// The cells on which the program has a handle, in the order of the lines that made them. A base that only its views
/// keep alive is left out.
pub(super) fn handles() -> Vec<Arc<Cell>> {
    // Each scan holds a handle on every cell, which another would take for the program's.
    static SCANNING: Mutex<()> = Mutex::new(());
    let _scanning = SCANNING.lock();
    let mut cells = Vec::new();
    SHARDS.iter().for_each(|shard| cells.extend(shard.0.lock().iter().filter_map(|(_, cell)| cell.upgrade())));
    let mut views = FxHashMap::<*const Cell, usize>::default();
    for cell in &cells {
        if let Some(view) = &cell.state.lock().view {
            *views.entry(Arc::as_ptr(&view.base)).or_default() += 1;
        }
    }
    cells.retain(|cell| Arc::strong_count(cell) > 1 + views.get(&Arc::as_ptr(cell)).unwrap_or(&0));
    cells.sort_by_key(|cell| cell.site);
    cells
}
