//! Fills the templates of `shaders/` with a kernel's statements.

use std::sync::LazyLock;

use minijinja::value::merge_maps;
use minijinja::{Environment, UndefinedBehavior, Value, context};
use tenure_graph::{DType, Op, Pointwise, Reduction};

use crate::domain::Role;
use crate::geometry::{MERGE_CHUNK, Tile};
use crate::kernel::{Array, Family, Kernel, Section, Store, Term};
use crate::statements::{Statements, function, scalar, word};

static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_keep_trailing_newline(true);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    for (name, source) in tenure_shaders::TEMPLATES {
        environment.add_template(name, source).expect("the templates are valid");
    }
    environment
});

fn sizes(section: &Section) -> Value {
    section.sizes.iter().map(|&(name, id)| (name, word(id))).collect()
}

impl Kernel {
    /// The source of the shader, whose entry point is `main`.
    pub fn wgsl(&self) -> String {
        let mut bindings = 0;
        let declare = |array: &Array| {
            bindings += array.pages;
            context! {
                scalar => scalar(array.dtype),
                half => array.half,
                vector => array.vector,
                writable => array.writable,
                pages => array.pages,
                page_items => array.page_len / if array.vector { 4 } else { 1 },
                binding => bindings - array.pages,
            }
        };
        let arrays: Vec<_> = self.arrays.iter().map(declare).collect();
        let last = &self.sections[self.sections.len() - 1];
        let family = match self.family {
            Family::Map { turns } => {
                context! { sections => self.sections.iter().map(|section| self.map(section, turns)).collect::<Value>() }
            }
            Family::Reduce { team, rows } => context! { team, rows, ..self.reduce(last) },
            Family::Matmul { tile, along_k, ragged } => self.matmul(tile, along_k, ragged),
            Family::Scan => self.scan(last),
            Family::Scatter { add } => context! { add, ..self.scatter(last) },
            Family::Sort { merges } => context! {
                merges,
                float => self.arrays[0].dtype.is_float(),
                first_run => Op::SORT_RUN,
                chunk => MERGE_CHUNK,
            },
            Family::Recurrent { cell, backward, tile } => context! {
                backward,
                tile,
                cell => format!("{cell:?}").to_lowercase(),
                gates => cell.gates(),
                slots => cell.slots(backward),
                operands => last.results.as_slice(),
            },
        };
        let cooperative = matches!(self.family, Family::Matmul { tile, .. } if tile.fragments.is_some());
        let context = context! {
            arrays,
            bindings => bindings + usize::from(self.guarded),
            guarded => self.guarded,
            cooperative,
            uses_f16 => cooperative || self.arrays.iter().any(|array| array.half),
            words => self.words,
            immediate => self.immediate,
            threads => self.threads,
            libraries => self.libraries(),
            family => format!("{}.wgsl", self.family()),
            ..merge_maps([sizes(last), family])
        };
        let template = TEMPLATES.get_template("kernel.wgsl");
        template.and_then(|template| template.render(context)).expect("every family is given what its template uses")
    }

    /// The files of scalar functions that this kernel calls. Parsing the others would slow every first step.
    fn libraries(&self) -> Vec<&'static str> {
        use Pointwise::*;
        let mut libraries = vec!["math/arithmetic.wgsl"];
        libraries.extend(matches!(self.family, Family::Recurrent { .. }).then_some("math/exponential.wgsl"));
        for term in self.sections.iter().flat_map(|section| &section.terms) {
            libraries.extend_from_slice(match term {
                Term::Apply { op: Exp | Expm1 | Log | Log1p | Log2 | Tanh | Sigmoid | Erf | Pow, .. } => {
                    &["math/exponential.wgsl"]
                }
                Term::Apply { op: RandomBits | Uniform | Normal, .. } => &["math/exponential.wgsl", "math/random.wgsl"],
                Term::Apply { op: Copy, dtype: DType::F16, .. } => &["math/half.wgsl"],
                Term::Apply { op: Sin | Cos | Atan2, .. } => &["math/trigonometry.wgsl"],
                Term::Apply { op: FloorDivide | Remainder, .. } => &["math/division.wgsl"],
                _ => &[],
            });
        }
        libraries.sort_unstable();
        libraries.dedup();
        libraries
    }

    fn map(&self, section: &Section, turns: usize) -> Value {
        let mut code = Statements::new(self, section, Role::Outer);
        code.store(&section.stores);
        context! { turns, lanes => code.lanes(), before => code.before, code => code.body, ..sizes(section) }
    }

    fn reduce(&self, section: &Section) -> Value {
        // The passes that must be over before each term is known.
        let mut stages: Vec<usize> = Vec::new();
        for term in &section.terms {
            let latest = term.arguments().iter().map(|&argument| stages[argument]).max().unwrap_or(0);
            stages.push(latest + usize::from(matches!(term, Term::Fold { .. })));
        }
        let (elements, lines): (Vec<&Store>, Vec<_>) =
            section.stores.iter().partition(|store| section.addresses[store.address].roles().contains(Role::Along));
        let pass_count =
            elements.iter().map(|store| stages[store.value] + 1).chain(stages.iter().copied()).max().unwrap_or(1);

        let mut code = Statements::new(self, section, Role::Along);
        let mut passes = Vec::new();
        for pass in 1..=pass_count {
            let mut folds = Vec::new();
            for (id, term) in section.terms.iter().enumerate().filter(|&(id, _)| stages[id] == pass) {
                let &Term::Fold { fold, source } = term else { continue };
                let dtype = code.dtype(id);
                folds.push(context! {
                    name => format!("t{id}"),
                    scalar => scalar(dtype),
                    identity => format!("bitcast<{}>({}u)", scalar(dtype), identity_bits(fold, dtype)),
                    combine => function(fold.combiner(), dtype),
                    terms => (0..code.lanes()).map(|lane| code.value(source, lane)).collect::<Value>(),
                });
            }
            // Elements are stored last, since earlier passes may read the buffer that they replace.
            if pass == pass_count {
                code.store(elements.iter().copied());
            }
            passes.push(context! { folds, before => std::mem::take(&mut code.before), code => code.end_loop() });
        }
        code.store(lines);
        let lanes_of = |role| if section.lanes == Some(role) { 4 } else { 1 };
        context! {
            passes,
            finish => code.all(),
            lanes => code.lanes(),
            outer_lanes => lanes_of(Role::Outer),
            along_lanes => lanes_of(Role::Along),
        }
    }

    fn matmul(&self, tile: Tile, along_k: [bool; 2], ragged: bool) -> Value {
        let [a, b] = [(0, "a", Role::Row), (1, "b", Role::Column)].map(|(operand, name, free)| {
            let section = &self.sections[operand];
            let mut code = Statements::new(self, section, Role::Along);
            context! {
                name,
                free => free.name(),
                along_k => along_k[operand],
                vector => section.lanes.is_some(),
                value => code.vector(section.results[0]),
                code => code.all(),
                ..sizes(section)
            }
        });
        let section = &self.sections[2];
        let mut code = Statements::new(self, section, Role::Along);
        code.store(&section.stores);
        let extents = [0, 1].map(|axis| tile.extent(axis));
        context! { a, b, tile, ragged, extents, vector => section.lanes.is_some(), epilogue => code.all() }
    }

    fn scan(&self, section: &Section) -> Value {
        let mut code = Statements::new(self, section, Role::Along);
        let source = code.value(section.results[0], 0);
        let load = std::mem::take(&mut code.body);
        code.store(&section.stores);
        let scalar = scalar(code.dtype(section.results[0]));
        context! { source, scalar, code => load, store => code.body, before => code.before }
    }

    fn scatter(&self, section: &Section) -> Value {
        let (mut code, store) = (Statements::new(self, section, Role::Along), section.stores[0]);
        context! {
            index => code.value(section.results[0], 0),
            index_code => std::mem::take(&mut code.body),
            source => code.value(store.value, 0),
            address => code.address(store.address, 0),
            array => format!("a{}", store.array),
            source_code => code.body,
            before => code.before,
        }
    }
}

/// A bool is folded as the `i32` that holds it.
fn identity_bits(fold: Reduction, dtype: DType) -> u32 {
    dtype.max(DType::I32).encode(fold.identity())
}
