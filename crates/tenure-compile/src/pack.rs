//! Lets small pointwise kernels that do not depend on each other share a dispatch, as the updates of an optimizer and
//! the pieces of a concatenation do.

use tenure_graph::Op;

use crate::geometry;
use crate::group::{Group, LOOKBACK, Program};

const MAX_SECTIONS: usize = 8;
const MAX_COST: usize = 512;

/// The kernels of one dispatch. Only maps come several at a time.
pub(crate) type Pack = Vec<Group>;

pub(crate) fn pack(program: &Program, groups: Vec<Group>) -> Vec<Pack> {
    let mut packs: Vec<Pack> = Vec::new();
    let mut made_in = vec![None; program.tasks.len()];
    let mut read_in = made_in.clone();
    let mut open = None;
    for group in groups {
        let anchor = &program.tasks[group.anchor];
        let packable = program.target.fusion
            && (anchor.op.is_pointwise() || anchor.op == Op::Write)
            && anchor.domain.numel() <= geometry::packable_elements(program.target.class);

        let fits = |&index: &usize| {
            let filling = anchor.base().filter(|&base| program.tasks[base].unfilled > 0);
            let made =
                |&read: &usize| made_in[read] < Some(index) || (made_in[read] == Some(index) && Some(read) == filling);
            let replaced = group.members.iter().flat_map(|member| program.replaceable_inputs(member.task));
            packable
                && packs.len() - index <= LOOKBACK
                && group.reads.iter().all(made)
                && replaced.chain(anchor.base()).all(|task| read_in[task] < Some(index))
                && has_room(program, &packs[index], &group)
        };
        let index = open.filter(fits).unwrap_or(packs.len());
        if index == packs.len() {
            packs.push(Pack::new());
        }
        if packable {
            open = Some(index);
        }
        group.reads.iter().for_each(|&read| read_in[read] = read_in[read].max(Some(index)));
        group.members.iter().for_each(|member| made_in[member.task] = Some(index));
        packs[index].push(group);
    }
    packs
}

fn has_room(program: &Program, pack: &Pack, group: &Group) -> bool {
    let all = || pack.iter().chain([group]);
    pack.len() < MAX_SECTIONS
        && all().map(|group| group.cost).sum::<usize>() <= MAX_COST
        && all().map(|group| group.bindings(program)).sum::<usize>() <= program.target.max_bindings
}
