//! A profile's plans as a graph in Graphviz's DOT language.

use std::fmt::{self, Write};
use std::sync::Arc;

use tenure_gpu::Slot;
use tenure_graph::Op;

use super::{Profile, Step, distinct};

/// The lines of a kernel's box, past which its ops are only counted.
const MAX_OPS: usize = 10;

/// Lines that are set flush left, as a DOT string.
fn label(lines: &[String]) -> String {
    let escaped = |line: &String| line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;") + "\\l";
    format!("\"{}\"", lines.iter().map(escaped).collect::<String>())
}

fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1024.0 / 1024.0),
    }
}

impl Step {
    /// What a kernel's box says: each of the user's ops, with the primitives that it came to.
    fn description(&self, dispatch: usize, repeats: usize) -> Vec<String> {
        let mut lines =
            vec![self.kernel(dispatch) + &if repeats > 1 { format!(", {repeats} times") } else { String::new() }];
        let sites = self.sites(dispatch);
        for site in sites.iter().take(MAX_OPS) {
            let own = self.primitives(dispatch).filter(|(_, other)| other == site).map(|(node, _)| match node.op {
                Op::Map(op) => format!("{op:?}"),
                Op::Reduce { fold, .. } => format!("{fold:?}"),
                op => format!("{op:?}").split(|letter: char| !letter.is_alphabetic()).take(1).collect(),
            });
            let file = site.location.file().rsplit(['/', '\\']).next().unwrap_or_default();
            lines.push(format!(
                "{file}:{} {}: {}",
                site.location.line(),
                site.op,
                distinct(own).join(" ").to_lowercase()
            ));
        }
        lines.extend((sites.len() > MAX_OPS).then(|| format!("and {} more", sites.len() - MAX_OPS)));
        lines
    }

    /// A buffer is drawn anew each time that it is written, so that the arrows show where data flows.
    fn draw(&self, number: usize, dot: &mut String) -> fmt::Result {
        writeln!(dot, "subgraph cluster_{number} {{\nlabel=\"plan {number}\"")?;
        let (mut drawn, mut position) = (vec![None; self.plan.slots.len()], 0);
        for repeats in self.plan.dispatches.chunk_by(|a, b| Arc::ptr_eq(&a.nodes, &b.nodes)) {
            let (kernel, dispatch) = (format!("k{number}_{position}"), &repeats[0]);
            let text = label(&self.description(position, repeats.len()));
            writeln!(dot, "{kernel} [shape=box, fillcolor=\"#dbe9f6\", label={text}]")?;
            let buffer = |dot: &mut String, name: String, slot: usize| {
                let bound = dispatch.bindings.iter().filter(|binding| binding.slot == slot);
                let kind = if matches!(self.plan.slots[slot], Slot::Input(_)) { "input" } else { "buffer" };
                let bytes = size(bound.map(|binding| binding.size).sum());
                writeln!(dot, "{name} [fillcolor=\"#f3f0e4\", label=\"{kind} {slot}\\n{bytes}\"]").map(|()| name)
            };
            for slot in distinct(dispatch.sources.iter().copied()) {
                let name = drawn[slot].take().map_or_else(|| buffer(dot, format!("b{number}_{slot}"), slot), Ok)?;
                writeln!(dot, "{} -> {kernel}", drawn[slot].insert(name))?;
            }
            for slot in distinct(dispatch.slots(true)) {
                let name = buffer(dot, format!("{kernel}_{slot}"), slot)?;
                writeln!(dot, "{kernel} -> {}", drawn[slot].insert(name))?;
            }
            position += repeats.len();
        }
        writeln!(dot, "}}")
    }
}

impl Profile {
    /// Each different plan that ran, as a graph of kernels, their fused ops and their buffers. Graphviz draws it:
    /// `dot -Tsvg plan.dot -o plan.svg`.
    pub fn plan_dot(&self) -> String {
        let mut dot = String::from("digraph {\nnode [style=filled, fontname=Helvetica, fontsize=10]\n");
        // Writing to a string cannot fail.
        let _ = self.steps.iter().enumerate().try_for_each(|(number, step)| step.draw(number, &mut dot));
        dot + "}\n"
    }
}
