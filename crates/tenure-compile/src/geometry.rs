//! The table of launch shapes, by device class and problem size. There is no tuning run, so reruns agree bit for bit.

use serde::Serialize;
use tenure_graph::DType;

use crate::DeviceClass::{self, Gpu, Software};
use crate::domain::{Domain, Role};
use crate::lower::Task;
use crate::{Fragments, Target};

/// The lanes of a software adapter's vector, which runs one workgroup.
const SIMD_WIDTH: usize = 8;
/// Workgroups that keep a large GPU busy.
const ENOUGH_GROUPS: usize = 128;

/// The step along the sum of a cooperative product, which is the longest of any tile.
const SLAB_DEPTH: usize = 32;

/// Partial sums of a product that are worth their memory.
const MAX_PARTIAL_SUMS: usize = 1 << 22;

/// How a sum is cut between workgroups. With several parts, another dispatch adds them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Split {
    pub parts: usize,
    pub part_length: usize,
}

impl Split {
    /// Equal parts of at most about `longest`, which start on whole vectors and whole tiles.
    fn new(length: usize, longest: usize) -> Self {
        let part_length = length.div_ceil(length.div_ceil(longest)).next_multiple_of(SLAB_DEPTH);
        Self { parts: length.div_ceil(part_length), part_length }
    }
}

/// Threads in a workgroup of independent threads.
pub(crate) fn threads(class: DeviceClass) -> usize {
    match class {
        Gpu => 256,
        Software => SIMD_WIDTH,
    }
}

/// Vectors that each thread of a map handles. On software, starting a workgroup costs as much as several of them.
pub(crate) fn turns(class: DeviceClass) -> usize {
    match class {
        Gpu => 1,
        Software => 64,
    }
}

/// The most elements in a map that shares its dispatch. Software runs every section of a kernel under a mask.
pub(crate) fn packable_elements(class: DeviceClass) -> usize {
    match class {
        Gpu => 1 << 20,
        Software => 1 << 13,
    }
}

/// The launch of a reduction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lines {
    /// Threads that share a line.
    pub team: usize,
    pub split: Split,
}

impl Lines {
    pub fn choose(class: DeviceClass, domain: &Domain) -> Self {
        let (outer, along) = (domain.extent(Role::Outer), domain.extent(Role::Along));
        let rows = domain.innermost() == Role::Along;
        let team = match (class, rows) {
            (Software, true) if along > 512 || (outer < SIMD_WIDTH && along > 64) => SIMD_WIDTH,
            (Software, _) => 1,
            (Gpu, _) if along <= 8 => 1,
            (Gpu, true) if along <= 64 => 8,
            (Gpu, true) if along <= 1024 => 32,
            (Gpu, true) => 256,
            (Gpu, false) if outer <= 2048 && along > 32 => 32,
            (Gpu, false) => 8,
        };
        // A thread adds one element after another, so the length of its share bounds the rounding error. It also keeps
        // loops far below lavapipe's limit.
        let mut longest = team * 512;
        let groups = (outer * team).div_ceil(threads(class) * if rows { 1 } else { 4 });
        if class == Gpu && groups < ENOUGH_GROUPS && along > team * 64 {
            longest = longest.min(along.div_ceil(4 * ENOUGH_GROUPS / groups).max(team * 16));
        }
        Self { team, split: Split::new(along, longest) }
    }
}

/// The share of a matrix product that one workgroup computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Tile {
    /// Threads down and across, or with fragments, subgroups.
    pub threads: [usize; 2],
    /// The 4x4 blocks, or the fragments, that each of those holds down and across.
    pub blocks: [usize; 2],
    /// The step along the sum.
    pub depth: usize,
    /// Whether operands pass through workgroup memory.
    pub shared: bool,
    /// Threads of a subgroup that take turns to load the rows that they all need.
    pub sharers: usize,
    pub fragments: Option<Fragments>,
}

impl Fragments {
    /// Whether a workgroup with this many bytes of memory can run the tiles of these fragments.
    pub fn fit(&self, workgroup_bytes: usize) -> bool {
        let side = 8 * self.size;
        let (slabs, strips) = (2 * 2 * side * (SLAB_DEPTH + 8), 4 * 2 * side * self.size);
        // Each thread stages the same number of vectors, also of the smaller tile.
        slabs + strips <= workgroup_bytes && (side * SLAB_DEPTH / 8).is_multiple_of(4 * self.subgroup)
    }
}

impl Tile {
    /// The rows, or with 1 the columns, of the result that it covers.
    pub fn extent(&self, axis: usize) -> usize {
        self.threads[axis] * self.blocks[axis] * self.fragments.map_or(4, |fragments| fragments.size)
    }

    pub fn workgroup_size(&self) -> usize {
        self.threads[0] * self.threads[1] * self.fragments.map_or(1, |fragments| fragments.subgroup)
    }

    /// The workgroups that cover the result once.
    pub fn count(&self, domain: &Domain) -> usize {
        let along = |axis: usize, role| domain.extent(role).div_ceil(self.extent(axis));
        domain.extent(Role::Outer) * along(0, Role::Row) * along(1, Role::Column)
    }

    /// The tile of one of `tasks` that is a product.
    pub fn of(target: &Target, tasks: &[Task], product: &Task) -> (Self, Split) {
        let is_half = product.operands.iter().all(|factor| tasks[factor.node].dtype == DType::F16);
        let (domain, fragments) = (&product.domain, target.fragments.filter(|_| is_half));
        let (rows, columns, along) =
            (domain.extent(Role::Row), domain.extent(Role::Column), domain.extent(Role::Along));
        // Short parts round less, but each needs room for a whole result. The longer still keep lavapipe's loops in
        // bounds.
        let mut longest =
            if domain.folded().numel() * along.div_ceil(8192) <= MAX_PARTIAL_SUMS { 8192 } else { 1 << 17 };
        let tile = match target.class {
            Software => {
                let (blocks, sharers) = match target.subgroup_size.filter(|&size| SIMD_WIDTH.is_multiple_of(size)) {
                    Some(size) => ([if rows > 32 { 16 } else { 8 }, if columns > 32 { 2 } else { 1 }], size),
                    None => ([if rows > 16 { 8 } else { 2 }, if columns > 64 { 4 } else { 1 }], 1),
                };
                Self { threads: [1, SIMD_WIDTH], blocks, depth: 4, shared: false, sharers, fragments: None }
            }
            Gpu => {
                let tile = |threads, blocks, depth| Self {
                    threads: [threads; 2],
                    blocks,
                    depth,
                    shared: true,
                    sharers: 1,
                    fragments,
                };
                let largest_first = match fragments {
                    Some(_) => [[4, 4], [4, 2], [2, 4], [2, 2]].map(|blocks| tile(2, blocks, SLAB_DEPTH)),
                    None => [tile(16, [2, 2], 8), tile(16, [2, 1], 16), tile(16, [1, 1], 16), tile(8, [1, 1], 16)],
                };
                // A long sum makes up for few tiles, since it can be split.
                let splits = (along / 1024).max(1);
                let fits = |tile: &Self| {
                    2 * rows > tile.extent(0)
                        && 2 * columns > tile.extent(1)
                        && tile.count(domain) * splits >= ENOUGH_GROUPS
                };
                let tile = largest_first.into_iter().find(fits).unwrap_or(largest_first[3]);
                let wanted = (2 * ENOUGH_GROUPS / tile.count(domain)).clamp(1, splits);
                longest = along.div_ceil(wanted).min(longest);
                tile
            }
        };
        (tile, Split::new(along, longest))
    }
}

/// The most rows or columns at which a product is faster as a reduction, since tiles would be mostly empty.
pub(crate) fn thin_extent(class: DeviceClass) -> usize {
    match class {
        Gpu => 4,
        Software => 1,
    }
}

/// The share of a recurrent layer's step that one workgroup computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct StepTile {
    /// Sequences.
    pub rows: usize,
    /// Vectors of four units, one for each team.
    pub columns: usize,
    /// Threads that share a sum. A step is small and the next one waits for it, so a GPU spreads it thinly.
    pub team: usize,
}

impl StepTile {
    pub fn choose(class: DeviceClass) -> Self {
        match class {
            Gpu => Self { rows: 4, columns: 8, team: 16 },
            Software => Self { rows: 8, columns: SIMD_WIDTH, team: 1 },
        }
    }
}

/// Elements that one thread of a merge writes, after one search for where they come from.
pub(crate) const MERGE_CHUNK: usize = 16;

/// Indices that one dispatch of a scatter walks, which keeps its loop below lavapipe's limit.
pub(crate) const SCATTER_WINDOW: usize = 16384;

/// Among how many threads a scatter shares out the index values of each line.
pub(crate) fn scatter_parts(class: DeviceClass, domain: &Domain, bound: usize) -> usize {
    let useful = bound.min(domain.extent(Role::Along));
    match class {
        Gpu => (ENOUGH_GROUPS * threads(class) / domain.extent(Role::Outer)).clamp(1, useful).next_power_of_two(),
        Software => 1,
    }
}

/// The workgroups that every device takes along one axis.
pub(crate) const MAX_GRID_AXIS: usize = 65535;

/// Folds a count of workgroups into a grid whose axes stay within every device's limit.
pub(crate) fn grid(groups: usize) -> [u32; 3] {
    let rows = groups.div_ceil(MAX_GRID_AXIS);
    [groups.div_ceil(rows) as u32, rows as u32, 1]
}
