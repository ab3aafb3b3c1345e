//! Joins formulas into kernels.
//!
//! A formula may read another of its kernel only at the index that the thread itself computed. Pointwise work thus
//! joins a map, becomes the epilogue of a product, or runs before, between or after the passes of a reduction.
//! Kernels run in the order of their creation, and joining only ever moves a formula earlier.

use smallvec::{SmallVec, smallvec};
use tenure_graph::{Offset, Op, Operand};

use crate::domain::{Domain, Walk};
use crate::inline::Formula;
use crate::lower::Task;
use crate::{PlanError, Target};

/// How far back a formula may move. Its result lives that much longer.
pub(crate) const LOOKBACK: usize = 12;
const MAX_COST: usize = 192;
/// GPU kernels repeat an epilogue for each of a thread's vectors.
const MAX_EPILOGUE_COST: usize = 48;
const MAX_PASSES: usize = 4;

/// The tasks and their formulas.
pub(crate) struct Program<'a> {
    pub tasks: &'a [Task],
    pub formulas: &'a [Option<Formula>],
    pub target: &'a Target,
}

impl Program<'_> {
    pub fn formula(&self, task: usize) -> &Formula {
        self.formulas[task].as_ref().expect("every member of a kernel has a formula")
    }

    pub fn bytes(&self, task: usize) -> u64 {
        self.tasks[task].bytes(self.target)
    }

    pub fn pages(&self, task: usize) -> usize {
        self.target.pages(self.bytes(task))
    }

    /// The buffers that must be filled before `task` runs.
    pub fn needs(&self, task: usize) -> impl Iterator<Item = usize> {
        let buffers = &self.formula(task).buffers;
        buffers.iter().copied().chain(self.tasks[task].base().filter(|base| !buffers.contains(base)))
    }

    /// The inputs that the result `task` could replace in their own buffers, as a weight's update does.
    pub fn replaceable_inputs(&self, task: usize) -> impl Iterator<Item = usize> {
        let result = &self.tasks[task];
        self.formula(task).buffers.iter().copied().filter(move |&read| {
            let read = &self.tasks[read];
            result.held && result.op.is_pointwise() && read.op == Op::Input && !read.held && read.len == result.len
        })
    }
}

/// Where in a kernel a formula runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    /// At every point of the domain.
    Full,
    /// Once for each finished sum.
    Folded,
}

#[derive(Clone, Copy)]
pub(crate) struct Member {
    pub task: usize,
    pub level: Level,
    /// The passes over a line that must be over before its result is known.
    stage: usize,
    /// Whether anything outside the kernel needs its result.
    pub stored: bool,
}

/// The formulas of one kernel.
#[derive(Clone)]
pub(crate) struct Group {
    /// The task that gives the kernel its family and its domain.
    pub anchor: usize,
    pub members: SmallVec<[Member; 4]>,
    /// The buffers that earlier kernels filled.
    pub reads: SmallVec<[usize; 8]>,
    pub cost: usize,
}

impl Group {
    pub fn member(&self, task: usize) -> Option<&Member> {
        self.members.iter().find(|member| member.task == task)
    }

    pub fn stored(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.stored)
    }

    pub fn domain(&self, program: &Program, level: Level) -> Domain {
        let full = &program.tasks[self.anchor].domain;
        if level == Level::Full { full.clone() } else { full.folded() }
    }

    /// The level at which a member's result exists.
    pub fn result_level(program: &Program, member: &Member) -> Level {
        if matches!(program.tasks[member.task].op, Op::Reduce { .. } | Op::Matmul(_)) {
            Level::Folded
        } else {
            member.level
        }
    }

    /// The walk over a member's result.
    pub fn result_walk(&self, program: &Program, member: &Member) -> Walk {
        self.domain(program, Self::result_level(program, member)).dense_walk()
    }

    /// Whether `read`, made at `level`, is the very element of `member`'s result that the thread computes.
    pub fn in_step(&self, program: &Program, read: &Operand, level: Level, member: &Member) -> bool {
        read.offset == Offset::Zero
            && program.tasks[member.task].parts == 1
            && self.domain(program, level).walk(&read.layout) == Some(self.result_walk(program, member))
    }

    pub fn bindings(&self, program: &Program) -> usize {
        let fresh = self.stored().map(|member| member.task).filter(|&task| !program.tasks[task].op.overwrites());
        self.reads.iter().copied().chain(fresh).map(|task| program.pages(task)).sum()
    }
}

pub(crate) fn group(program: &Program) -> Result<Vec<Group>, PlanError> {
    let count = program.tasks.len();
    let roots = (0..count).filter(|&task| program.formulas[task].is_some());
    let mut grouping = Grouping {
        program,
        groups: Vec::new(),
        made_in: vec![None; count],
        read_in: vec![None; count],
        outside: vec![0; count],
    };
    roots.clone().flat_map(|root| program.needs(root)).for_each(|read| grouping.outside[read] += 1);
    for root in roots {
        grouping.place(root)?;
    }
    Ok(grouping.groups)
}

struct Grouping<'a> {
    program: &'a Program<'a>,
    groups: Vec<Group>,
    made_in: Vec<Option<usize>>,
    /// The last kernel so far that reads each task.
    read_in: Vec<Option<usize>>,
    /// How many of each task's readers are not in its kernel, or not yet.
    outside: Vec<usize>,
}

impl Grouping<'_> {
    fn place(&mut self, root: usize) -> Result<(), PlanError> {
        let program = self.program;
        let index = match self.candidates(root).find_map(|index| Some((index, self.joined(index, root)?))) {
            Some((index, group)) => {
                self.groups[index] = group;
                index
            }
            None => self.open(root)?,
        };
        for read in program.needs(root) {
            self.outside[read] -= usize::from(self.made_in[read] == Some(index));
            self.read_in[read] = self.read_in[read].max(Some(index));
        }
        self.made_in[root] = Some(index);
        Ok(())
    }

    fn open(&mut self, root: usize) -> Result<usize, PlanError> {
        let (program, target) = (self.program, self.program.target);
        let stage = usize::from(matches!(program.tasks[root].op, Op::Reduce { .. }));
        let members = smallvec![Member { task: root, level: Level::Full, stage, stored: true }];
        let group =
            Group { anchor: root, members, reads: program.needs(root).collect(), cost: program.formula(root).cost };
        let needed = group.bindings(program);
        if needed > target.max_bindings {
            return Err(PlanError::Bindings { needed, limit: target.max_bindings, bytes: target.max_binding_bytes });
        }
        self.groups.push(group);
        Ok(self.groups.len() - 1)
    }

    /// The kernel that makes the last of `root`'s operands, then the last that reads a large operand of `root` too.
    /// The second stages of two long sums may also share a kernel.
    fn candidates(&self, root: usize) -> impl Iterator<Item = usize> + use<> {
        let program = self.program;
        let producer = program.needs(root).filter_map(|read| self.made_in[read]).max();
        let large = program.needs(root).filter(|&read| program.tasks[read].len >= program.tasks[root].domain.numel());
        let sibling = large.filter_map(|read| self.read_in[read]).max().filter(|&sibling| Some(sibling) > producer);
        let sibling = sibling.filter(|&sibling| !program.tasks[self.groups[sibling].anchor].op.is_product());
        // An update in place has to wait for the other readers of what it replaces.
        let readers = program.replaceable_inputs(root).filter_map(|input| self.read_in[input]).max();
        let earliest = self.groups.len().saturating_sub(LOOKBACK).max(readers.unwrap_or(0));
        let fusion = program.target.fusion;
        let is_reduction = |task: usize| matches!(program.tasks[task].op, Op::Reduce { .. });
        let finishes =
            |task: usize| is_reduction(task) && program.needs(task).any(|read| program.tasks[read].parts > 1);
        let last = self.groups.len().checked_sub(1).filter(|&last| Some(last) > producer);
        let twin = last.filter(|&last| finishes(root) && finishes(self.groups[last].anchor));
        producer.into_iter().chain(sibling).chain(twin).filter(move |&index| fusion && index >= earliest)
    }

    /// Kernel `index` with `root` in it, if it fits.
    fn joined(&self, index: usize, root: usize) -> Option<Group> {
        let program = self.program;
        let (task, formula) = (&program.tasks[root], program.formula(root));
        let (anchor, level) = self.seat(&self.groups[index], root)?;
        let mut group = Group { anchor, ..self.groups[index].clone() };
        let domain = group.domain(program, level);

        let (mut stage, mut earliest_computed) = (0, usize::MAX);
        for (read, is_table) in formula.reads() {
            match group.member(read.node) {
                None => drop(domain.walk(&read.layout)?),
                Some(member)
                    if !is_table
                        && program.tasks[member.task].op != Op::Write
                        && group.in_step(program, read, level, member) =>
                {
                    stage = stage.max(member.stage);
                    if Group::result_level(program, member) == Level::Full {
                        earliest_computed = earliest_computed.min(member.stage);
                    }
                }
                Some(_) => return None,
            }
        }
        // A later pass computes an element again, and a driver may then round it in another way.
        if stage >= MAX_PASSES || (earliest_computed < stage && formula.tests_equality()) {
            return None;
        }

        // The loaders and other threads must not see a base change under them.
        if let Some(base) = task.base() {
            domain.walk(&task.operands[0].layout.collapsed())?;
            if self.read_in[base].max(self.made_in[base]) >= Some(index) {
                return None;
            }
        }

        for read in program.needs(root) {
            match group.members.iter_mut().find(|member| member.task == read) {
                Some(member) => member.stored = program.tasks[read].held || self.outside[read] > 1,
                None if !group.reads.contains(&read) => group.reads.push(read),
                None => {}
            }
        }
        stage += usize::from(!task.op.is_pointwise());
        group.members.push(Member { task: root, level, stage, stored: true });
        group.cost += formula.cost;
        let max_cost = if program.tasks[anchor].op.is_product() { MAX_EPILOGUE_COST } else { MAX_COST };
        (group.cost <= max_cost && group.bindings(program) <= program.target.max_bindings).then_some(group)
    }

    /// The anchor that `group` would have with `root` in it, and the level of `root`, if their sizes agree.
    fn seat(&self, group: &Group, root: usize) -> Option<(usize, Level)> {
        let program = self.program;
        let (task, anchor) = (&program.tasks[root], &program.tasks[group.anchor]);
        let same_size = task.domain.numel() == anchor.domain.numel();
        let follows_sum =
            anchor.parts == 1 && task.len == anchor.len && program.replaceable_inputs(root).next().is_none();
        match (task.op, anchor.op) {
            (Op::Reduce { .. }, Op::Reduce { .. }) if task.domain == anchor.domain => Some((group.anchor, Level::Full)),
            (Op::Reduce { .. }, op) if op.is_pointwise() && same_size => {
                let mut reads = group.members.iter().flat_map(|member| program.formula(member.task).reads());
                reads.all(|(read, _)| task.domain.walk(&read.layout).is_some()).then_some((root, Level::Full))
            }
            (Op::Write, Op::Matmul(_)) if anchor.parts == 1 && task.domain.numel() == anchor.len => {
                Some((group.anchor, Level::Folded))
            }
            (op, _) if !op.is_pointwise() => None,
            (_, Op::Map(_) | Op::Gather { .. } | Op::Padded | Op::Reduce { .. }) if same_size => {
                Some((group.anchor, Level::Full))
            }
            (_, Op::Reduce { .. } | Op::Matmul(_)) if follows_sum => Some((group.anchor, Level::Folded)),
            _ => None,
        }
    }
}
