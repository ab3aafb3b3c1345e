//! Rewrites a graph's primitives into tasks that one dispatch can do.
//!
//! Afterwards a task that overwrites its base is that base's last reader, and no sum is too long for one workgroup.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use tenure_graph::{AxisSet, DType, Graph, Layout, Offset, Op, Operand, Pointwise, Product, Reduction};

use crate::Target;
use crate::domain::{Domain, Role};
use crate::geometry::{self, Lines, Tile};

type Operands = SmallVec<[Operand; 3]>;

/// A node of the lowered graph.
pub(crate) struct Task {
    /// The node of the graph that it is, or is part of.
    pub node: usize,
    pub op: Op,
    pub dtype: DType,
    pub len: usize,
    pub held: bool,
    pub operands: Operands,
    pub domain: Domain,
    /// Which input or constant of the graph this is.
    pub ordinal: usize,
    /// Above 1, the result is that many partial sums, one after another.
    pub parts: usize,
    /// Elements of an [`Op::Empty`] that are yet to be written. Until there are none, its writes are disjoint.
    pub unfilled: usize,
    /// The task that takes over this one's buffer.
    pub overwritten_by: Option<usize>,
}

impl Task {
    pub fn bytes(&self, target: &Target) -> u64 {
        target.bytes(self.dtype, self.len)
    }

    pub fn is_computed(&self) -> bool {
        self.op != Op::Input && !self.op.is_virtual()
    }

    pub fn is_output(&self) -> bool {
        self.held && self.is_computed()
    }

    /// The task whose buffer this one takes over.
    pub fn base(&self) -> Option<usize> {
        self.op.overwrites().then(|| self.operands[0].node)
    }
}

pub(crate) fn lower(graph: &Graph, target: &Target) -> Vec<Task> {
    let nodes = graph.nodes();
    let operands: Vec<Operands> = nodes.iter().map(|node| graph.operands(node).collect()).collect();
    let mut last_reader = vec![0; nodes.len()];
    let mut is_base = vec![false; nodes.len()];
    for (index, operands) in operands.iter().enumerate() {
        operands.iter().for_each(|operand| last_reader[operand.node] = index);
        operands.iter().take(nodes[index].op.overwrites().into()).for_each(|base| is_base[base.node] = true);
    }

    let mut lowering = Lowering { tasks: Vec::with_capacity(nodes.len() + 8), target, node: 0 };
    let mut task_of = Vec::with_capacity(nodes.len());
    let (mut inputs, mut constants) = (0.., 0..);
    // A weight that a loop uses at every turn is converted once.
    let mut narrowed = FxHashMap::default();
    for (index, (node, mut operands)) in nodes.iter().zip(operands).enumerate() {
        lowering.node = index;
        let base_is_read_later = operands.first().is_some_and(|base| last_reader[base.node] > index);
        operands.iter_mut().for_each(|operand| operand.node = task_of[operand.node]);
        let task = match node.op {
            Op::Reduce { fold, axes } => lowering.reduce(fold, axes, node.dtype, operands.remove(0)),
            Op::Matmul(product) => lowering.matmul(product, node.dtype, operands),
            Op::Map(Pointwise::Copy)
                if node.dtype == DType::F16
                    && !node.held
                    && !is_base[index]
                    && lowering.tasks[operands[0].node].op == Op::Input =>
            {
                let convert = || lowering.push(node.op, node.dtype, node.len as usize, operands.clone());
                *narrowed.entry(operands[0].clone()).or_insert_with(convert)
            }
            op if op.overwrites() => lowering.overwrite(op, operands, base_is_read_later),
            op => {
                let tables = if op.is_opaque() { operands.len() } else { matches!(op, Op::Gather { .. }).into() };
                operands[..tables].iter_mut().for_each(|table| lowering.give_buffer(table));
                lowering.push(op, node.dtype, node.len as usize, operands)
            }
        };
        let lowered = &mut lowering.tasks[task];
        lowered.held = node.held;
        match node.op {
            Op::Input => lowered.ordinal = inputs.next().unwrap_or_default(),
            Op::Constant => lowered.ordinal = constants.next().unwrap_or_default(),
            Op::Empty => lowered.unfilled = lowered.len,
            _ => {}
        }
        task_of.push(task);
    }
    lowering.tasks
}

struct Lowering<'a> {
    tasks: Vec<Task>,
    target: &'a Target,
    /// The node that is being lowered.
    node: usize,
}

fn dense(node: usize, shape: &[usize]) -> Operand {
    Operand { node, layout: Layout::contiguous(shape), offset: Offset::Zero }
}

impl Lowering<'_> {
    fn push(&mut self, op: Op, dtype: DType, len: usize, operands: Operands) -> usize {
        let domain = operands.first().map(|first| Domain::of(op, &first.layout.shape)).unwrap_or_default();
        let (node, held, ordinal, parts, unfilled, overwritten_by) = (self.node, false, 0, 1, 0, None);
        self.tasks.push(Task {
            node,
            op,
            dtype,
            len,
            held,
            operands,
            domain,
            ordinal,
            parts,
            unfilled,
            overwritten_by,
        });
        self.tasks.len() - 1
    }

    /// Applies `op` to `operands`, and gives the result as an operand over the same domain.
    fn map(&mut self, op: Pointwise, dtype: DType, operands: Operands) -> Operand {
        let shape = operands[0].layout.shape.clone();
        dense(self.push(Op::Map(op), dtype, shape.iter().product(), operands), &shape)
    }

    /// Points `operand` at a copy of its whole node.
    fn copy_node(&mut self, operand: &mut Operand) {
        let whole = dense(operand.node, &[self.tasks[operand.node].len]);
        operand.node = self.map(Pointwise::Copy, self.tasks[operand.node].dtype, smallvec![whole]).node;
    }

    fn give_buffer(&mut self, operand: &mut Operand) {
        if self.tasks[operand.node].op.is_virtual() {
            self.copy_node(operand);
        }
    }

    fn overwrite(&mut self, op: Op, mut operands: Operands, base_is_read_later: bool) -> usize {
        let base = &self.tasks[operands[0].node];
        let is_custom = matches!(op, Op::Custom { .. });
        if base.held || base.op.is_virtual() || base_is_read_later || is_custom {
            self.copy_node(&mut operands[0]);
        }
        let base = operands[0].node;
        for operand in &mut operands[1..] {
            if is_custom {
                self.give_buffer(operand);
            } else if operand.node == base {
                *operand = self.map(Pointwise::Copy, self.tasks[base].dtype, smallvec![operand.clone()]);
            }
        }
        let written = operands[0].layout.numel();
        let task = self.push(op, self.tasks[base].dtype, self.tasks[base].len, operands);
        self.tasks[task].unfilled = self.tasks[base].unfilled.saturating_sub(written);
        self.tasks[base].overwritten_by = Some(task);
        task
    }

    fn reduce(&mut self, fold: Reduction, axes: AxisSet, dtype: DType, source: Operand) -> usize {
        let op = Op::Reduce { fold, axes };
        let domain = Domain::of(op, &source.layout.shape);
        if domain.extent(Role::Along) == 1 {
            return self.map(Pointwise::Copy, dtype, smallvec![source]).node;
        }
        let parts = Lines::choose(self.target.class, &domain).split.parts;
        let task = self.push(op, dtype, domain.extent(Role::Outer), smallvec![source]);
        self.fold_parts(task, parts, fold)
    }

    fn fold_parts(&mut self, task: usize, parts: usize, fold: Reduction) -> usize {
        if parts == 1 {
            return task;
        }
        let (len, dtype, partial) = (self.tasks[task].len, self.tasks[task].dtype, &mut self.tasks[task]);
        (partial.parts, partial.len, partial.dtype) = (parts, parts * len, dtype.for_sums());
        self.reduce(fold, AxisSet::default().with(0), dtype, dense(task, &[parts, len]))
    }

    /// The two factors of a product, with any coordinates folded into the one that they pad.
    fn factors(&mut self, product: Product, mut operands: Operands) -> Operands {
        if operands.len() > 2 {
            let padded = usize::from(product.padded);
            self.give_buffer(&mut operands[padded]);
            let table = operands[padded].clone();
            let (shape, dtype) = (table.layout.shape.clone(), self.tasks[table.node].dtype);
            let reads = [table].into_iter().chain(operands.drain(2..)).collect();
            operands[padded] = dense(self.push(Op::Padded, dtype, shape.iter().product(), reads), &shape);
        }
        operands
    }

    fn matmul(&mut self, product: Product, dtype: DType, mut operands: Operands) -> usize {
        let domain = Domain::of(Op::Matmul(product), &operands[0].layout.shape);
        let (rows, columns) = (domain.extent(Role::Row), domain.extent(Role::Column));
        let thin = rows.min(columns) <= geometry::thin_extent(self.target.class) || domain.extent(Role::Along) == 1;
        if dtype.is_float() && !(thin && self.target.fusion) {
            let factors = self.factors(product, operands);
            let task = self.push(Op::Matmul(product), dtype, domain.folded().numel(), factors);
            let parts = Tile::of(self.target, &self.tasks, &self.tasks[task]).1.parts;
            return self.fold_parts(task, parts, Reduction::Sum);
        }
        // The sum goes where it makes the larger operand be read in the order of its memory.
        let larger = &operands[usize::from(rows <= columns)].layout;
        let rank = larger.rank();
        let kept = (0..rank).filter(|&dim| !product.along.contains(dim)).count();
        let first = larger.fastest_dim().unwrap_or(kept).min(kept);
        let order: Vec<_> = (0..first).chain(kept..rank).chain(first..kept).collect();
        operands.iter_mut().for_each(|operand| operand.layout = operand.layout.permute(&order));
        let factors = self.factors(product, operands);
        if domain.extent(Role::Along) == 1 {
            return self.map(Pointwise::Mul, dtype, factors).node;
        }
        let products = self.map(Pointwise::Mul, dtype.for_sums(), factors);
        self.reduce(Reduction::Sum, (first..first + rank - kept).collect(), dtype, products)
    }
}
