//! Where device memory and graph nodes come from, and what keeps them alive.

use std::collections::BTreeMap;
use std::fmt;

use rustc_hash::FxHashSet;

use super::registry;
use crate::autograd::Walk;
use crate::record::{State, Value};
use crate::{Device, Site};

/// What one line made and one tensor keeps alive.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let _x = Tensor::from_slice(&[0.0; 1024], [1024], &device);
/// let largest = &device.memory_report().entries[0];
/// assert_eq!((largest.bytes, largest.made_by.op), (4096, "from_slice"));
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemoryEntry {
    /// The op and line that made the buffers or nodes.
    pub made_by: Site,
    /// The op and line that made the live tensor which keeps them.
    pub kept_by: Site,
    /// Whether that tensor keeps them for its backward, rather than as its elements.
    pub through_history: bool,
    /// Bytes on the device. What is still pending has none.
    pub bytes: u64,
    /// Nodes of the autograd graph.
    pub nodes: usize,
}

/// The live memory of a device by source line. What several tensors keep is counted once.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let _x = Tensor::from_slice(&[0.0; 1024], [1024], &device);
/// println!("{}", device.memory_report());
/// assert_eq!(device.memory_report().bytes(), 4096);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct MemoryReport {
    /// The entries, those with the most bytes and then the most nodes first.
    pub entries: Vec<MemoryEntry>,
}

impl MemoryReport {
    /// Bytes in all.
    pub fn bytes(&self) -> u64 {
        self.entries.iter().map(|entry| entry.bytes).sum()
    }

    /// Graph nodes in all.
    pub fn nodes(&self) -> usize {
        self.entries.iter().map(|entry| entry.nodes).sum()
    }
}

struct Tally<'a> {
    device: &'a Device,
    seen: FxHashSet<u64>,
    entries: BTreeMap<(Site, Site, bool), MemoryEntry>,
}

impl Tally<'_> {
    fn entry(&mut self, made_by: Site, kept_by: Site, through_history: bool) -> &mut MemoryEntry {
        let new = MemoryEntry { made_by, kept_by, through_history, bytes: 0, nodes: 0 };
        self.entries.entry((made_by, kept_by, through_history)).or_insert(new)
    }

    /// Counts the buffers of `values`, and of what those that are pending will read.
    fn count(&mut self, mut values: Vec<Value>, kept_by: Site, through_history: bool) {
        // Handles on operands may be taken and held only while no flush is counting them.
        let device = self.device;
        let _no_flush = device.0.capture.lock();
        while let Some(value) = values.pop() {
            if value.device == *device && self.seen.insert(value.id) {
                match &*value.state.lock() {
                    State::Ready { buffer, .. } => {
                        self.entry(value.site, kept_by, through_history).bytes += buffer.capacity()
                    }
                    State::Pending { operands, .. } => {
                        values.extend(operands.iter().map(|operand| operand.value.clone()))
                    }
                    State::Constant(_) | State::Iota => {}
                }
            }
        }
    }
}

impl Device {
    /// The live bytes and graph nodes on this device, by the line that made them and the tensor that keeps them.
    pub fn memory_report(&self) -> MemoryReport {
        let mut tally = Tally { device: self, seen: FxHashSet::default(), entries: BTreeMap::new() };
        let mut handles = registry::handles();
        handles.retain(|cell| {
            let value = cell.state.lock().storage.contents.lock().value.clone();
            let is_here = value.device == *self;
            tally.count(vec![value], cell.site, false);
            is_here
        });
        // The latest history reaches the most, and is the one that a program forgot to let go of.
        handles.sort_by_cached_key(|cell| std::cmp::Reverse(cell.state.lock().edge.as_ref().map(|edge| edge.node.id)));
        let mut walk = Walk::default();
        for cell in &handles {
            for node in walk.unseen_history(cell).into_iter().filter(|node| !node.is_leaf()) {
                tally.entry(node.site, cell.site, true).nodes += 1;
                tally.count(node.kept_values(), cell.site, true);
            }
        }
        let mut entries: Vec<_> = tally.entries.into_values().collect();
        entries.sort_by_key(|entry| std::cmp::Reverse((entry.bytes, entry.nodes)));
        MemoryReport { entries }
    }
}

impl fmt::Display for MemoryReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:>12} {:>7}", "bytes", "nodes")?;
        for MemoryEntry { made_by, kept_by, through_history, bytes, nodes } in &self.entries {
            let how = if *through_history { "the history of " } else { "" };
            writeln!(f, "{bytes:>12} {nodes:>7}  from {made_by}, kept by {how}the tensor from {kept_by}")?;
        }
        writeln!(f, "{:>12} {:>7}  in all", self.bytes(), self.nodes())
    }
}
