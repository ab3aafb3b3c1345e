//! Writes formulas down as a kernel's terms, and moves their numbers into parameter words.

use smallvec::{SmallVec, smallvec};
use tenure_graph::{DType, Offset, Op, Operand, Pointwise};

use crate::domain::{Digit, Domain, Role, Walk};
use crate::group::Program;
use crate::inline::{Formula, Piece};
use crate::kernel::{Address, Array, Family, Kernel, Section, Step, Store, Stride, Term, WordId};
use crate::memory::Memory;
use crate::{Binding, Dispatch, Shader, Slot, Word, geometry};

fn intern<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items.iter().position(|known| *known == item).unwrap_or_else(|| {
        items.push(item);
        items.len() - 1
    })
}

/// An address with its numbers still in it.
#[derive(PartialEq)]
struct Place {
    offset: Offset,
    walk: Walk,
}

impl Place {
    fn least_digit(&self, role: Role) -> Option<&Digit> {
        self.walk.iter().find(|digit| digit.role == role)
    }

    fn step(&self, role: Role) -> u32 {
        self.least_digit(role).map_or(0, |digit| digit.stride)
    }

    /// Whether four steps along `role` are one aligned vector.
    fn is_vector(&self, role: Role) -> bool {
        let Some(least) = self.least_digit(role) else { return false };
        let mut others = self.walk.iter().filter(|&digit| !std::ptr::eq(digit, least));
        least.stride == 1 && !matches!(self.offset, Offset::Unaligned(_)) && others.all(|digit| digit.stride % 4 == 0)
    }
}

/// One dispatch under construction, and the section that is being written.
pub(crate) struct Draft<'a> {
    program: &'a Program<'a>,
    memory: &'a Memory,
    words: Vec<Word>,
    arrays: Vec<Array>,
    /// A task in the buffer of each array.
    owners: Vec<usize>,
    /// Operands that move alike share their words, so drivers see that they share their arithmetic.
    known_steps: Vec<(Walk, SmallVec<[Step; 3]>)>,
    sections: Vec<Section>,
    section: Section,
    places: Vec<Place>,
    /// The terms that hold the results of this section's tasks.
    computed: Vec<(usize, usize)>,
    /// Gathers whose table rows start on whole vectors.
    aligned_gathers: Vec<usize>,
}

impl<'a> Draft<'a> {
    pub fn new(program: &'a Program<'a>, memory: &'a Memory) -> Self {
        Self {
            program,
            memory,
            words: Vec::new(),
            arrays: Vec::new(),
            owners: Vec::new(),
            known_steps: Vec::new(),
            sections: Vec::new(),
            section: Section::default(),
            places: Vec::new(),
            computed: Vec::new(),
            aligned_gathers: Vec::new(),
        }
    }

    fn fixed(&mut self, number: u32) -> WordId {
        self.words.push(Word::Fixed(number));
        self.words.len() - 1
    }

    /// Gives the template a parameter by name.
    pub fn size(&mut self, name: &'static str, number: usize) -> WordId {
        let word = self.fixed(number as u32);
        self.section.sizes.push((name, word));
        word
    }

    pub fn term(&mut self, term: Term) -> usize {
        intern(&mut self.section.terms, term)
    }

    /// `term` as the nearest `f16`.
    pub fn rounded(&mut self, term: usize) -> usize {
        let is_half = self.section.dtype(&self.arrays, term) == DType::F16;
        match self.section.terms[term] {
            Term::Load { .. } | Term::Gather { .. } | Term::Apply { op: Pointwise::Copy, .. } if is_half => term,
            _ => self.term(Term::Apply { op: Pointwise::Copy, dtype: DType::F16, arguments: smallvec![term] }),
        }
    }

    /// Makes later reads of `task` use `term`.
    pub fn define(&mut self, task: usize, term: usize) {
        self.computed.push((task, term));
    }

    /// Hands `term` to the template.
    pub fn result(&mut self, term: usize) {
        self.section.results.push(term);
    }

    pub fn store(&mut self, task: usize, offset: Offset, walk: Walk, value: usize) {
        let (array, address) = (self.array(task), intern(&mut self.places, Place { offset, walk }));
        self.arrays[array].writable = true;
        self.section.stores.push(Store { array, address, value });
    }

    /// Hands the template a whole buffer, as scalars or as vectors.
    pub fn expose(&mut self, task: usize, vector: bool, writable: bool) {
        let array = self.array(task);
        self.arrays[array].vector &= vector;
        self.arrays[array].writable |= writable;
        self.section.results.push(array);
    }

    fn array(&mut self, task: usize) -> usize {
        let slot = self.memory.slot(task);
        self.owners.iter().position(|&owner| self.memory.slot(owner) == slot).unwrap_or_else(|| {
            let (dtype, pages, target) =
                (self.program.tasks[task].dtype, self.program.pages(task), self.program.target);
            let size = target.bytes(dtype, 1);
            let page_len = if pages > 1 { (target.page_bytes(self.program.bytes(task)) / size) as usize } else { 0 };
            self.arrays.push(Array { dtype, half: size == 2, vector: true, writable: false, pages, page_len });
            self.owners.push(task);
            self.owners.len() - 1
        })
    }

    fn place(&mut self, read: &Operand, domain: &Domain) -> usize {
        let walk = domain.walk(&read.layout).expect("fusion checks that every read fits its kernel's domain");
        intern(&mut self.places, Place { offset: read.offset, walk })
    }

    /// The term for one root of `formula`, evaluated over `domain`.
    pub fn evaluate(&mut self, formula: &Formula, root: usize, domain: &Domain) -> usize {
        self.piece(formula, formula.roots[root], domain, &mut vec![None; formula.pieces.len()])
    }

    fn piece(&mut self, formula: &Formula, piece: usize, domain: &Domain, known: &mut [Option<usize>]) -> usize {
        if let Some(term) = known[piece] {
            return term;
        }
        let term = match &formula.pieces[piece] {
            Piece::Read(read) => self.read(read, domain),
            &Piece::Apply { op, dtype, ref arguments } => {
                let arguments: SmallVec<_> =
                    arguments.iter().map(|&piece| self.piece(formula, piece, domain, known)).collect();
                let is_identity = op == Pointwise::Copy && self.section.dtype(&self.arrays, arguments[0]) == dtype;
                if is_identity { arguments[0] } else { self.term(Term::Apply { op, dtype, arguments }) }
            }
            &Piece::Gather { ref table, index, stride, bound } => {
                let index = self.piece(formula, index, domain, known);
                let (array, address) = (self.array(table.node), self.place(table, domain));
                let gather =
                    Term::Gather { array, address, index, stride: self.fixed(stride), bound: self.fixed(bound) };
                let term = self.term(gather);
                self.aligned_gathers.extend((stride % 4 == 0).then_some(term));
                term
            }
            Piece::Padded(operands) => {
                let limit = |coordinate: &Operand| {
                    (self.place(coordinate, domain), self.fixed(self.program.tasks[coordinate.node].len as u32))
                };
                let limits = operands[1..].iter().map(limit).collect();
                let (array, address) = (self.array(operands[0].node), self.place(&operands[0], domain));
                self.term(Term::Padded { array, address, limits })
            }
        };
        *known[piece].insert(term)
    }

    fn read(&mut self, read: &Operand, domain: &Domain) -> usize {
        if let Some(&(_, term)) = self.computed.iter().find(|&&(task, _)| task == read.node) {
            return term;
        }
        let task = &self.program.tasks[read.node];
        let term = match task.op {
            Op::Constant => {
                Term::Scalar { word: intern(&mut self.words, Word::Constant(task.ordinal as u32)), dtype: task.dtype }
            }
            Op::Iota => Term::Position { address: self.place(read, domain) },
            _ => Term::Load { array: self.array(read.node), address: self.place(read, domain) },
        };
        self.term(term)
    }

    /// Whether every address moves evenly over each aligned four of `role`'s `extent` values.
    pub fn can_vectorize(&self, role: Role, extent: usize) -> bool {
        extent.is_multiple_of(4)
            && self.places.iter().filter_map(|place| place.least_digit(role)).all(|digit| digit.size % 4 == 0)
    }

    /// Whether every address is fixed or runs straight through aligned vectors, so that a last vector that hangs over
    /// the end stays within its buffer.
    pub fn can_overhang(&self) -> bool {
        let is_straight =
            |place: &Place| place.walk.is_empty() || (place.walk.len() == 1 && place.is_vector(Role::Outer));
        self.places.iter().all(is_straight)
            && !self.section.terms.iter().any(|term| matches!(term, Term::Gather { .. } | Term::Padded { .. }))
    }

    /// Whether something that this section loads is contiguous along `role`.
    pub fn runs_along(&self, role: Role) -> bool {
        self.section.terms.iter().any(|term| match *term {
            Term::Load { address, .. } | Term::Padded { address, .. } => self.places[address].step(role) == 1,
            _ => false,
        })
    }

    pub fn finish_section(&mut self, lanes: Option<Role>) {
        let (mut section, places) = (std::mem::take(&mut self.section), std::mem::take(&mut self.places));
        section.lanes = lanes;
        section.addresses = places.iter().map(|place| self.address(place)).collect();
        let roles = section.roles();
        let is_vector = |address: usize| lanes.is_some_and(|role| places[address].is_vector(role));
        for (id, term) in section.terms.iter().enumerate() {
            match *term {
                Term::Load { array, address } => self.arrays[array].vector &= is_vector(address),
                Term::Gather { array, address, index, .. } => {
                    let one_row = lanes.is_some_and(|role| !roles[index].contains(role));
                    self.arrays[array].vector &= is_vector(address) && one_row && self.aligned_gathers.contains(&id);
                }
                Term::Padded { array, address, ref limits } => {
                    let alike = lanes.is_some_and(|role| limits.iter().all(|limit| places[limit.0].step(role) == 0));
                    self.arrays[array].vector &= is_vector(address) && alike;
                }
                _ => {}
            }
        }
        section.stores.iter().for_each(|store| self.arrays[store.array].vector &= is_vector(store.address));
        self.sections.push(section);
        self.computed.clear();
        self.aligned_gathers.clear();
    }

    fn address(&mut self, place: &Place) -> Address {
        let offset = match place.offset {
            Offset::Zero => None,
            Offset::Aligned(slot) | Offset::Unaligned(slot) => Some(intern(&mut self.words, Word::Offset(slot))),
        };
        let mut steps = SmallVec::new();
        for digits in place.walk.chunk_by(|a, b| a.role == b.role) {
            let known = self.known_steps.iter().position(|(walk, _)| walk.as_slice() == digits).unwrap_or_else(|| {
                let new = digits.iter().enumerate().map(|(n, digit)| self.step(digit, n + 1 == digits.len())).collect();
                self.known_steps.push((Walk::from_slice(digits), new));
                self.known_steps.len() - 1
            });
            steps.extend_from_slice(&self.known_steps[known].1);
        }
        Address { offset, steps }
    }

    fn step(&mut self, digit: &Digit, is_last: bool) -> Step {
        let stride = match digit.stride {
            0 => Stride::Zero,
            1 => Stride::One,
            stride => Stride::Word(self.fixed(stride)),
        };
        Step { role: digit.role, size: (!is_last).then(|| self.fixed(digit.size)), stride }
    }

    pub fn finish(mut self, family: Family, threads: usize, groups: usize) -> Dispatch {
        let target = self.program.target;
        let mut bindings = Vec::new();
        for (array, &owner) in self.arrays.iter().zip(&self.owners) {
            let (slot, bytes) = (self.memory.slot(owner), self.program.bytes(owner));
            let (capacity, page) = (target.capacity(bytes).unwrap_or(bytes), target.page_bytes(bytes));
            bindings.extend((0..array.pages as u64).map(|n| Binding {
                slot,
                offset: n * page,
                size: page.min(capacity - n * page),
                writable: array.writable,
            }));
        }
        if target.guarded {
            // A map's last four lanes may hang over into the padding that every buffer has.
            let overhangs =
                matches!(family, Family::Map { .. }) && self.sections.iter().any(|section| section.lanes.is_some());
            let items = |(array, &owner): (&Array, &usize)| {
                let len = self.program.tasks[owner].len.next_multiple_of(if overhangs { 4 } else { 1 });
                Word::Fixed(len.div_ceil(if array.vector { 4 } else { 1 }) as u32)
            };
            self.words.extend(self.arrays.iter().zip(&self.owners).map(items).chain([Word::Dispatch]));
            bindings.push(Binding { slot: Memory::ALARM, offset: 0, size: Slot::ALARM_BYTES, writable: true });
        }
        let (words, sections, arrays) = (self.words.len(), self.sections, self.arrays);
        let immediate = words * 4 <= target.immediate_bytes;
        let kernel = Kernel { family, threads, sections, arrays, words, immediate, guarded: target.guarded };
        Dispatch::new(Shader::Generated(kernel), bindings, self.words, geometry::grid(groups))
    }
}
