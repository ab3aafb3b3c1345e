//! The index space of a kernel, and how an operand's layout falls apart along it.

use smallvec::SmallVec;
use tenure_graph::{AxisSet, Layout, Op};

use crate::kernel::Roles;

/// One of a kernel's loop indices. All the dims of a domain that have one role count as one flat index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    /// Independent elements, lines or matrices.
    Outer,
    Row,
    Column,
    /// What is summed, scanned or scattered along.
    Along,
    /// The piece of a long sum.
    Part,
}

impl Role {
    /// The variable that holds this index in the templates.
    pub fn name(self) -> &'static str {
        ["outer", "row", "column", "along", "part"][self as usize]
    }
}

/// One digit of a role's index, and how far it moves an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Digit {
    pub role: Role,
    pub size: u32,
    pub stride: u32,
}

/// An operand's position as a function of the loop indices: the digits of each role that moves it, least first.
pub(crate) type Walk = SmallVec<[Digit; 4]>;

/// Runs of dims with one role, innermost first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Domain(SmallVec<[(usize, Role); 4]>);

impl Domain {
    fn new(dims: impl Iterator<Item = (usize, Role)>) -> Self {
        let mut runs = SmallVec::<[(usize, Role); 4]>::new();
        for (size, role) in dims.filter(|&(size, _)| size > 1) {
            match runs.last_mut() {
                Some(run) if run.1 == role => run.0 *= size,
                _ => runs.push((size, role)),
            }
        }
        Self(runs)
    }

    /// The domain of `op` over `shape`.
    pub fn of(op: Op, shape: &[usize]) -> Self {
        let along = match op {
            Op::Reduce { axes, .. } => axes,
            Op::Scan { axis } | Op::Scatter { axis, .. } => AxisSet::default().with(axis.into()),
            Op::Matmul(product) => product.along,
            _ => AxisSet::default(),
        };
        Self::new(shape.iter().enumerate().rev().map(|(dim, &size)| {
            let role = match op {
                Op::Matmul(product) if product.rows.contains(dim) => Role::Row,
                Op::Matmul(product) if product.columns.contains(dim) => Role::Column,
                _ if along.contains(dim) => Role::Along,
                _ => Role::Outer,
            };
            (size, role)
        }))
    }

    /// What is left when the sum is done.
    pub fn folded(&self) -> Self {
        Self::new(self.0.iter().copied().filter(|&(_, role)| role != Role::Along))
    }

    pub fn numel(&self) -> usize {
        self.0.iter().map(|run| run.0).product()
    }

    pub fn extent(&self, role: Role) -> usize {
        self.0.iter().filter(|run| run.1 == role).map(|run| run.0).product()
    }

    /// The role whose neighbours are neighbours in memory, since the recorder orders domains as their operands lie.
    pub fn innermost(&self) -> Role {
        self.0.first().map_or(Role::Outer, |run| run.1)
    }

    /// The walk of an array that holds this domain in order.
    pub fn dense_walk(&self) -> Walk {
        self.walk(&Layout::contiguous(&[self.numel()])).expect("one run can be cut anywhere")
    }

    /// Cuts a collapsed layout of this domain's elements where the role changes. Fails if a dim straddles a cut.
    pub fn walk(&self, layout: &Layout) -> Option<Walk> {
        let mut walk = Walk::new();
        let mut dims = layout.dims().rev();
        let (mut left, mut stride) = (1, 0);
        for &(mut needed, role) in &self.0 {
            while needed > 1 {
                if left == 1 {
                    (left, stride) = dims.next()?;
                }
                let size = left.min(needed);
                if left.max(needed) % size != 0 {
                    return None;
                }
                match walk.iter_mut().rfind(|digit| digit.role == role) {
                    Some(last) if last.size as usize * last.stride as usize == stride => last.size *= size as u32,
                    _ => walk.push(Digit { role, size: size as u32, stride: stride as u32 }),
                }
                (left, needed, stride) = (left / size, needed / size, stride * size);
            }
        }
        let moving = Roles::of(walk.iter().filter(|digit| digit.stride != 0).map(|digit| digit.role));
        walk.retain(|digit| moving.contains(digit.role));
        walk.sort_by_key(|digit| digit.role as u8);
        Some(walk)
    }
}
