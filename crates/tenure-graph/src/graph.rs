//! The structure of pending work, in flat arrays that are cheap to build, hash and compare.
//!
//! A [`Graph`] holds everything that planning may look at, so it is the key of the plan cache. What changes from one
//! step to the next travels beside it, in [`Arguments`].

use crate::{DType, Layout, Op};

/// Where an operand starts in its node. The number itself is in [`Arguments::offsets`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Offset {
    /// At the first element.
    Zero,
    /// At a multiple of four, held in this slot.
    Aligned(u32),
    /// Anywhere else, held in this slot.
    Unaligned(u32),
}

impl Offset {
    /// The offset in one run.
    pub fn resolve(self, arguments: &Arguments) -> usize {
        match self {
            Self::Zero => 0,
            Self::Aligned(slot) | Self::Unaligned(slot) => arguments.offsets[slot as usize] as usize,
        }
    }
}

/// The numbers that one run of a graph is given.
#[derive(Clone, Debug, Default)]
pub struct Arguments {
    /// The bits of each [`Op::Constant`], in node order.
    pub constants: Vec<u32>,
    /// The slots that [`Offset`]s refer to.
    pub offsets: Vec<u32>,
}

/// One primitive of a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// The type of its result.
    pub dtype: DType,
    /// The number of elements in its result.
    pub len: u32,
    /// Whether something outside the graph holds it: a result that must be stored, or an input that must not donate
    /// its buffer.
    pub held: bool,
    rank: u8,
    arity: u8,
    /// Where its record starts in `Graph::words`.
    start: u32,
}

/// One node's view of an earlier one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// The index of the earlier node.
    pub node: usize,
    /// The domain's walk over that node, from [`Self::offset`].
    pub layout: Layout,
    /// Where the walk starts.
    pub offset: Offset,
}

/// Nodes in an order in which they can run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Graph {
    nodes: Vec<Node>,
    /// For each node its domain, then for each operand its node, its offset and its strides.
    words: Vec<u32>,
    /// For each node, the slot of the offset at which it was last read. Only building looks at it.
    last_slots: Vec<Option<u32>>,
}

impl std::hash::Hash for Graph {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.nodes.hash(state);
        self.words.hash(state);
    }
}

impl Graph {
    /// The nodes, operands before their readers.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Empties the graph and keeps its memory.
    pub fn clear(&mut self) {
        self.nodes.clear();
        self.words.clear();
        self.last_slots.clear();
    }

    /// Appends a node. The layouts of its operands all have one shape, the domain, or have no dims and are repeated
    /// over it. Their offsets go to `arguments`.
    pub fn push<'a>(
        &mut self,
        (op, dtype, len): (Op, DType, usize),
        held: bool,
        operands: impl IntoIterator<Item = (usize, &'a Layout), IntoIter: Clone>,
        arguments: &mut Arguments,
    ) {
        let operands = operands.into_iter();
        let mut node = Node { op, dtype, len: len as u32, held, rank: 0, arity: 0, start: self.words.len() as u32 };
        let domain =
            operands.clone().map(|(_, layout)| &layout.shape[..]).find(|shape| !shape.is_empty()).unwrap_or(&[]);
        node.rank = domain.len() as u8;
        self.words.extend(domain.iter().map(|&size| size as u32));
        for (source, layout) in operands {
            node.arity += 1;
            let offset = self.encode_offset(source, layout.offset as u32, arguments);
            self.words.extend([source as u32, offset]);
            let stride = |(dim, &size): (usize, &usize)| {
                layout.strides.get(dim).filter(|_| size > 1).map_or(0, |&stride| stride as u32)
            };
            self.words.extend(domain.iter().enumerate().map(stride));
        }
        self.nodes.push(node);
        self.last_slots.push(None);
    }

    /// Successive reads of one node at one offset share a slot, which tells the planner that `x[i] += y` reads just the
    /// elements that it writes.
    fn encode_offset(&mut self, source: usize, offset: u32, arguments: &mut Arguments) -> u32 {
        if offset == 0 {
            return 0;
        }
        let repeated = self.last_slots[source].filter(|&slot| arguments.offsets[slot as usize] == offset);
        let slot = repeated.unwrap_or_else(|| {
            arguments.offsets.push(offset);
            arguments.offsets.len() as u32 - 1
        });
        self.last_slots[source] = Some(slot);
        (slot + 1) << 1 | u32::from(offset.is_multiple_of(4))
    }

    /// The operands of one of this graph's nodes.
    pub fn operands(&self, node: &Node) -> impl Iterator<Item = Operand> {
        let rank = usize::from(node.rank);
        let (domain, records) = self.words[node.start as usize..].split_at(rank);
        records.chunks(2 + rank).take(node.arity.into()).map(move |record| Operand {
            node: record[0] as usize,
            layout: Layout::from_dims(domain.iter().zip(&record[2..]).map(|(&n, &s)| (n as usize, s as usize)), 0),
            offset: match record[1] {
                0 => Offset::Zero,
                word if word & 1 == 1 => Offset::Aligned((word >> 1) - 1),
                word => Offset::Unaligned((word >> 1) - 1),
            },
        })
    }
}
