//! What a dispatch asks of a device at the least, from which its time can be estimated without running it.

use tenure_graph::Op;

use crate::domain::Role;
use crate::geometry::Tile;
use crate::group::{Group, Program};

/// The most work in one dispatch of a product or a reduction, and in one submit. Each is under a second on an integrated GPU of
/// 400 GFLOP/s and 20 GB/s, and a desktop resets a GPU that is busy for two.
pub(crate) const MAX_FLOPS: u64 = 1 << 38;
pub(crate) const MAX_FOLDED: u64 = 1 << 34;
const MAX_BYTES: u64 = 8 << 30;
const MAX_TURNS: u64 = 1 << 20;
/// The turns that launching a dispatch counts for.
const LAUNCH_TURNS: u64 = 128;

/// The work of one dispatch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// Bytes read and written, with each element counted once.
    pub bytes: u64,
    /// The multiplications and additions of its products.
    pub flops: u64,
    /// Whether cooperative matrices do them.
    pub cooperative: bool,
    /// The terms of its reductions. Those of a thin product far outnumber its bytes.
    pub folded: u64,
    /// Loads that one thread of a scatter makes one after another, which no width of a device shortens.
    pub turns: u64,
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
            folded: if matches!(anchor.op, Op::Reduce { .. }) {
                (anchor.domain.numel() / dispatches) as u64
            } else {
                0
            },
            turns: match anchor.op {
                Op::Scatter { .. } => (anchor.domain.extent(Role::Along) / dispatches) as u64,
                _ => 0,
            },
        }
    }

    /// The share of a submit that it takes.
    pub(crate) fn load(&self) -> f64 {
        let shares = [
            (self.flops, MAX_FLOPS),
            (self.folded, MAX_FOLDED),
            (self.bytes, MAX_BYTES),
            (self.turns + LAUNCH_TURNS, MAX_TURNS),
        ];
        shares.into_iter().map(|(work, most)| work as f64 / most as f64).fold(0.0, f64::max)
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
