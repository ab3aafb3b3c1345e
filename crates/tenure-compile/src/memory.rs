//! Gives every stored result a buffer: that of an operand which dies in its kernel, one whose contents are dead, or a
//! new one.
//!
//! A dead input is only ever replaced in place. Handing its buffer to unrelated results would shuffle buffers from step
//! to step, and no bind group would be used twice.

use std::collections::BTreeSet;

use tenure_graph::Op;

use crate::group::{Group, Level, Member, Program};
use crate::pack::Pack;
use crate::{PlanError, Slot};

/// How many times as large as a temporary its buffer may be. Larger buffers are left for larger temporaries.
const MAX_SLACK: u64 = 4;

/// A kernel that writes to a used buffer waits for all before it, so the first small results get unused ones.
const MAX_UNSHARED: usize = 256;
const SMALL_BYTES: u64 = 16 << 10;

pub(crate) struct Memory {
    pub slots: Vec<Slot>,
    slot_of: Vec<Option<usize>>,
    /// The capacities and numbers of the slots whose contents are dead.
    idle: BTreeSet<(u64, usize)>,
    /// How many more small results may have a buffer to themselves.
    unshared: usize,
}

impl Memory {
    /// The slot of a guarded plan's [`Slot::Alarm`].
    pub const ALARM: usize = 0;

    pub fn slot(&self, task: usize) -> usize {
        self.slot_of[task].expect("every stored task has a slot")
    }

    fn add(&mut self, slot: Slot) -> usize {
        self.slots.push(slot);
        self.slots.len() - 1
    }

    /// A result that outlives the plan gets a buffer of its own size. A temporary takes an idle one of about its size,
    /// and enlarges it if need be, so that a run of ever longer or shorter ones shares a few buffers.
    fn allocate(&mut self, program: &Program, task: usize, outlives: bool) -> Result<usize, PlanError> {
        let capacity = program.target.capacity(program.bytes(task))?;
        if capacity <= SMALL_BYTES && self.unshared > 0 {
            self.unshared -= 1;
            return Ok(self.add(Slot::Scratch(capacity)));
        }
        let slack = if outlives { 1 } else { MAX_SLACK };
        let larger = self.idle.range((capacity, 0)..=(capacity * slack, usize::MAX)).next();
        let smaller = || self.idle.range((capacity / MAX_SLACK, 0)..(capacity, 0)).next_back();
        let Some(&(found, slot)) = larger.or_else(smaller) else { return Ok(self.add(Slot::Scratch(capacity))) };
        self.idle.remove(&(found, slot));
        self.slots[slot] = Slot::Scratch(capacity.max(found));
        Ok(slot)
    }

    /// Whether `task` would keep no spare bytes alive in the buffer of `donor`.
    fn is_snug(&self, program: &Program, task: usize, donor: usize) -> bool {
        let needed = program.target.capacity(program.bytes(task));
        !matches!(self.slots[self.slot(donor)], Slot::Scratch(capacity) if needed.is_ok_and(|needed| needed < capacity))
    }
}

pub(crate) fn assign(program: &Program, packs: &[Pack]) -> Result<Memory, PlanError> {
    let tasks = program.tasks;
    let mut memory =
        Memory { slots: Vec::new(), slot_of: vec![None; tasks.len()], idle: BTreeSet::new(), unshared: MAX_UNSHARED };
    memory.slots.extend(program.target.guarded.then_some(Slot::Alarm));
    for (index, task) in tasks.iter().enumerate() {
        memory.slot_of[index] = match task.op {
            Op::Input => Some(memory.add(Slot::Input(task.ordinal))),
            Op::Empty if task.held => Some(memory.allocate(program, index, true)?),
            _ => None,
        };
    }
    // The dispatch after which each task's buffer is free, until something takes it over.
    let mut dies_in = vec![None; tasks.len()];
    for (index, pack) in packs.iter().enumerate() {
        reads(pack).filter(|&read| !tasks[read].held).for_each(|read| dies_in[read] = Some(index));
    }
    let mut outlives = vec![false; tasks.len()];
    for (index, task) in tasks.iter().enumerate().rev() {
        outlives[index] = task.held || task.overwritten_by.is_some_and(|writer| outlives[writer]);
    }

    for (index, pack) in packs.iter().enumerate() {
        for (group, member) in pack.iter().flat_map(|group| group.stored().map(move |member| (group, member))) {
            let own_reads = program.formula(member.task).buffers.iter().chain(&group.reads);
            let mut dying = own_reads.copied().filter(|&read| dies_in[read] == Some(index));
            let suits = |&read: &usize| {
                can_replace(program, pack, group, member, read)
                    && (!outlives[member.task] || memory.is_snug(program, member.task, read))
            };
            let donor = tasks[member.task].base().or_else(|| dying.find(suits));
            let slot = match donor.and_then(|donor| memory.slot_of[donor]) {
                Some(slot) => slot,
                None => memory.allocate(program, member.task, outlives[member.task])?,
            };
            memory.slot_of[member.task] = Some(slot);
            if let Some(donor) = donor {
                (dies_in[donor], memory.slot_of[donor]) = (None, Some(slot));
            }
        }
        for read in reads(pack) {
            let slot = memory.slot(read);
            if let (Some(_), Slot::Scratch(capacity)) =
                (dies_in[read].take_if(|dies| *dies == index), memory.slots[slot])
                && !program.target.guarded
            {
                memory.idle.insert((capacity, slot));
            }
        }
    }
    Ok(memory)
}

fn reads(pack: &Pack) -> impl Iterator<Item = usize> {
    pack.iter().flat_map(|group| group.reads.iter().copied())
}

/// Whether `member` may be stored over `donor`: each element of it is read only by the thread that replaces it.
fn can_replace(program: &Program, pack: &Pack, group: &Group, member: &Member, donor: usize) -> bool {
    let (result, old) = (&program.tasks[member.task], &program.tasks[donor]);
    let level = Group::result_level(program, member);
    // A whole team reads what belongs to a line, and one of its threads writes.
    let has_one_owner = level == Level::Full || program.tasks[group.anchor].op.is_product();
    let read_in_step = |reader: &Member| {
        let mut reads = program.formula(reader.task).reads().filter(|(read, _)| read.node == donor);
        reads.all(|(read, is_table)| !is_table && reader.level == level && group.in_step(program, read, level, member))
    };
    (result.len, result.dtype) == (old.len, old.dtype)
        && has_one_owner
        && !result.op.is_opaque()
        && old.overwritten_by.is_none()
        && reads(pack).filter(|&read| read == donor).count() == 1
        && group.members.iter().all(read_in_step)
}
