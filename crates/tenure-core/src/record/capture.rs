//! The flush: turns pending values into a graph, runs it, and fills in those that something holds.
//!
//! A value is *held* if it has more handles than the graph itself accounts for. Only held results are stored, and only
//! inputs that are not held may be overwritten. A value that is not held cannot gain a handle meanwhile: the ways to
//! it, through a pending reader or a weak handle, are all behind the lock that this code holds.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use smallvec::SmallVec;
use tenure_gpu::{Buffer, Request, Transfer};
use tenure_graph::{Arguments, DType, Graph, Layout, Op};

use super::{Array, State, Value, pending};
use crate::profile::Flush;
use crate::{Device, Result, Site, shortage};

/// Single numbers that a submit copies to the host unasked, so that reading a loss costs no second submit.
const MAX_STAGED_SCALARS: usize = 16;
/// The largest value that is read in the submit that computes it.
const MAX_STAGED_BYTES: u64 = 64 << 10;

struct Entry {
    value: Value,
    /// Handles on it that belong to pending values of this capture.
    readers: usize,
    /// Its index in the graph.
    node: Option<usize>,
}

/// The state of one flush. It is kept between flushes only for its memory.
#[derive(Default)]
pub(crate) struct Capture {
    entries: Vec<Entry>,
    /// The ids and entries of the pending values.
    pending: Vec<(u64, usize)>,
    /// How many entries have had their operands added.
    explored: usize,
    overwrites: bool,
    graph: Graph,
    arguments: Arguments,
    inputs: Vec<Buffer>,
    /// The entries of the held results, in the graph's order.
    outputs: Vec<usize>,
    /// The flushes so far, while a profile is being taken.
    pub profile: Option<Vec<Flush>>,
}

/// Pending values that are to leave for the host while the rest of a flush still runs.
#[derive(Clone, Copy)]
pub(super) struct Early<'a> {
    pub values: &'a [Value],
    /// What was recorded from this id on runs as soon as its operands are there.
    pub since: u64,
}

/// Computes every live pending value that this thread recorded on `device`.
pub(crate) fn flush(device: &Device) -> Result<()> {
    run(device, &[], true, None).map(drop)
}

/// Like [`flush`], and gives the transfer of each early value that it computed.
pub(super) fn flush_sending(device: &Device, early: Early) -> Result<Vec<Option<Transfer>>> {
    run(device, &[], true, Some(early))
}

/// Computes `values`, which are about to be read, and their ancestors.
pub(crate) fn compute(device: &Device, values: &[&Value]) -> Result<()> {
    if values.iter().any(|value| value.is_pending()) { run(device, values, false, None).map(drop) } else { Ok(()) }
}

fn run(
    device: &Device,
    wanted: &[&Value],
    mut everything: bool,
    early: Option<Early>,
) -> Result<Vec<Option<Transfer>>> {
    let _span = tracing::debug_span!("flush").entered();
    let mut capture = device.0.capture.lock();
    // Another thread may have panicked in here.
    capture.clear();
    wanted.iter().for_each(|value| _ = capture.add(value));
    capture.explore();
    // A reader left pending would hold the old value, and each write would have to copy it.
    everything |= capture.overwrites;
    if everything {
        pending::for_each(device, |weak| {
            _ = weak.upgrade(&capture).filter(Value::is_pending).map(|value| capture.add(&value))
        });
        capture.explore();
    }
    capture.pending.sort_unstable();
    early.inspect(|early| capture.hoist(early.since));
    capture.build();
    let result = capture.submit(device, wanted, early.map_or(&[], |early| early.values));
    if !everything {
        pending::count_stored(capture.outputs.iter().map(|&entry| capture.entries[entry].value.bytes()).sum());
    }
    capture.clear();
    drop(capture);
    let transfers = result?;
    if everything {
        pending::clear(device);
    }
    device.gpu().throttle()?;
    Ok(transfers)
}

impl Capture {
    fn add(&mut self, value: &Value) -> usize {
        let mark = value.mark.load(Relaxed);
        if self.entries.get(mark).is_some_and(|entry| entry.value.is(value)) {
            return mark;
        }
        value.mark.store(self.entries.len(), Relaxed);
        self.entries.push(Entry { value: value.clone(), readers: 0, node: None });
        self.entries.len() - 1
    }

    fn explore(&mut self) {
        while let Some(value) = self.entries.get(self.explored).map(|entry| entry.value.clone()) {
            if let State::Pending { op, operands } = &*value.state.lock() {
                self.pending.push((value.id, self.explored));
                self.overwrites |= op.overwrites();
                for operand in operands {
                    let entry = self.add(&operand.value);
                    self.entries[entry].readers += 1;
                }
            }
            self.explored += 1;
        }
    }

    /// Moves each pending value from the id `since` on to just after the last of its operands. So it does with what
    /// `backward` records for no op, which is the sums of accumulated gradients, all at its end.
    fn hoist(&mut self, since: u64) {
        let mut places = vec![0; self.entries.len()];
        for &(id, entry) in &self.pending {
            let value = &self.entries[entry].value;
            places[entry] = match &*value.state.lock() {
                State::Pending { operands, .. } if id >= since || value.site.op == "backward" => {
                    operands.iter().map(|operand| places[operand.value.mark.load(Relaxed)]).max().unwrap_or(0)
                }
                _ => id,
            };
        }
        self.pending.sort_by_key(|&(_, entry)| places[entry]);
    }

    /// The site of each node of the graph.
    fn sites(&self) -> Vec<Site> {
        let mut sites: Vec<_> = self.entries.iter().filter_map(|entry| Some((entry.node?, entry.value.site))).collect();
        sites.sort_unstable_by_key(|&(node, _)| node);
        sites.into_iter().map(|(_, site)| site).collect()
    }

    /// Writes the graph: pending values in their order, each other value just before its first reader.
    fn build(&mut self) {
        for position in 0..self.pending.len() {
            let entry = self.pending[position].1;
            let held = self.is_held(entry);
            let value = self.entries[entry].value.clone();
            let State::Pending { op, operands } = &*value.state.lock() else { continue };
            let nodes: SmallVec<[usize; 3]> = operands.iter().map(|operand| self.node(&operand.value)).collect();
            self.entries[entry].node = Some(self.graph.nodes().len());
            let operands = nodes.iter().copied().zip(operands.iter().map(|operand| &*operand.layout));
            self.graph.push((*op, value.dtype, value.len), held, operands, &mut self.arguments);
            if held {
                self.outputs.push(entry);
            }
        }
    }

    fn is_held(&self, entry: usize) -> bool {
        self.entries[entry].value.holders() > self.entries[entry].readers + 1
    }

    /// The node of `value`, which is added now if it is not pending.
    fn node(&mut self, value: &Value) -> usize {
        let entry = value.mark.load(Relaxed);
        if let Some(node) = self.entries[entry].node {
            return node;
        }
        let (op, held) = match &*value.state.lock() {
            State::Constant(bits) => {
                self.arguments.constants.push(*bits);
                (Op::Constant, false)
            }
            State::Iota => (Op::Iota, false),
            State::Ready { buffer, .. } => {
                self.inputs.push(buffer.clone());
                (Op::Input, buffer.is_exposed() || self.is_held(entry))
            }
            State::Pending { .. } => unreachable!("an operand is recorded before its reader"),
        };
        self.graph.push((op, value.dtype, value.len), held, [], &mut self.arguments);
        *self.entries[entry].node.insert(self.graph.nodes().len() - 1)
    }

    fn submit(&mut self, device: &Device, wanted: &[&Value], early: &[Value]) -> Result<Vec<Option<Transfer>>> {
        if self.outputs.is_empty() {
            return Ok(Vec::new());
        }
        let mut scalars = 0..MAX_STAGED_SCALARS;
        let outputs = self.outputs.iter().map(|&entry| &self.entries[entry].value);
        let is_wanted = |value: &Value| {
            value.bytes() <= MAX_STAGED_BYTES
                && value.dtype != DType::F16
                && wanted.iter().any(|wanted| wanted.is(value))
        };
        let staged = outputs.clone().enumerate().filter(|(_, value)| {
            is_wanted(value) || (value.len == 1 && value.bytes() == 4 && scalars.next().is_some())
        });
        let staged: SmallVec<[_; 8]> = staged.map(|(output, value)| (output, value.bytes())).collect();

        let place = |value: &Value| {
            Some((outputs.clone().position(|output| output.is(value))?, value.bytes().next_multiple_of(4)))
        };
        let early: Vec<_> = early.iter().filter_map(place).collect();

        let (start, timed) = (self.profile.as_ref().map(|_| Instant::now()), self.profile.is_some());
        let request =
            Request { arguments: &self.arguments, inputs: &self.inputs, staged: &staged, early: &early, timed };
        let results = device.gpu().run(&self.graph, &request);
        let results = results.map_err(|error| shortage::explained(error, device, || self.sites()))?;
        let flush =
            results.timing.zip(start).map(|(timing, start)| Flush::new(start, timing, &self.graph, self.sites()));
        let readback = results.readback.map(Arc::new);
        let (mut staged, mut word) = (staged.iter().peekable(), 0);
        for (output, (value, buffer)) in outputs.zip(results.buffers).enumerate() {
            let is_staged = staged.next_if(|staged| staged.0 == output).is_some();
            *value.state.lock() = State::Ready {
                buffer,
                staged: readback.as_ref().filter(|_| is_staged).map(|readback| (readback.clone(), word)),
            };
            word += if is_staged { value.len } else { 0 };
        }
        self.profile.iter_mut().zip(flush).for_each(|(profile, flush)| profile.push(flush));
        Ok(results.early)
    }

    /// Lets go of everything, which must happen under the lock: values that were not held are spent.
    fn clear(&mut self) {
        self.entries.clear();
        self.pending.clear();
        self.graph.clear();
        self.arguments.constants.clear();
        self.arguments.offsets.clear();
        self.inputs.clear();
        self.outputs.clear();
        (self.explored, self.overwrites) = (0, false);
    }
}

/// The primitives that would compute some tensors, for tests and benchmarks of the planner.
#[doc(hidden)]
pub struct Trace {
    /// The primitives.
    pub graph: Graph,
    /// Their constants and offsets.
    pub arguments: Arguments,
    /// The words of each input.
    pub inputs: Vec<Vec<u32>>,
    /// The node and layout of each tensor.
    pub results: Vec<(usize, Layout)>,
}

impl Trace {
    pub(crate) fn new(device: &Device, arrays: &[Array]) -> Result<Self> {
        ensure!(arrays.iter().all(|array| array.device() == device), Device, "the tensors are on several devices");
        let mut capture = device.0.capture.lock();
        arrays.iter().for_each(|array| _ = capture.add(&array.value));
        capture.explore();
        capture.pending.sort_unstable();
        capture.build();
        let results = arrays.iter().map(|array| (capture.node(&array.value), Layout::clone(&array.layout))).collect();
        let (graph, arguments) = (capture.graph.clone(), capture.arguments.clone());
        let sizes = graph
            .nodes()
            .iter()
            .filter(|node| node.op == Op::Input)
            .map(|node| device.gpu().bytes(node.dtype, node.len as usize).next_multiple_of(4));
        let download = |(buffer, bytes)| {
            let mut words = Vec::new();
            device.gpu().download(buffer, 0..bytes, |piece| words.extend_from_slice(piece)).map(|()| words)
        };
        let inputs: Result<_, _> = capture.inputs.iter().zip(sizes).map(download).collect();
        capture.clear();
        Ok(Self { inputs: inputs?, graph, arguments, results })
    }
}
