//! Recycles buffers. A buffer comes back when its last handle goes, even if queued work still uses it: whatever uses
//! it next is queued later.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::GpuError;
use crate::queue::Queue;

/// Idle buffers may hold this much, or as much as live ones ever did.
const IDLE_ALLOWANCE: u64 = 64 << 20;

/// A shared handle on a device buffer.
#[derive(Clone)]
pub struct Buffer(Arc<Allocation>);

struct Allocation {
    raw: wgpu::Buffer,
    id: u64,
    capacity: u64,
    exposed: AtomicBool,
    pool: Arc<Pool>,
}

impl Buffer {
    pub(crate) fn raw(&self) -> &wgpu::Buffer {
        &self.0.raw
    }

    /// A number that no other buffer of this device has had.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The bytes that it takes on the device.
    pub fn capacity(&self) -> u64 {
        self.0.capacity
    }

    /// The wgpu buffer, for code that may keep it. It will never be reused for other contents.
    pub fn expose(&self) -> &wgpu::Buffer {
        self.0.exposed.store(true, Relaxed);
        &self.0.raw
    }

    /// Whether [`Self::expose`] was called.
    pub fn is_exposed(&self) -> bool {
        self.0.exposed.load(Relaxed)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.live_bytes -= self.capacity;
        if *self.exposed.get_mut() {
            state.retired.push(self.id);
        } else {
            state.clock += 1;
            state.idle_bytes += self.capacity;
            let idle = Idle { raw: self.raw.clone(), since: state.clock };
            state.idle.entry(self.capacity).or_default().insert(self.id, idle);
        }
    }
}

struct Idle {
    raw: wgpu::Buffer,
    since: u64,
}

#[derive(Default)]
struct State {
    /// By capacity, then by id. Taking the lowest id gives a repeated step the same buffers, and so the same bind
    /// groups.
    idle: FxHashMap<u64, BTreeMap<u64, Idle>>,
    /// Buffers that are gone, but that cached bind groups may still keep alive.
    retired: Vec<u64>,
    limit: Option<u64>,
    clock: u64,
    live_bytes: u64,
    idle_bytes: u64,
    peak_live_bytes: u64,
    peak_bytes: u64,
}

impl State {
    /// The bytes that the limit leaves beside the live buffers.
    fn room(&self) -> u64 {
        self.limit.map_or(u64::MAX, |limit| limit.saturating_sub(self.live_bytes))
    }

    fn shortage(&self, wanted: u64) -> GpuError {
        GpuError::OutOfMemory { wanted, live: self.live_bytes, limit: self.limit, needs: Vec::new() }
    }

    /// Drops the buffers that have been idle longest, until `allowance` bytes are left.
    fn trim(&mut self, allowance: u64) {
        let idle = self
            .idle
            .iter()
            .flat_map(|(&capacity, buffers)| buffers.iter().map(move |(&id, idle)| (idle.since, capacity, id)));
        let mut idle: Vec<_> = idle.collect();
        idle.sort_unstable();
        for (_, capacity, id) in idle {
            if self.idle_bytes > allowance {
                self.idle.entry(capacity).or_default().remove(&id);
                self.idle_bytes -= capacity;
                self.retired.push(id);
            }
        }
    }
}

pub(crate) struct Pool {
    queue: Arc<Queue>,
    usage: wgpu::BufferUsages,
    /// Whether its buffers are only counted, and have no room.
    is_hollow: bool,
    state: Mutex<State>,
}

impl Pool {
    pub fn new(queue: &Arc<Queue>, usage: wgpu::BufferUsages, is_hollow: bool) -> Arc<Self> {
        Arc::new(Self { queue: queue.clone(), usage, is_hollow, state: Mutex::default() })
    }

    /// Live, idle and peak bytes.
    pub fn usage(&self) -> (u64, u64, u64) {
        let state = self.state.lock();
        (state.live_bytes, state.idle_bytes, state.peak_bytes)
    }

    pub fn take_retired(&self) -> Vec<u64> {
        std::mem::take(&mut self.state.lock().retired)
    }

    pub fn release_idle(&self) {
        self.state.lock().trim(0);
    }

    pub fn set_limit(&self, limit: Option<u64>) {
        let mut state = self.state.lock();
        state.limit = limit;
        let room = state.room();
        state.trim(room);
    }

    /// A buffer of exactly `capacity` bytes, with any contents.
    pub fn take(self: &Arc<Self>, capacity: u64) -> Result<Buffer, GpuError> {
        let mut state = self.state.lock();
        let room = state.room().checked_sub(capacity).ok_or_else(|| state.shortage(capacity))?;
        let (id, raw) = match state.idle.get_mut(&capacity).and_then(BTreeMap::pop_first) {
            Some((id, idle)) => {
                state.idle_bytes -= capacity;
                (id, idle.raw)
            }
            None => {
                let allowance = state.peak_live_bytes.max(IDLE_ALLOWANCE);
                if state.idle_bytes > allowance {
                    state.trim(allowance / 4 * 3);
                }
                if state.idle_bytes > room {
                    return Err(state.shortage(capacity));
                }
                state.clock += 1;
                (state.clock, self.create(capacity)?.ok_or_else(|| state.shortage(capacity))?)
            }
        };
        state.live_bytes += capacity;
        state.peak_live_bytes = state.peak_live_bytes.max(state.live_bytes);
        state.peak_bytes = state.peak_bytes.max(state.live_bytes + state.idle_bytes);
        Ok(Buffer(Arc::new(Allocation { raw, id, capacity, exposed: AtomicBool::new(false), pool: self.clone() })))
    }

    /// `None` if the device has no room.
    fn create(&self, size: u64) -> Result<Option<wgpu::Buffer>, GpuError> {
        let size = if self.is_hollow { 0 } else { size };
        let descriptor =
            wgpu::BufferDescriptor { label: Some("tenure"), size, usage: self.usage, mapped_at_creation: false };
        self.queue.stats.lock().buffers_created += 1;
        match self.queue.scoped(|| self.queue.device.create_buffer(&descriptor)) {
            (buffer, None) => Ok(Some(buffer)),
            (_, Some(wgpu::Error::OutOfMemory { .. })) => Ok(None),
            (_, Some(other)) => Err(GpuError::wgpu(other)),
        }
    }
}
