//! Writes a section's terms as WGSL statements, one scalar for each lane.
//!
//! A term is written when it is first asked for. If it does not depend on the index of the loop being written, it goes
//! before that loop and stays known; otherwise it goes in the body and is forgotten with it.

use std::fmt::Write;

use tenure_graph::{DType, Pointwise, Reduction};

use crate::domain::Role;
use crate::kernel::{Family, Kernel, Roles, Section, Step, Store, Stride, Term, WordId};

pub(crate) fn word(id: WordId) -> String {
    format!("p.w{id}")
}

/// The WGSL type that holds `dtype`.
pub(crate) fn scalar(dtype: DType) -> &'static str {
    if dtype.is_float() { "f32" } else { "i32" }
}

/// The function in `shaders/math` for `op` on operands of `dtype`.
pub(crate) fn function(op: Pointwise, dtype: DType) -> String {
    format!("{op:?}_{}", scalar(dtype)).to_lowercase()
}

fn scaled(index: String, stride: Stride) -> Option<String> {
    match stride {
        Stride::Zero => None,
        Stride::One => Some(index),
        Stride::Word(id) => Some(format!("{index} * {}", word(id))),
    }
}

/// How far the digits of one loop index move an address.
fn distance(steps: &[Step]) -> String {
    let (mut rest, mut parts) = (steps[0].role.name().to_owned(), Vec::new());
    for step in steps {
        let size = step.size.map(word);
        parts.extend(scaled(size.as_ref().map_or(rest.clone(), |size| format!("{rest} % {size}")), step.stride));
        rest.extend(size.map(|size| format!(" / {size}")));
    }
    parts.join(" + ")
}

pub(crate) struct Statements<'a> {
    kernel: &'a Kernel,
    section: &'a Section,
    roles: Vec<Roles>,
    looping: Role,
    written: Vec<bool>,
    /// The addresses and roles whose distances have a name.
    known_parts: Vec<(usize, Role)>,
    /// Statements for before the loop.
    pub before: String,
    /// Statements for its body.
    pub body: String,
}

impl<'a> Statements<'a> {
    pub fn new(kernel: &'a Kernel, section: &'a Section, looping: Role) -> Self {
        let written = section.terms.iter().map(|term| matches!(term, Term::Fold { .. })).collect();
        Self {
            kernel,
            section,
            roles: section.roles(),
            looping,
            written,
            known_parts: Vec::new(),
            before: String::new(),
            body: String::new(),
        }
    }

    pub fn lanes(&self) -> usize {
        if self.section.lanes.is_some() { 4 } else { 1 }
    }

    pub fn dtype(&self, term: usize) -> DType {
        self.section.dtype(&self.kernel.arrays, term)
    }

    fn lanes_of(&self, roles: Roles) -> usize {
        if self.section.lanes.is_some_and(|role| roles.contains(role)) { 4 } else { 1 }
    }

    /// Ends a loop and gives its body.
    pub fn end_loop(&mut self) -> String {
        for (written, roles) in self.written.iter_mut().zip(&self.roles) {
            *written &= !roles.contains(self.looping);
        }
        self.known_parts.retain(|&(_, role)| role != self.looping);
        std::mem::take(&mut self.body)
    }

    /// Everything written so far, for a place with no loop.
    pub fn all(&mut self) -> String {
        std::mem::take(&mut self.before) + &self.end_loop()
    }

    /// The name of one lane of a term.
    pub fn value(&mut self, term: usize, lane: usize) -> String {
        if !std::mem::replace(&mut self.written[term], true) {
            self.define(term);
        }
        format!("t{term}_{}", lane % self.lanes_of(self.roles[term]))
    }

    /// All the lanes of a term as one expression.
    pub fn vector(&mut self, term: usize) -> String {
        let lanes: Vec<_> = (0..self.lanes()).map(|lane| self.value(term, lane)).collect();
        if lanes.len() == 1 { lanes.concat() } else { format!("vec4({})", lanes.join(", ")) }
    }

    /// The position of one lane. What does not change within the loop is worked out before it.
    pub fn address(&mut self, id: usize, lane: usize) -> String {
        let address = &self.section.addresses[id];
        let mut parts: Vec<_> = address.offset.map(word).into_iter().collect();
        for steps in address.steps.chunk_by(|a, b| a.role == b.role) {
            let role = steps[0].role;
            let name = format!("at{id}_{}", role.name());
            if !self.known_parts.contains(&(id, role)) {
                self.known_parts.push((id, role));
                let code = if role == self.looping { &mut self.body } else { &mut self.before };
                let _ = writeln!(code, "let {name} = {};", distance(steps));
            }
            parts.push(name);
            if lane > 0 && self.section.lanes == Some(role) {
                parts.extend(scaled(format!("{lane}u"), steps[0].stride));
            }
        }
        if parts.is_empty() { "0u".into() } else { parts.join(" + ") }
    }

    /// Writes `stores`. All their values come first, since a store may replace what another's value is read from.
    pub fn store<'s>(&mut self, stores: impl IntoIterator<Item = &'s Store>) {
        let mut code = String::new();
        for &Store { array, address, value } in stores {
            if self.kernel.arrays[array].vector {
                let _ = writeln!(code, "write_a{array}(({}) / 4u, {});", self.address(address, 0), self.vector(value));
            } else {
                for lane in 0..self.lanes_of(self.section.addresses[address].roles()) {
                    let _ =
                        writeln!(code, "write_a{array}({}, {});", self.address(address, lane), self.value(value, lane));
                }
            }
        }
        self.body += &code;
    }

    fn define(&mut self, term: usize) {
        let mut code = String::new();
        let whole = match self.section.terms[term] {
            Term::Load { array, .. } | Term::Gather { array, .. } | Term::Padded { array, .. }
                if self.kernel.arrays[array].vector =>
            {
                let _ = writeln!(code, "let t{term} = {};", self.load(term, array, 0));
                true
            }
            _ => false,
        };
        for lane in 0..self.lanes_of(self.roles[term]) {
            let expression = if whole { format!("t{term}[{lane}]") } else { self.expression(term, lane) };
            let _ = writeln!(code, "let t{term}_{lane} = {};", self.shielded(term, expression));
        }
        *if self.roles[term].contains(self.looping) { &mut self.body } else { &mut self.before } += &code;
    }

    /// The expression of a term, hidden from the driver's optimiser where that is known to do harm.
    fn shielded(&self, term: usize, expression: String) -> String {
        let (terms, size) = (&self.section.terms, word(self.section.sizes[0].1));
        let Term::Apply { dtype, .. } = terms[term] else { return expression };
        let is_folded = |fold| terms.contains(&Term::Fold { fold, source: term });
        let shield = if self.roles[term].is_empty() && self.feeds_index(term) {
            "hide_origin"
        } else if dtype.is_float() && (is_folded(Reduction::Max) || is_folded(Reduction::Min)) {
            "force_rounding"
        } else {
            return expression;
        };
        format!("bitcast<{}>({shield}(bitcast<u32>({expression}), {size}))", scalar(dtype))
    }

    /// Whether the position of some load or store depends on `term`.
    fn feeds_index(&self, term: usize) -> bool {
        let mut depends = vec![false; self.section.terms.len()];
        for (id, other) in self.section.terms.iter().enumerate() {
            depends[id] = id == term || other.arguments().iter().any(|&argument| depends[argument]);
        }
        let gathers = |other: &Term| matches!(*other, Term::Gather { index, .. } if depends[index]);
        let scatters = matches!(self.kernel.family, Family::Scatter { .. }) && depends[self.section.results[0]];
        scatters || self.section.terms.iter().any(gathers)
    }

    fn position(&mut self, term: usize, lane: usize) -> String {
        match self.section.terms[term] {
            Term::Gather { address, index, stride, bound, .. } => {
                let (start, index) = (self.address(address, lane), self.value(index, lane));
                format!("{start} + u32(clamp({index}, 0, i32({}) - 1)) * {}", word(bound), word(stride))
            }
            Term::Load { address, .. } | Term::Padded { address, .. } | Term::Position { address } => {
                self.address(address, lane)
            }
            _ => unreachable!("only loads have positions"),
        }
    }

    /// One lane of a term that loads, or all four if its array holds vectors.
    fn load(&mut self, term: usize, array: usize, lane: usize) -> String {
        let position = self.position(term, lane);
        let index = if self.kernel.arrays[array].vector { format!("({position}) / 4u") } else { position };
        let section = self.section;
        let Term::Padded { limits, .. } = &section.terms[term] else { return format!("read_a{array}({index})") };
        let below =
            |&(address, limit): &(usize, WordId)| format!("({} < {})", self.address(address, lane), word(limit));
        format!("read_a{array}_if({index}, {})", limits.iter().map(below).collect::<Vec<_>>().join(" & "))
    }

    fn expression(&mut self, term: usize, lane: usize) -> String {
        let section = self.section;
        match section.terms[term] {
            Term::Scalar { word: id, dtype } => format!("bitcast<{}>({})", scalar(dtype), word(id)),
            Term::Position { .. } => format!("i32({})", self.position(term, lane)),
            Term::Load { array, .. } | Term::Gather { array, .. } | Term::Padded { array, .. } => {
                self.load(term, array, lane)
            }
            Term::Total { .. } if self.lanes() > 1 => format!("total[{lane}]"),
            Term::Total { .. } => "total".into(),
            Term::Apply { op, dtype, ref arguments } => {
                let values: Vec<_> = arguments.iter().map(|&argument| self.value(argument, lane)).collect();
                let from = self.dtype(arguments[arguments.len() - 1]);
                match op {
                    Pointwise::Copy => format!("{}_to_{dtype}({})", scalar(from), values[0]),
                    Pointwise::Sub if from.is_float() && arguments[0] == arguments[1] => {
                        format!("minus_itself_f32({})", values[0])
                    }
                    _ => format!("{}({})", function(op, from), values.join(", ")),
                }
            }
            Term::Fold { .. } => unreachable!("the template defines folds"),
        }
    }
}
