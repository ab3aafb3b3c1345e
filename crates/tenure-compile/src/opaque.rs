//! The dispatches of ops whose shaders address whole buffers themselves.

use tenure_graph::{Op, Recurrence};

use crate::draft::Draft;
use crate::geometry::{self, MERGE_CHUNK, StepTile};
use crate::group::Program;
use crate::kernel::Family;
use crate::memory::Memory;
use crate::{Binding, Dispatch, Shader, Word};

pub(crate) fn dispatches(program: &Program, memory: &Memory, task: usize) -> Vec<Dispatch> {
    let draft = Draft::new(program, memory);
    match program.tasks[task].op {
        Op::Sort { length, run, descending } => {
            vec![sort(program, draft, task, (length as usize, run as usize), descending)]
        }
        Op::Recurrent { cell, backward, batch, width } => {
            recurrent(program, draft, task, (cell, backward), (batch as usize, width as usize))
        }
        Op::Custom { shader, grid } => vec![custom(program, memory, task, shader, grid)],
        op => unreachable!("{op:?} is not opaque"),
    }
}

fn sort(program: &Program, mut draft: Draft, task: usize, (length, run): (usize, usize), descending: bool) -> Dispatch {
    let (count, merges) = (program.tasks[task].len / 2, run > 0);
    draft.expose(program.tasks[task].operands[0].node, false, false);
    draft.expose(task, false, true);
    let parts = if merges { length.div_ceil(MERGE_CHUNK) } else { length };
    for (name, size) in [("count", count), ("length", length), ("parts", parts), ("run", run)] {
        draft.size(name, size);
    }
    draft.size("descending", descending.into());
    draft.finish_section(None);
    let threads = geometry::threads(program.target.class);
    draft.finish(Family::Sort { merges }, threads, (count / length * parts).div_ceil(threads))
}

/// One dispatch for the initial states and one for each time step. How many sequences reach a step is data, so the
/// workgroups of those that have ended find nothing to do.
fn recurrent(
    program: &Program,
    mut draft: Draft,
    task: usize,
    (cell, backward): (Recurrence, bool),
    (batch, width): (usize, usize),
) -> Vec<Dispatch> {
    let (operands, tile) = (&program.tasks[task].operands, StepTile::choose(program.target.class));
    for (position, operand) in operands.iter().enumerate() {
        draft.expose(operand.node, position > 0, false);
    }
    draft.expose(task, true, true);
    draft.size("units", width / 4);
    draft.size("batch", batch);
    draft.size("plane", program.tasks[task].len / cell.slots(backward) / 4);
    let step = draft.size("step", 0);
    draft.finish_section(None);
    let groups = batch.div_ceil(tile.rows) * (width / 4).div_ceil(tile.columns);
    let dispatch = draft.finish(Family::Recurrent { cell, backward, tile }, tile.columns * tile.team, groups);
    let steps = program.tasks[operands[0].node].len - 2;
    let at = |turn: usize| {
        let mut dispatch = dispatch.clone();
        dispatch.words[step] = Word::Fixed(if backward { steps - 1 - turn } else { turn } as u32);
        dispatch
    };
    (0..steps).map(at).collect()
}

/// A user's shader gets its inputs and then its output, each bound exactly, so that `arrayLength` is the element count.
fn custom(program: &Program, memory: &Memory, output: usize, shader: u32, grid: [u16; 3]) -> Dispatch {
    let inputs = program.tasks[output].operands[1..].iter().map(|operand| operand.node);
    let bind =
        |task| Binding { slot: memory.slot(task), offset: 0, size: program.bytes(task), writable: task == output };
    let bindings = inputs.chain([output]).map(bind).collect();
    Dispatch::new(Shader::Custom(shader), bindings, Vec::new(), grid.map(u32::from))
}
