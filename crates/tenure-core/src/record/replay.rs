//! A log of the primitives that a checkpointed stretch recorded, from which its values are recorded again.
//!
//! The log refers to the values that the stretch read, which never change, and random numbers are functions of
//! constants. A replay thus gives the same numbers whatever was written or drawn since.

use std::cell::RefCell;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tenure_graph::{DType, Layout, Op};

use super::{Array, Faults, State, Value};
use crate::{Device, Result};

thread_local! {
    static ACTIVE: RefCell<Option<Arc<Replay>>> = const { RefCell::new(None) };
}

#[derive(Clone)]
enum Origin {
    Logged(usize),
    Outside(Value),
}

#[derive(Clone)]
struct Entry {
    id: u64,
    device: Device,
    op: Op,
    dtype: DType,
    len: usize,
    faults: Faults,
    operands: SmallVec<[(Origin, Arc<Layout>); 2]>,
}

#[derive(Default)]
pub(crate) struct Replay(Mutex<Vec<Entry>>);

fn position(entries: &[Entry], value: &Value) -> Option<usize> {
    entries.binary_search_by_key(&value.id, |entry| entry.id).ok()
}

impl Replay {
    /// Logs what `body` records. Within another stretch, that one's log serves.
    pub fn logging<T>(body: impl FnOnce() -> T) -> T {
        struct Stop;
        impl Drop for Stop {
            fn drop(&mut self) {
                ACTIVE.take();
            }
        }
        let _stop =
            ACTIVE.with_borrow_mut(|active| active.is_none().then(|| active.replace(Arc::default())).map(|_| Stop));
        body()
    }

    fn active() -> Option<Arc<Self>> {
        ACTIVE.try_with(|active| active.borrow().clone()).ok().flatten()
    }

    /// Runs `body` with logging off.
    fn unlogged<T>(body: impl FnOnce() -> T) -> T {
        let active = ACTIVE.take();
        let result = body();
        ACTIVE.set(active);
        result
    }

    /// Notes a value that has just been recorded, and that no other thread can have yet.
    pub(super) fn log(value: &Value) -> Result<()> {
        let Some(replay) = Self::active() else { return Ok(()) };
        let (op, operands) = match &*value.state.lock() {
            State::Pending { op, operands } => (*op, operands.clone()),
            _ => return Ok(()),
        };
        let is_padded = op.is_product() && operands.len() > 2;
        let origin = |(place, operand): (usize, Array)| {
            if let Some(position) = position(&replay.0.lock(), &operand.value) {
                return Ok((Origin::Logged(position), operand.layout));
            }
            // A table, a base and a shader's input are read beyond their layouts, and padding lies outside its node.
            let is_whole =
                op.is_opaque() || is_padded || (place == 0 && (op.overwrites() || matches!(op, Op::Gather { .. })));
            let kept = if is_whole { operand } else { Self::unlogged(|| operand.unpinned())? };
            Ok((Origin::Outside(kept.value), kept.layout))
        };
        let operands = operands.into_iter().enumerate().map(origin).collect::<Result<_>>()?;
        let (device, faults) = (value.device.clone(), value.faults.clone());
        replay.0.lock().push(Entry { id: value.id, device, op, dtype: value.dtype, len: value.len, faults, operands });
        Ok(())
    }

    /// The log that can make `value` again, and its place among the results of [`Self::run`].
    pub fn find(value: &Value) -> Option<(Arc<Self>, usize)> {
        let replay = Self::active()?;
        let position = position(&replay.0.lock(), value)?;
        Some((replay, position))
    }

    /// Records every logged primitive again. Those that nothing goes on to read are never computed.
    pub fn run(&self) -> Result<Vec<Value>> {
        let entries = self.0.lock().clone();
        let mut values: Vec<Value> = Vec::with_capacity(entries.len());
        for Entry { device, op, dtype, len, faults, operands, .. } in entries {
            let operand = |(origin, layout)| match origin {
                Origin::Logged(position) => Array { value: values[position].clone(), layout },
                Origin::Outside(value) => Array { value, layout },
            };
            let operands = operands.into_iter().map(operand).collect();
            // A backward within the stretch must not add its replay to the log.
            values.push(Self::unlogged(|| Value::record_with(&device, op, dtype, len, operands, faults))?);
        }
        Ok(values)
    }

    /// The values that the log keeps alive.
    pub fn kept(&self) -> Vec<Value> {
        let entries = self.0.lock();
        let origins = entries.iter().flat_map(|entry| &entry.operands);
        origins
            .filter_map(|(origin, _)| if let Origin::Outside(value) = origin { Some(value.clone()) } else { None })
            .collect()
    }
}
