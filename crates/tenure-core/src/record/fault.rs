//! Mistakes that only the device can see, such as an index out of range.
//!
//! A check is an ordinary pending value, a flag. Every value carries the checks that it depends on, and reading it
//! reads their flags too. Kernels clamp their indices, so a fault spoils no memory in the meantime.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use tenure_graph::{DType, Pointwise, Reduction};

use super::bounds::Bounds;
use super::{Array, State, Value, compute};
use crate::{Device, Error, Result};

/// A value that would depend on more open checks than this waits for them.
const MAX_OPEN: usize = 64;

thread_local! {
    /// The checks that guarded this thread's optimizer steps, until their outcome is known.
    static GUARDS: RefCell<Vec<Arc<Fault>>> = const { RefCell::new(Vec::new()) };
}

struct Fault {
    flag: Value,
    error: Error,
    happened: OnceLock<bool>,
    reported: AtomicBool,
}

impl Fault {
    /// Whether it happened. Without `wait`, gives `None` unless the answer has already reached the host.
    fn happened(&self, wait: bool) -> Result<Option<bool>> {
        if self.happened.get().is_none() {
            let note = |words: &[u32]| _ = self.happened.set(words[0] != 0);
            if wait {
                compute(&self.flag.device, &[&self.flag])?;
                self.flag.words(0..1, note)?;
            } else if let Some((readback, start)) = self.staged() {
                readback.read(false, |words| note(&words[start..]))?;
            }
        }
        Ok(self.happened.get().copied())
    }

    fn staged(&self) -> Option<(Arc<tenure_gpu::Readback>, usize)> {
        if let State::Ready { staged, .. } = &*self.flag.state.lock() { staged.clone() } else { None }
    }

    fn is_cleared(&self) -> bool {
        self.happened.get() == Some(&false)
    }

    fn report(&self) -> Error {
        self.reported.store(true, Relaxed);
        self.error.clone()
    }
}

/// The checks that a value depends on, oldest first. Nearly always there are none.
#[derive(Clone, Default)]
pub(crate) struct Faults(Option<Arc<Vec<Arc<Fault>>>>);

impl Faults {
    fn new(faults: Vec<Arc<Fault>>) -> Self {
        Self((!faults.is_empty()).then(|| Arc::new(faults)))
    }

    fn open(&self) -> impl Iterator<Item = &Arc<Fault>> {
        self.0.iter().flat_map(|faults| faults.iter()).filter(|fault| !fault.is_cleared())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none() || self.open().next().is_none()
    }

    pub fn flags(&self) -> impl Iterator<Item = &Value> {
        self.open().map(|fault| &fault.flag)
    }

    pub fn union<'a>(sets: impl Iterator<Item = &'a Self>) -> Result<Self> {
        let mut sets = sets.filter(|set| !set.is_empty()).peekable();
        let Some(first) = sets.next() else { return Ok(Self::default()) };
        if sets.peek().is_none() {
            return Ok(first.clone());
        }
        let mut faults: Vec<_> = sets.chain([first]).flat_map(Self::open).cloned().collect();
        faults.sort_by_key(|fault| fault.flag.id);
        faults.dedup_by_key(|fault| fault.flag.id);
        let union = Self::new(faults);
        if union.open().count() <= MAX_OPEN {
            Ok(union)
        } else {
            Ok(Self::new(union.first_fault()?.into_iter().cloned().collect()))
        }
    }

    /// Those that `other` does not have.
    pub fn without(&self, other: &Self) -> Self {
        Self::new(self.open().filter(|fault| !other.open().any(|known| Arc::ptr_eq(known, fault))).cloned().collect())
    }

    fn first_fault(&self) -> Result<Option<&Arc<Fault>>> {
        let flags: Vec<_> = self.flags().collect();
        if let Some(first) = flags.first().filter(|first| flags.iter().all(|flag| flag.device == first.device)) {
            compute(&first.device, &flags)?;
        }
        for fault in self.open() {
            if fault.happened(true)? == Some(true) {
                return Ok(Some(fault));
            }
        }
        Ok(None)
    }

    /// Waits for the checks, and fails with the first fault.
    pub fn check(&self) -> Result<()> {
        self.first_fault()?.map_or(Ok(()), |fault| Err(fault.report()))
    }

    /// A bool that is true if any of the open checks fails, for an update that must then be skipped. If one is known
    /// to have failed, that is the error.
    pub fn guard(&self) -> Result<Option<Array>> {
        if let Some(fault) = self.open().find(|fault| fault.happened.get() == Some(&true)) {
            return Err(fault.report());
        }
        let mut flags = self.flags().map(|flag| Array::new(flag.clone(), &[]));
        let Some(first) = flags.next() else { return Ok(None) };
        flags.try_fold(first, |any, flag| Array::map(Pointwise::Maximum, DType::Bool, &[&any, &flag])).map(Some)
    }

    /// Has [`report_skipped_steps`] tell of these if nothing else does.
    pub fn watch(&self) {
        GUARDS.with_borrow_mut(|guards| guards.extend(self.open().cloned()));
    }
}

/// Fails with a fault that made an update of this thread be skipped, and that the program has not been told of.
/// It waits for the checks on `settled`, and for others only if there are many.
pub(crate) fn report_skipped_steps(settled: Option<&Device>) -> Result<()> {
    GUARDS.with_borrow_mut(|guards| {
        let mut result = Ok(());
        let mut excess = 0..guards.len().saturating_sub(MAX_OPEN);
        guards.retain(|fault| {
            if result.is_err() {
                return true;
            }
            match fault.happened(excess.next().is_some() || Some(&fault.flag.device) == settled) {
                Ok(None) => return true,
                Ok(Some(true)) if !fault.reported.load(Relaxed) => result = Err(fault.report()),
                Ok(Some(_)) => {}
                Err(error) => result = Err(error),
            }
            false
        });
        result
    })
}

impl Array {
    /// These elements, in a value that fails with `error` if any element of `bad` is true.
    pub fn failing_if(&self, bad: &Self, error: Error) -> Result<Self> {
        if bad.layout.numel() == 0 {
            return Ok(self.clone());
        }
        let flag = bad.reduce(Reduction::Max, (0..bad.layout.rank()).collect())?.value;
        let fault = Arc::new(Fault { flag, error, happened: OnceLock::new(), reported: AtomicBool::new(false) });
        self.with_faults(Faults::union([&self.value.faults, &Faults::new(vec![fault])].into_iter())?)
    }

    /// These elements, in a value that depends on just `faults`.
    pub fn with_faults(&self, faults: Faults) -> Result<Self> {
        let compact = self.compact()?;
        Ok(Self { value: compact.value.copied(faults)?, layout: compact.layout })
    }

    /// These indices, in a value that fails unless all are from `low` up to but not including `end`.
    pub fn checked_indices(&self, low: i32, end: usize) -> Result<Self> {
        ensure!(self.dtype() == DType::I32, DType, "indices must be i32, not {}", self.dtype());
        let allowed = Bounds { low, ..Bounds::indices(end) };
        if self.layout.numel() == 0 || self.value.bounds.is_within(allowed) {
            return Ok(self.clone());
        }
        let error = error!(Index, "an index is outside {low}..{end}");
        if end == 0 {
            return Err(error);
        }
        let limit = |number: i32| Self::scalar(self.device(), DType::I32, number.into());
        let raised = Self::map(Pointwise::Maximum, DType::I32, &[self, &limit(allowed.low)])?;
        let clamped = Self::map(Pointwise::Minimum, DType::I32, &[&raised, &limit(allowed.high)])?;
        clamped.failing_if(&Self::map(Pointwise::Ne, DType::Bool, &[self, &clamped])?, error)
    }
}
