//! The result of planning: which buffers a graph needs and which dispatches compute it.

use std::sync::Arc;

use tenure_graph::{Arguments, Graph, Op};

use crate::{Cost, Kernel, Target, build, group, inline, lower, memory, pack};

/// Why a graph cannot run on a device.
#[derive(Clone, Debug, thiserror::Error)]
pub enum PlanError {
    /// One result is larger than a buffer may be.
    #[error("a tensor of {bytes} bytes is larger than this device's largest buffer, {limit} bytes")]
    Buffer {
        /// The size of the result.
        bytes: u64,
        /// The device's limit.
        limit: u64,
    },
    /// The operands of one primitive are too many or too large to bind at once.
    #[error("one op needs {needed} bindings of up to {bytes} bytes, and this device has {limit}")]
    Bindings {
        /// Bindings that the op takes.
        needed: usize,
        /// Bindings that the device has.
        limit: usize,
        /// The size of a binding.
        bytes: u64,
    },
}

/// A buffer that a plan uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// The buffer of the graph's nth input.
    Input(usize),
    /// A buffer of this capacity, with any contents.
    Scratch(u64),
    /// Zeros, in which a guarded kernel that strays notes its dispatch's number plus one, the index and the length.
    Alarm,
}

impl Slot {
    /// The size of a [`Self::Alarm`].
    pub const ALARM_BYTES: u64 = 16;
}

/// A range of a slot's buffer.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    /// An index into [`Plan::slots`].
    pub slot: usize,
    /// The first byte.
    pub offset: u64,
    /// The number of bytes.
    pub size: u64,
    /// Whether the kernel writes to it.
    pub writable: bool,
}

/// One 32-bit parameter of a dispatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// A size or a stride.
    Fixed(u32),
    /// An index into [`Arguments::constants`].
    Constant(u32),
    /// An index into [`Arguments::offsets`].
    Offset(u32),
    /// The position of the dispatch in its plan.
    Dispatch,
}

impl Word {
    /// The parameter in one run.
    pub fn resolve(self, arguments: &Arguments, dispatch: usize) -> u32 {
        match self {
            Self::Fixed(word) => word,
            Self::Constant(slot) => arguments.constants[slot as usize],
            Self::Offset(slot) => arguments.offsets[slot as usize],
            Self::Dispatch => dispatch as u32,
        }
    }
}

/// The code that a dispatch runs.
#[derive(Clone, Debug)]
pub enum Shader {
    /// One of tenure's kernels.
    Generated(Kernel),
    /// A user's shader, by the number under which the device knows it.
    Custom(u32),
}

/// One launch of a shader.
#[derive(Clone, Debug)]
pub struct Dispatch {
    /// What runs.
    pub shader: Shader,
    /// The storage buffers, in binding order.
    pub bindings: Vec<Binding>,
    /// The parameters.
    pub words: Vec<Word>,
    /// The number of workgroups.
    pub grid: [u32; 3],
    /// What it moves and computes.
    pub cost: Cost,
    /// The graph's nodes that it computes, in order. Dispatches that share out one kernel's work share this list.
    pub nodes: Arc<[usize]>,
    /// The slots whose contents it reads, among them any that it replaces in place.
    pub sources: Arc<[usize]>,
}

impl Dispatch {
    pub(crate) fn new(shader: Shader, bindings: Vec<Binding>, words: Vec<Word>, grid: [u32; 3]) -> Self {
        Self { shader, bindings, words, grid, cost: Cost::default(), nodes: Arc::default(), sources: Arc::default() }
    }

    /// The slots that it writes, or else those that it only reads. One that has several pages comes once for each.
    pub fn slots(&self, written: bool) -> impl Iterator<Item = usize> {
        self.bindings.iter().filter(move |binding| binding.writable == written).map(|binding| binding.slot)
    }
}

impl Shader {
    /// The kind of kernel.
    pub fn family(&self) -> &'static str {
        if let Self::Generated(kernel) = self { kernel.family() } else { "custom" }
    }
}

/// How to run every graph of one structure.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The buffers. All are allocated before the first dispatch.
    pub slots: Vec<Slot>,
    /// The work, in order.
    pub dispatches: Vec<Dispatch>,
    /// The slot of each held node that is computed, in node order.
    pub outputs: Vec<usize>,
}

impl Plan {
    /// Plans `graph`, in which every node must be held or lead to one that is.
    pub fn new(graph: &Graph, target: &Target) -> Result<Self, PlanError> {
        let tasks = lower::lower(graph, target);
        let formulas = inline::formulas(&tasks, target);
        let program = group::Program { tasks: &tasks, formulas: &formulas, target };
        let packs = pack::pack(&program, group::group(&program)?);
        let memory = memory::assign(&program, &packs)?;
        let mut dispatches = Vec::with_capacity(packs.len());
        for pack in &packs {
            let built = build::dispatches(&program, &memory, pack);
            let cost = Cost::of(&program, pack, built.len());
            let members = pack.iter().flat_map(|group| &group.members).map(|member| member.task);
            let mut nodes: Vec<_> = members
                .flat_map(|task| program.formula(task).nodes.iter().copied().chain([tasks[task].node]))
                .collect();
            nodes.sort_unstable();
            nodes.dedup();
            let nodes = Arc::<[usize]>::from(nodes);
            let reads = pack.iter().flat_map(|group| &group.reads).filter(|&&read| tasks[read].op != Op::Empty);
            let sources: Arc<[usize]> = reads.map(|&read| memory.slot(read)).collect();
            dispatches.extend(built.into_iter().map(|dispatch| Dispatch {
                cost,
                nodes: nodes.clone(),
                sources: sources.clone(),
                ..dispatch
            }));
        }
        let outputs = (0..tasks.len()).filter(|&task| tasks[task].is_output()).map(|task| memory.slot(task)).collect();
        Ok(Self { slots: memory.slots, dispatches, outputs })
    }

    /// How many dispatches have been sent at the end of each submit, if none is to trip a watchdog.
    pub fn submit_ends(&self) -> Vec<usize> {
        let (mut ends, mut load) = (Vec::new(), 0.0);
        for (position, dispatch) in self.dispatches.iter().enumerate() {
            load += dispatch.cost.load();
            if load > 1.0 && position > 0 {
                ends.push(position);
                load = dispatch.cost.load();
            }
        }
        ends.push(self.dispatches.len());
        ends
    }

    /// For each dispatch, whether wgpu makes it wait for those before. It does unless each of its buffers is new to
    /// the pass, or was last read and is read again.
    pub fn barriers(&self) -> impl Iterator<Item = bool> {
        let mut was_written = vec![None; self.slots.len()];
        self.dispatches.iter().map(move |dispatch| {
            let changes =
                |binding: &Binding| was_written[binding.slot].is_some_and(|written| written || binding.writable);
            let waits = dispatch.bindings.iter().any(changes);
            dispatch.bindings.iter().for_each(|binding| was_written[binding.slot] = Some(binding.writable));
            waits
        })
    }
}
