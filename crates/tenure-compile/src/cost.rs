//! What a dispatch asks of a device at the least, from which its time can be estimated without running it.

use tenure_graph::Op;

use crate::geometry::Tile;
use crate::group::{Group, Program};

/// The work of one dispatch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// Bytes read and written, with each element counted once.
    pub bytes: u64,
    /// The multiplications and additions of its products.
    pub flops: u64,
    /// Whether cooperative matrices do them.
    pub cooperative: bool,
}

impl Cost {
    /// That of each of the `dispatches` that run `groups`.
    pub(crate) fn of(program: &Program, groups: &[Group], dispatches: usize) -> Self {
        let anchor = &program.tasks[groups[0].anchor];
        let (flops, repeated) = match anchor.op {
            Op::Matmul(_) => (2 * anchor.domain.numel(), 0),
            Op::Recurrent { cell, backward, width, .. } => {
                let weights = program.bytes(anchor.operands[1].node);
                (2 * anchor.len / cell.slots(backward) * cell.gates() * width as usize, weights)
            }
            _ => (0, 0),
        };
        Self {
            bytes: groups.iter().map(|group| bytes(program, group)).sum::<u64>() / dispatches as u64 + repeated,
            flops: (flops / dispatches) as u64,
            cooperative: anchor.op.is_product()
                && Tile::of(program.target, program.tasks, anchor).0.fragments.is_some(),
        }
    }
}

fn bytes(program: &Program, group: &Group) -> u64 {
    let part = |task: usize, elements: usize| {
        let task = &program.tasks[task];
        program.target.bytes(task.dtype, elements.min(task.len))
    };
    let is_opaque = program.tasks[group.anchor].op.is_opaque();
    let read = |&buffer: &usize| {
        let reads = group.members.iter().flat_map(|member| program.formula(member.task).reads());
        let touched = reads.filter(|(read, _)| read.node == buffer).map(|(read, is_table)| match is_table {
            _ if is_opaque => usize::MAX,
            true => read.layout.numel(),
            false => read.layout.unbroadcast().numel(),
        });
        part(buffer, touched.max().unwrap_or(0))
    };
    let written = group.stored().map(|member| match &program.tasks[member.task] {
        task if matches!(task.op, Op::Write | Op::Scatter { .. }) => part(member.task, task.domain.numel()),
        task => part(member.task, task.len),
    });
    group.reads.iter().map(read).chain(written).sum()
}
