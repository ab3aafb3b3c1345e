//! Substitutes pointwise tasks into their readers, through any view that strides can express.
//!
//! Tasks are visited last to first. One that is held, or that some formula still reads, gets a formula of its own.

use smallvec::{SmallVec, smallvec};
use tenure_graph::{DType, Layout, Offset, Op, Operand, Pointwise};

use crate::Target;
use crate::lower::Task;

/// The most work in a formula, in units of one addition.
const MAX_COST: usize = 128;
const MAX_PIECES: usize = 64;
/// The largest expression that each reader computes for itself.
const MAX_RECOMPUTED: usize = 16;

/// One value in a formula. Arguments are indices of other pieces, and layouts are collapsed.
pub(crate) enum Piece {
    /// The elements of another task.
    Read(Operand),
    Apply {
        op: Pointwise,
        dtype: DType,
        arguments: SmallVec<[usize; 3]>,
    },
    Gather {
        table: Operand,
        index: usize,
        stride: u32,
        bound: u32,
    },
    /// The table, then its coordinates.
    Padded(SmallVec<[Operand; 3]>),
}

/// What a task computes at each point of its domain, before any sum or store.
#[derive(Default)]
pub(crate) struct Formula {
    pub pieces: Vec<Piece>,
    /// The value of a pointwise task; for any other, its operands after the base.
    pub roots: SmallVec<[usize; 2]>,
    pub cost: usize,
    /// The tasks whose buffers it reads, each once.
    pub buffers: SmallVec<[usize; 4]>,
    /// The graph's nodes that were substituted into it.
    pub nodes: SmallVec<[usize; 4]>,
}

impl Formula {
    /// Everything that is read, and whether at positions that depend on data.
    pub fn reads(&self) -> impl Iterator<Item = (&Operand, bool)> {
        self.pieces.iter().flat_map(|piece| {
            let operands = match piece {
                Piece::Read(operand) | Piece::Gather { table: operand, .. } => std::slice::from_ref(operand),
                Piece::Padded(operands) => operands,
                Piece::Apply { .. } => &[],
            };
            operands.iter().map(move |operand| (operand, !matches!(piece, Piece::Read(_))))
        })
    }

    pub fn tests_equality(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Apply { op: Pointwise::Eq | Pointwise::Ne, .. }))
    }
}

fn cost(op: Op) -> usize {
    use Pointwise::*;
    match op {
        Op::Map(RandomBits | Uniform | Normal | Sin | Cos | Atan2 | Pow | Remainder | FloorDivide) => 16,
        Op::Map(Exp | Expm1 | Log | Log1p | Log2 | Tanh | Sigmoid | Erf) => 6,
        Op::Map(Div | Sqrt | Rsqrt) | Op::Gather { .. } => 2,
        _ => 1,
    }
}

/// The formula of each task that needs one.
pub(crate) fn formulas(tasks: &[Task], target: &Target) -> Vec<Option<Formula>> {
    let mut inliner =
        Inliner { tasks, target, uses: vec![0; tasks.len()], recomputed: Vec::with_capacity(tasks.len()) };
    for task in tasks {
        for (position, operand) in task.operands.iter().enumerate() {
            inliner.uses[operand.node] += usize::from(!task.operands[..position].contains(operand));
        }
        inliner.recomputed.push(inliner.recomputed_size(task));
    }
    for (index, task) in tasks.iter().enumerate().rev() {
        if inliner.is_spared(task) {
            inliner.uses[task.operands[0].node] += inliner.uses[index].saturating_sub(1);
        }
    }

    let mut needed: Vec<_> = tasks.iter().map(|task| task.held).collect();
    let mut formulas: Vec<_> = tasks.iter().map(|_| None).collect();
    for (index, task) in tasks.iter().enumerate().rev() {
        if needed[index] && !task.operands.is_empty() {
            let formula = inliner.formula(index);
            formula.buffers.iter().copied().chain(task.base()).for_each(|read| needed[read] = true);
            formulas[index] = Some(formula);
        }
    }
    formulas
}

struct Inliner<'a> {
    tasks: &'a [Task],
    target: &'a Target,
    /// In how many different ways each task is read.
    uses: Vec<usize>,
    /// The size of each task's expression, if it is cheaper to compute again than to load.
    recomputed: Vec<Option<usize>>,
}

/// A formula under construction, with the read that each piece stands for.
#[derive(Default)]
struct Growing {
    formula: Formula,
    origins: Vec<Operand>,
}

impl Growing {
    fn read(&mut self, operand: Operand) -> usize {
        self.origins.iter().position(|origin| *origin == operand).unwrap_or_else(|| {
            self.origins.push(operand.clone());
            self.formula.pieces.push(Piece::Read(operand));
            self.origins.len() - 1
        })
    }

    /// Replaces the read at `piece` with the op that it read.
    fn expand(&mut self, piece: usize, task: &Task, mut operands: SmallVec<[Operand; 3]>) {
        self.formula.cost += cost(task.op);
        self.formula.nodes.push(task.node);
        self.formula.pieces[piece] = match task.op {
            Op::Map(op) => {
                let arguments = operands.into_iter().map(|operand| self.read(operand)).collect();
                Piece::Apply { op, dtype: task.dtype, arguments }
            }
            Op::Gather { stride, bound } => {
                Piece::Gather { index: self.read(operands.remove(1)), table: operands.remove(0), stride, bound }
            }
            Op::Padded => Piece::Padded(operands),
            op => unreachable!("{op:?} is not pointwise"),
        };
    }
}

impl Inliner<'_> {
    /// Scalars and masks made from indices are recomputed. Other floats are not: a driver may round one expression in
    /// two ways in two kernels, and an element must equal the maximum that was taken over it.
    fn recomputed_size(&self, task: &Task) -> Option<usize> {
        let Op::Map(op) = task.op else { return task.op.is_virtual().then_some(1) };
        let exact = !task.dtype.is_float() || matches!(op, Pointwise::Copy | Pointwise::Select);
        if task.len > 1 && !(exact && cost(task.op) == 1) {
            return None;
        }
        let size_of = |node: usize| self.recomputed[node].or((self.tasks[node].len == 1).then_some(1));
        let size = 1 + task.operands.iter().map(|operand| size_of(operand.node)).sum::<Option<usize>>()?;
        (size <= MAX_RECOMPUTED).then_some(size)
    }

    /// `operand` as a piece reads it, when its own task is read through `view`.
    fn compose(&self, view: &Layout, operand: &Operand) -> Option<Operand> {
        let node = operand.node;
        if self.tasks[node].op == Op::Constant {
            return Some(Operand { node, layout: Layout::from_dims([(view.numel(), 0)], 0), offset: Offset::Zero });
        }
        let in_step = view.covers(operand.layout.numel());
        let layout = if in_step { operand.layout.collapsed() } else { view.through(&operand.layout)? };
        Some(Operand { node, layout, offset: operand.offset })
    }

    fn formula(&self, root: usize) -> Formula {
        let task = &self.tasks[root];
        let whole = Layout::contiguous(&[task.domain.numel()]);
        let direct = task.operands.iter().skip(usize::from(task.op.overwrites()));
        let direct = direct.map(|operand| self.compose(&whole, operand).expect("a task walks its operands in step"));
        let mut growing = Growing::default();
        if task.op.is_pointwise() {
            growing.formula.roots =
                smallvec![growing.read(Operand { node: root, layout: whole.clone(), offset: Offset::Zero })];
            growing.expand(0, task, direct.collect());
        } else {
            growing.formula.roots = direct.map(|operand| growing.read(operand)).collect();
        }

        let mut piece = 0;
        while piece < growing.origins.len() {
            if let Some(operands) = self.substitution(root, &growing.formula, piece) {
                growing.expand(piece, &self.tasks[growing.origins[piece].node], operands);
            }
            piece += 1;
        }
        growing.formula.buffers = self.buffers(growing.formula.reads().map(|(read, _)| read));
        growing.formula
    }

    fn buffers<'o>(&self, reads: impl Iterator<Item = &'o Operand>) -> SmallVec<[usize; 4]> {
        let mut buffers = SmallVec::new();
        for read in reads {
            if !self.tasks[read.node].op.is_virtual() && !buffers.contains(&read.node) {
                buffers.push(read.node);
            }
        }
        buffers
    }

    /// The operands that take the place of `piece`, if it is a read that should be computed on the spot.
    fn substitution(&self, root: usize, formula: &Formula, piece: usize) -> Option<SmallVec<[Operand; 3]>> {
        let Piece::Read(read) = &formula.pieces[piece] else { return None };
        let (reader, producer) = (&self.tasks[root], &self.tasks[read.node]);
        let has_room = formula.cost + cost(producer.op) <= MAX_COST && formula.pieces.len() < MAX_PIECES;
        if !(producer.op.is_pointwise() && read.offset == Offset::Zero && has_room && self.pays(reader, read)) {
            return None;
        }
        let operands = producer.operands.iter().map(|operand| self.compose(&read.layout, operand));
        let operands: SmallVec<[Operand; 3]> = operands.collect::<Option<_>>()?;
        let is_gather = !matches!(producer.op, Op::Map(_));
        let usable =
            |operand: &Operand| reader.domain.walk(&operand.layout).is_some() && self.intact(root, operand, is_gather);

        let kept = formula.reads().map(|(other, _)| other).filter(|&other| !std::ptr::eq(other, read));
        let buffers = self.buffers(kept.chain(&operands));
        let bound = buffers.iter().copied().filter(|&buffer| Some(buffer) != reader.base()).chain([root]);
        // Padded windows will be read from their table, which is many times smaller.
        let stored = |buffer: usize| match &self.tasks[buffer] {
            task if task.op == Op::Padded && buffer != root => &self.tasks[task.operands[0].node],
            task => task,
        };
        let bindings: usize = bound.map(|buffer| self.target.pages(stored(buffer).bytes(self.target))).sum();
        (operands.iter().all(usable) && bindings <= self.target.max_bindings).then_some(operands)
    }

    /// Whether `task` only widens an `f16`, so that its readers do better to load that.
    fn is_spared(&self, task: &Task) -> bool {
        let dtypes = || (self.tasks[task.operands[0].node].dtype, task.dtype);
        task.op == Op::Map(Pointwise::Copy) && !task.held && dtypes() == (DType::F16, DType::F32)
    }

    fn pays(&self, reader: &Task, read: &Operand) -> bool {
        let producer = &self.tasks[read.node];
        let exclusive = !producer.held && self.uses[read.node] == 1;
        match reader.op {
            _ if producer.op == Op::Padded => true,
            op if op.is_opaque() || !self.target.fusion => false,
            _ if self.is_spared(producer) => true,
            // A loader runs once for every tile. It takes a cast or a scaling of an input, which nothing else could,
            // but not a rounding to `f16`, which is dear and halves what every tile reads.
            Op::Matmul(_) => {
                let mut loads =
                    producer.operands.iter().map(|operand| self.tasks[operand.node].op).filter(|op| !op.is_virtual());
                exclusive
                    && producer.dtype != DType::F16
                    && cost(producer.op) == 1
                    && loads.next().is_none_or(|op| op == Op::Input)
                    && loads.next().is_none()
            }
            _ => self.recomputed[read.node].is_some() || (exclusive && !read.layout.may_repeat()),
        }
    }

    /// Whether `operand` still has its values when `root` runs. A write may read just the element that it replaces.
    fn intact(&self, root: usize, operand: &Operand, is_gather: bool) -> bool {
        match self.tasks[operand.node].overwritten_by {
            Some(writer) if writer == root => {
                let (op, written) = (self.tasks[root].op, &self.tasks[root].operands[0]);
                op == Op::Write
                    && !is_gather
                    && operand.offset == written.offset
                    && operand.layout == written.layout.collapsed()
            }
            writer => writer.is_none_or(|writer| writer > root),
        }
    }
}
