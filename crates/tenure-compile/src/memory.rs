//! Gives every stored result a buffer: that of an operand which dies in its kernel, one whose contents are dead, or a
//! new one.
//!
//! A dead input is only ever replaced in place. Handing its buffer to unrelated results would shuffle buffers from step
//! to step, and no bind group would be used twice.

use rustc_hash::FxHashMap;
use tenure_graph::Op;

use crate::group::{Group, Level, Member, Program};
use crate::pack::Pack;
use crate::{PlanError, Slot};

pub(crate) struct Memory {
    pub slots: Vec<Slot>,
    slot_of: Vec<Option<usize>>,
    /// Slots whose contents are dead, by capacity.
    idle: FxHashMap<u64, Vec<usize>>,
}

impl Memory {
    pub fn slot(&self, task: usize) -> usize {
        self.slot_of[task].expect("every stored task has a slot")
    }

    fn add(&mut self, slot: Slot) -> usize {
        self.slots.push(slot);
        self.slots.len() - 1
    }

    fn allocate(&mut self, program: &Program, task: usize) -> Result<usize, PlanError> {
        let capacity = program.target.capacity(program.tasks[task].bytes())?;
        let reused = self.idle.get_mut(&capacity).and_then(Vec::pop);
        Ok(reused.unwrap_or_else(|| self.add(Slot::Scratch(capacity))))
    }
}

pub(crate) fn assign(program: &Program, packs: &[Pack]) -> Result<Memory, PlanError> {
    let tasks = program.tasks;
    let mut memory = Memory { slots: Vec::new(), slot_of: vec![None; tasks.len()], idle: FxHashMap::default() };
    for (index, task) in tasks.iter().enumerate() {
        memory.slot_of[index] = match task.op {
            Op::Input => Some(memory.add(Slot::Input(task.ordinal))),
            Op::Empty if task.held => Some(memory.allocate(program, index)?),
            _ => None,
        };
    }
    // The dispatch after which each task's buffer is free, until something takes it over.
    let mut dies_in = vec![None; tasks.len()];
    for (index, pack) in packs.iter().enumerate() {
        reads(pack).filter(|&read| !tasks[read].held).for_each(|read| dies_in[read] = Some(index));
    }

    for (index, pack) in packs.iter().enumerate() {
        for (group, member) in pack.iter().flat_map(|group| group.stored().map(move |member| (group, member))) {
            let own_reads = program.formula(member.task).buffers.iter().chain(&group.reads);
            let mut dying = own_reads.copied().filter(|&read| dies_in[read] == Some(index));
            let donor = tasks[member.task]
                .base()
                .or_else(|| dying.find(|&read| can_replace(program, pack, group, member, read)));
            let slot = match donor.and_then(|donor| memory.slot_of[donor]) {
                Some(slot) => slot,
                None => memory.allocate(program, member.task)?,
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
            {
                memory.idle.entry(capacity).or_default().push(slot);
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
    let has_one_owner = level == Level::Full || program.tasks[group.anchor].op == Op::Matmul;
    let read_in_step = |reader: &Member| {
        let mut reads = program.formula(reader.task).reads().filter(|(read, _)| read.node == donor);
        reads.all(|(read, is_table)| !is_table && reader.level == level && group.in_step(program, read, level, member))
    };
    (result.len, result.dtype) == (old.len, old.dtype)
        && has_one_owner
        && reads(pack).filter(|&read| read == donor).count() == 1
        && group.members.iter().all(read_in_step)
}
