//! Turns each pack of kernels into dispatches, family by family.

use tenure_graph::{DType, Offset, Op};

use crate::cost::{MAX_FLOPS, MAX_FOLDED};
use crate::domain::{Digit, Role};
use crate::draft::Draft;
use crate::geometry::{self, Lines, MAX_GRID_AXIS, SCATTER_WINDOW, Split, Tile};
use crate::group::{Group, Member, Program};
use crate::kernel::{Family, Term, WordId};
use crate::memory::Memory;
use crate::pack::Pack;
use crate::{Dispatch, Word, opaque};

pub(crate) fn dispatches(program: &Program, memory: &Memory, pack: &Pack) -> Vec<Dispatch> {
    let (draft, group) = (Draft::new(program, memory), &pack[0]);
    vec![match program.tasks[group.anchor].op {
        Op::Reduce { .. } => return reduce(program, draft, group),
        Op::Matmul(_) => return matmul(program, draft, group),
        Op::Scan { .. } => scan(program, draft, group),
        Op::Scatter { add, stride, bound, .. } => return scatter(program, draft, group, add, (stride, bound)),
        op if op.is_opaque() => return opaque::dispatches(program, memory, group.anchor),
        _ => map(program, memory, pack, true),
    }]
}

/// Writes the terms of every member, and stores the results that are needed outside.
fn members(program: &Program, draft: &mut Draft, group: &Group) {
    for member in &group.members {
        let (task, formula) = (&program.tasks[member.task], program.formula(member.task));
        let term = match task.op {
            Op::Matmul(_) | Op::Scan { .. } => draft.term(Term::Total { dtype: task.dtype }),
            op => {
                let source = draft.evaluate(formula, formula.roots.len() - 1, &group.domain(program, member.level));
                if let Op::Reduce { fold, .. } = op { draft.term(Term::Fold { fold, source }) } else { source }
            }
        };
        // Readers in this kernel must see what those in others will.
        let term = if member.stored && task.dtype == DType::F16 { draft.rounded(term) } else { term };
        draft.define(member.task, term);
        if member.stored {
            store(program, draft, group, member, term);
        }
    }
}

fn store(program: &Program, draft: &mut Draft, group: &Group, member: &Member, term: usize) {
    let task = &program.tasks[member.task];
    if task.op.overwrites() {
        let written = &task.operands[0];
        let walk = group.domain(program, member.level).walk(&written.layout.collapsed());
        let walk = walk.expect("fusion checks that a write fits its kernel's domain");
        return draft.store(member.task, written.offset, walk, term);
    }
    let mut walk = group.result_walk(program, member);
    if task.parts > 1 {
        walk.push(Digit { role: Role::Part, size: task.parts as u32, stride: (task.len / task.parts) as u32 });
    }
    draft.store(member.task, Offset::Zero, walk, term);
}

/// Tells the template the lengths of its lines and how they are cut.
fn line_sizes(draft: &mut Draft, outer: usize, along: usize, split: Split) {
    draft.size("outer", outer);
    draft.size("along", along);
    draft.size("parts", split.parts);
    draft.size("part_length", split.part_length);
}

/// The pieces of a concatenation move as vectors only if all can, or each mix of lengths would need its own shader.
fn map(program: &Program, memory: &Memory, pack: &Pack, vector_writes: bool) -> Dispatch {
    let mut draft = Draft::new(program, memory);
    let (threads, turns) = (geometry::threads(program.target.class), geometry::turns(program.target.class));
    let mut total = 0;
    for group in pack {
        let anchor = &program.tasks[group.anchor];
        let outer = anchor.domain.numel();
        members(program, &mut draft, group);
        let overhangs = outer > 1 && anchor.op != Op::Write && draft.can_overhang();
        let allowed = vector_writes || anchor.op != Op::Write;
        let vector = overhangs || (allowed && draft.can_vectorize(Role::Outer, outer));
        if anchor.op == Op::Write && vector_writes && !vector {
            return map(program, memory, pack, false);
        }
        let groups = outer.div_ceil(threads * turns * if vector { 4 } else { 1 });
        draft.size("outer", outer);
        if pack.len() > 1 {
            draft.size("groups", groups);
        }
        draft.finish_section(vector.then_some(Role::Outer));
        total += groups;
    }
    draft.finish(Family::Map { turns }, threads, total)
}

fn reduce(program: &Program, mut draft: Draft, group: &Group) -> Vec<Dispatch> {
    let domain = &program.tasks[group.anchor].domain;
    let (threads, Lines { team, split }) =
        (geometry::threads(program.target.class), Lines::choose(program.target.class, domain));
    let (outer, fast) = (domain.extent(Role::Outer), domain.innermost());
    members(program, &mut draft, group);
    line_sizes(&mut draft, outer, domain.extent(Role::Along), split);
    let lanes = draft.can_vectorize(fast, domain.extent(fast)).then_some(fast);
    let stretches = Stretches::new(&mut draft, domain.numel() as u64, MAX_FOLDED);
    draft.finish_section(lanes);
    let lines_in_group = threads / team * if lanes == Some(Role::Outer) { 4 } else { 1 };
    let groups = outer.div_ceil(lines_in_group) * split.parts;
    stretches.cut(draft.finish(Family::Reduce { team, rows: fast == Role::Along }, threads, groups), groups)
}

fn matmul(program: &Program, mut draft: Draft, group: &Group) -> Vec<Dispatch> {
    let domain = &program.tasks[group.anchor].domain;
    let (tile, split) = Tile::of(program.target, program.tasks, &program.tasks[group.anchor]);
    let along_k = [(0, Role::Row), (1, Role::Column)].map(|(operand, free)| {
        let term = draft.evaluate(program.formula(group.anchor), operand, domain);
        draft.result(term);
        draft.size("extent", domain.extent(free));
        let fast = if draft.runs_along(Role::Along) { Role::Along } else { free };
        draft.finish_section(draft.can_vectorize(fast, domain.extent(fast)).then_some(fast));
        fast == Role::Along
    });
    members(program, &mut draft, group);
    let along = domain.extent(Role::Along);
    line_sizes(&mut draft, domain.extent(Role::Outer), along, split);
    let stretches = Stretches::new(&mut draft, 2 * domain.numel() as u64, MAX_FLOPS);
    draft.finish_section(draft.can_vectorize(Role::Column, domain.extent(Role::Column)).then_some(Role::Column));
    let family = Family::Matmul { tile, along_k, ragged: !along.is_multiple_of(tile.depth) };
    let groups = tile.count(domain) * split.parts;
    stretches.cut(draft.finish(family, tile.workgroup_size(), groups), groups)
}

/// How many dispatches a long kernel takes, and if several, the word that tells each its first workgroup.
struct Stretches(usize, Option<WordId>);

impl Stretches {
    fn new(draft: &mut Draft, work: u64, most: u64) -> Self {
        let count = work.div_ceil(most) as usize;
        Self(count, (count > 1).then(|| draft.size("first_group", 0)))
    }

    fn cut(self, whole: Dispatch, groups: usize) -> Vec<Dispatch> {
        let Self(count, Some(first_group)) = self else { return vec![whole] };
        // A folded grid's spare workgroups would do work of the next stretch.
        let length = groups.div_ceil(count).min(MAX_GRID_AXIS);
        let stretch = |first: usize| {
            let mut dispatch = Dispatch { grid: geometry::grid(length.min(groups - first)), ..whole.clone() };
            dispatch.words[first_group] = Word::Fixed(first as u32);
            dispatch
        };
        (0..groups).step_by(length).map(stretch).collect()
    }
}

fn scan(program: &Program, mut draft: Draft, group: &Group) -> Dispatch {
    let domain = &program.tasks[group.anchor].domain;
    let (outer, along) = (domain.extent(Role::Outer), domain.extent(Role::Along));
    let split = Split { parts: along.div_ceil(Op::SCAN_BLOCK), part_length: Op::SCAN_BLOCK };
    let source = draft.evaluate(program.formula(group.anchor), 0, domain);
    draft.result(source);
    members(program, &mut draft, group);
    line_sizes(&mut draft, outer, along, split);
    draft.finish_section(None);
    let threads = geometry::threads(program.target.class);
    draft.finish(Family::Scan, threads, (outer * split.parts).div_ceil(threads))
}

fn scatter(
    program: &Program,
    mut draft: Draft,
    group: &Group,
    add: bool,
    (stride, bound): (u32, u32),
) -> Vec<Dispatch> {
    let domain = &program.tasks[group.anchor].domain;
    let (outer, along) = (domain.extent(Role::Outer), domain.extent(Role::Along));
    let parts = geometry::scatter_parts(program.target.class, domain, bound as usize);
    let index = draft.evaluate(program.formula(group.anchor), 0, domain);
    draft.result(index);
    members(program, &mut draft, group);
    for (name, size) in [("outer", outer), ("parts", parts), ("stride", stride as usize), ("bound", bound as usize)] {
        draft.size(name, size);
    }
    let (first, end) = (draft.size("first", 0), draft.size("end", 0));
    draft.finish_section(None);
    let threads = geometry::threads(program.target.class);
    let dispatch = draft.finish(Family::Scatter { add }, threads, (outer * parts).div_ceil(threads));
    let window = |start: usize| {
        let mut dispatch = dispatch.clone();
        dispatch.words[first] = Word::Fixed(start as u32);
        dispatch.words[end] = Word::Fixed(along.min(start + SCATTER_WINDOW) as u32);
        dispatch
    };
    (0..along).step_by(SCATTER_WINDOW).map(window).collect()
}
