//! The structure of a kernel: all that its WGSL depends on. Sizes, strides, offsets and scalars appear only as the
//! numbers of parameter words, so one shader serves every size.

use smallvec::SmallVec;
use tenure_graph::{DType, Pointwise, Recurrence, Reduction};

use crate::domain::Role;
use crate::geometry::{StepTile, Tile};

/// The position of a parameter among those of its dispatch.
pub(crate) type WordId = usize;

/// A shader that is yet to be written out, and the key under which its pipeline is cached.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    pub(crate) family: Family,
    pub(crate) threads: usize,
    pub(crate) sections: Vec<Section>,
    pub(crate) arrays: Vec<Array>,
    pub(crate) words: usize,
    pub(crate) immediate: bool,
    /// If so, the last words are each array's number of items and then the dispatch's number.
    pub(crate) guarded: bool,
}

impl Kernel {
    /// Whether the parameters travel as immediates. If not, a uniform buffer follows the storage bindings.
    pub fn uses_immediates(&self) -> bool {
        self.immediate
    }

    /// The name of the template that it is made from.
    pub fn family(&self) -> &'static str {
        match self.family {
            Family::Map { .. } => "map",
            Family::Reduce { .. } => "reduce",
            Family::Matmul { .. } => "matmul",
            Family::Scan => "scan",
            Family::Scatter { .. } => "scatter",
            Family::Sort { .. } => "sort",
            Family::Recurrent { .. } => "recurrent",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Family {
    /// Any number of independent sections.
    Map {
        turns: usize,
    },
    Reduce {
        team: usize,
        rows: bool,
    },
    /// The sections are the two loaders and the epilogue.
    Matmul {
        tile: Tile,
        along_k: [bool; 2],
        ragged: bool,
    },
    Scan,
    Scatter {
        add: bool,
    },
    Sort {
        merges: bool,
    },
    Recurrent {
        cell: Recurrence,
        backward: bool,
        tile: StepTile,
    },
}

/// A buffer as a kernel declares it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Array {
    pub dtype: DType,
    /// Whether an element takes two bytes.
    pub half: bool,
    /// Whether every access is a whole aligned `vec4`.
    pub vector: bool,
    pub writable: bool,
    pub pages: usize,
    /// Elements in a page, or zero if there is only one.
    pub page_len: usize,
}

/// Statements that share loop indices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Section {
    /// The parameters that the template asks for by name.
    pub sizes: Vec<(&'static str, WordId)>,
    /// The index of which a thread takes four values at a time.
    pub lanes: Option<Role>,
    pub addresses: Vec<Address>,
    /// Each term refers only to earlier ones.
    pub terms: Vec<Term>,
    /// The terms that the template uses itself. For an opaque op, the arrays of its operands and of its result.
    pub results: SmallVec<[usize; 2]>,
    pub stores: Vec<Store>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stride {
    Zero,
    One,
    Word(WordId),
}

/// One digit of a loop index. The last digit of a role needs no size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Step {
    pub role: Role,
    pub size: Option<WordId>,
    pub stride: Stride,
}

/// A position in an array, as a function of the loop indices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub offset: Option<WordId>,
    pub steps: SmallVec<[Step; 3]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Term {
    Scalar {
        word: WordId,
        dtype: DType,
    },
    /// An address itself, as an `i32`.
    Position {
        address: usize,
    },
    Load {
        array: usize,
        address: usize,
    },
    Gather {
        array: usize,
        address: usize,
        index: usize,
        stride: WordId,
        bound: WordId,
    },
    /// A load, or zero unless each of some addresses is below its limit.
    Padded {
        array: usize,
        address: usize,
        limits: SmallVec<[(usize, WordId); 3]>,
    },
    Apply {
        op: Pointwise,
        dtype: DType,
        arguments: SmallVec<[usize; 3]>,
    },
    /// A finished reduction.
    Fold {
        fold: Reduction,
        source: usize,
    },
    /// The sum that a product's or a scan's template keeps.
    Total {
        dtype: DType,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Store {
    pub array: usize,
    pub address: usize,
    pub value: usize,
}

/// The loop indices on which something depends.
#[derive(Clone, Copy, Default)]
pub(crate) struct Roles(u8);

impl Roles {
    pub fn of(roles: impl IntoIterator<Item = Role>) -> Self {
        Self(roles.into_iter().fold(0, |set, role| set | 1 << role as u8))
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, role: Role) -> bool {
        self.0 >> role as u8 & 1 == 1
    }
}

impl Address {
    pub fn roles(&self) -> Roles {
        Roles::of(self.steps.iter().map(|step| step.role))
    }
}

impl Term {
    pub fn arguments(&self) -> &[usize] {
        match self {
            Self::Apply { arguments, .. } => arguments,
            Self::Gather { index: source, .. } | Self::Fold { source, .. } => std::slice::from_ref(source),
            _ => &[],
        }
    }
}

impl Section {
    pub fn dtype(&self, arrays: &[Array], term: usize) -> DType {
        match self.terms[term] {
            Term::Scalar { dtype, .. } | Term::Apply { dtype, .. } | Term::Total { dtype } => dtype,
            Term::Load { array, .. } | Term::Gather { array, .. } | Term::Padded { array, .. } => arrays[array].dtype,
            Term::Position { .. } => DType::I32,
            Term::Fold { source, .. } => self.dtype(arrays, source),
        }
    }

    /// The loop indices on which each term depends.
    pub fn roles(&self) -> Vec<Roles> {
        let mut roles: Vec<Roles> = Vec::with_capacity(self.terms.len());
        for term in &self.terms {
            let inherited = term.arguments().iter().fold(0, |set, &argument| set | roles[argument].0);
            roles.push(match *term {
                Term::Position { address } | Term::Load { address, .. } | Term::Gather { address, .. } => {
                    Roles(inherited | self.addresses[address].roles().0)
                }
                Term::Padded { address, ref limits, .. } => {
                    let all = limits.iter().map(|limit| limit.0).chain([address]);
                    Roles(all.fold(0, |set, address| set | self.addresses[address].roles().0))
                }
                Term::Fold { .. } => Roles::of([Role::Outer]),
                Term::Total { .. } => Roles::of([Role::Outer, Role::Row, Role::Column, Role::Along]),
                Term::Scalar { .. } | Term::Apply { .. } => Roles(inherited),
            });
        }
        roles
    }
}
