//! A value is a flat array that never changes: a rule, a pending primitive or a filled buffer.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use half::f16;
use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};
use tenure_gpu::{Buffer, Readback};
use tenure_graph::{DType, Op, Pointwise};

use super::bounds::Bounds;
use super::{Array, BatchWeight, Faults, Replay, pending};
use crate::{Device, Result, Site, shortage};

/// A number greater than that of everything made before. Sorting by it puts operands before their readers.
pub(crate) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

pub(crate) type Operands = SmallVec<[Array; 3]>;

pub(crate) enum State {
    /// Every element has these bits.
    Constant(u32),
    Iota,
    Pending {
        op: Op,
        operands: Operands,
    },
    /// `staged` is where the submit that filled the buffer also put its words for the host.
    Ready {
        buffer: Buffer,
        staged: Option<(Arc<Readback>, usize)>,
    },
}

pub(crate) struct Node {
    pub id: u64,
    pub device: Device,
    pub dtype: DType,
    pub len: usize,
    pub site: Site,
    pub bounds: Bounds,
    pub faults: Faults,
    pub batch: BatchWeight,
    /// The bits of every element, if it is a constant.
    pub constant: Option<u32>,
    /// Its position in the capture that is being built, if it is in it.
    pub mark: AtomicUsize,
    pub state: Mutex<State>,
}

#[derive(Clone)]
pub(crate) struct Value(pub(super) Arc<Node>);

#[derive(Clone)]
pub(crate) struct WeakValue(Weak<Node>);

impl WeakValue {
    /// Only sound under the device's capture lock: outside it, this could revive a value whose buffer was donated.
    pub fn upgrade(&self, _locked: &super::Capture) -> Option<Value> {
        self.0.upgrade().map(Value)
    }

    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl Deref for Value {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

impl Value {
    #[inline]
    fn new(device: &Device, dtype: DType, len: usize, bounds: Bounds, faults: Faults, state: State) -> Self {
        let constant = if let State::Constant(bits) = state { Some(bits) } else { None };
        let operands = if let State::Pending { operands, .. } = &state { &operands[..] } else { &[] };
        let batch = operands.iter().fold(BatchWeight::current(), |latest, operand| latest.max(operand.value.batch));
        let (id, device, site, mark) = (next_id(), device.clone(), Site::current(), AtomicUsize::new(0));
        Self(Arc::new(Node {
            id,
            device,
            dtype,
            len,
            site,
            bounds,
            faults,
            batch,
            constant,
            mark,
            state: Mutex::new(state),
        }))
    }

    pub fn constant(device: &Device, dtype: DType, len: usize, bits: u32) -> Self {
        Self::new(device, dtype, len, Bounds::of_words(dtype, &[bits]), Faults::default(), State::Constant(bits))
    }

    pub fn iota(device: &Device, len: usize) -> Self {
        Self::new(device, DType::I32, len, Bounds::indices(len), Faults::default(), State::Iota)
    }

    /// An `f16` travels as an `f32`, both ways.
    pub fn upload(device: &Device, dtype: DType, words: &[u32]) -> Result<Self> {
        if words.len() <= 1 {
            return Ok(Self::constant(device, dtype, words.len(), words.first().copied().unwrap_or(0)));
        }
        if dtype == DType::F16 {
            return Ok(Array::whole(Self::upload(device, DType::F32, words)?).cast(dtype)?.value);
        }
        Self::upload_bytes(device, dtype, words.len(), Bounds::of_words(dtype, words), bytemuck::cast_slice(words))
    }

    /// Uploads `f16`s as they are, if the device stores them so and they make whole words.
    pub fn upload_halves(device: &Device, halves: &[f16]) -> Option<Result<Self>> {
        let upload = || {
            Self::upload_bytes(device, DType::F16, halves.len(), Bounds::any(DType::F16), bytemuck::cast_slice(halves))
        };
        (device.has_f16() && !halves.is_empty() && halves.len().is_multiple_of(2)).then(upload)
    }

    fn upload_bytes(device: &Device, dtype: DType, len: usize, bounds: Bounds, bytes: &[u8]) -> Result<Self> {
        let buffer = device.gpu().upload(bytes).map_err(|error| shortage::explained(error, device, Vec::new))?;
        pending::count_upload(buffer.capacity());
        Ok(Self::new(device, dtype, len, bounds, Faults::default(), State::Ready { buffer, staged: None }))
    }

    /// A value of this one's size in `buffer`, of whose contents nothing is known.
    pub fn refilled(&self, buffer: Buffer) -> Self {
        let state = State::Ready { buffer, staged: None };
        Self::new(&self.device, self.dtype, self.len, Bounds::any(self.dtype), Faults::default(), state)
    }

    /// Records a primitive, whose result depends on every fault that its operands depend on.
    #[inline]
    pub fn record(device: &Device, op: Op, dtype: DType, len: usize, operands: Operands) -> Result<Self> {
        let faults = Faults::union(operands.iter().map(|operand| &operand.value.faults))?;
        Self::record_with(device, op, dtype, len, operands, faults)
    }

    #[inline]
    pub fn record_with(
        device: &Device,
        op: Op,
        dtype: DType,
        len: usize,
        operands: Operands,
        faults: Faults,
    ) -> Result<Self> {
        if let Some(other) = operands.iter().map(Array::device).find(|&other| other != device) {
            return Err(error!(Device, "one operand is on {device} and another on {other}; copy one with `to_device`"));
        }
        if len == 0 {
            return Ok(Self::new(device, dtype, 0, Bounds::any(dtype), faults, State::Constant(0)));
        }
        device.gpu().capacity(device.gpu().bytes(dtype, len))?;
        let value =
            Self::new(device, dtype, len, Bounds::of_op(op, dtype, &operands), faults, State::Pending { op, operands });
        pending::add(&value);
        Replay::log(&value)?;
        Ok(value)
    }

    /// Records a primitive that takes its operands whole.
    pub fn record_opaque(op: Op, dtype: DType, len: usize, operands: impl IntoIterator<Item = Self>) -> Result<Self> {
        let operands: Operands = operands.into_iter().map(|value| Array::new(value, &[])).collect();
        Self::record(&operands[0].device().clone(), op, dtype, len, operands)
    }

    /// Records a copy, which gets a buffer of its own and depends on just `faults`.
    pub fn copied(&self, faults: Faults) -> Result<Self> {
        let whole = smallvec![Array::whole(self.clone())];
        Self::record_with(&self.device, Op::Map(Pointwise::Copy), self.dtype, self.len, whole, faults)
    }

    pub fn downgrade(&self) -> WeakValue {
        WeakValue(Arc::downgrade(&self.0))
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The handles on it, this one included.
    pub fn holders(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    pub fn bytes(&self) -> u64 {
        self.device.gpu().bytes(self.dtype, self.len)
    }

    pub fn is_pending(&self) -> bool {
        matches!(*self.state.lock(), State::Pending { .. })
    }

    pub fn buffer(&self) -> Option<Buffer> {
        if let State::Ready { buffer, .. } = &*self.state.lock() { Some(buffer.clone()) } else { None }
    }
}

// Pending chains can be longer than a stack is deep.
impl Drop for Node {
    fn drop(&mut self) {
        let mut orphans = SmallVec::<[Value; 8]>::new();
        let release = |node: &mut Node, orphans: &mut SmallVec<[Value; 8]>| {
            while let State::Pending { operands, .. } = node.state.get_mut()
                && let Some(operand) = operands.pop()
            {
                orphans.push(operand.value);
            }
        };
        release(self, &mut orphans);
        while let Some(value) = orphans.pop() {
            if let Some(mut node) = Arc::into_inner(value.0) {
                release(&mut node, &mut orphans);
            }
        }
    }
}
