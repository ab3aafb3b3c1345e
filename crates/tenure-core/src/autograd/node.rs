//! The autograd graph. A node's id is greater than those of its inputs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};
use tenure_graph::{DType, Dims};

use super::saved::Saved;
use super::watch::Watcher;
use super::{Backward, Contribution, Region};
use crate::record::next_id;
use crate::tensor::Cell;
use crate::{Result, Site};

pub(crate) type Edges = SmallVec<[Option<Edge>; 2]>;
/// What a node passes to each of its inputs.
pub(crate) type Contributions = SmallVec<[Option<Contribution>; 2]>;
pub(crate) type Rule = Box<dyn Fn(&Backward) -> Result<Contributions> + Send + Sync>;

/// One result of a node: where a tensor's gradient goes.
#[derive(Clone)]
pub(crate) struct Edge {
    pub node: Arc<Node>,
    pub output: usize,
}

impl PartialEq for Edge {
    fn eq(&self, other: &Self) -> bool {
        self.node.id == other.node.id && self.output == other.output
    }
}

pub(crate) enum Kind {
    /// `enabled` is the leaf's `requires_grad`.
    Leaf {
        enabled: AtomicBool,
    },
    /// The only input is the base. Gradients go straight there, so that T slices cost T regions and not T whole
    /// tensors, unless a view on the way is being watched; then they go through `parent`.
    View {
        region: Box<Region>,
        parent: Option<Box<(Edge, Region)>>,
    },
    Op(Rule),
}

pub(crate) struct Node {
    pub id: u64,
    pub site: Site,
    pub kind: Kind,
    pub inputs: Edges,
    /// The shape of each result.
    pub shapes: SmallVec<[Dims; 1]>,
    /// The dtype of each, which its gradient has too.
    pub dtypes: SmallVec<[DType; 8]>,
    /// `None` once a backward has freed them.
    pub saved: Mutex<Option<Vec<Saved>>>,
    pub watchers: Mutex<Vec<Watcher>>,
}

impl Node {
    pub fn new(
        kind: Kind,
        inputs: Edges,
        results: impl Iterator<Item = (Dims, DType)>,
        saved: Vec<Saved>,
    ) -> Arc<Self> {
        let (shapes, dtypes) = results.unzip();
        let (saved, watchers) = (Mutex::new(Some(saved)), Mutex::default());
        Arc::new(Self { id: next_id(), site: Site::current(), kind, inputs, shapes, dtypes, saved, watchers })
    }

    pub fn is_leaf(&self) -> bool {
        matches!(self.kind, Kind::Leaf { .. })
    }

    pub fn is_enabled(&self) -> bool {
        !matches!(&self.kind, Kind::Leaf { enabled } if !enabled.load(Relaxed))
    }

    pub fn parent_view(&self) -> Option<&(Edge, Region)> {
        if let Kind::View { parent, .. } = &self.kind { parent.as_deref() } else { None }
    }

    /// Every node that this one keeps alive.
    pub fn earlier(&self) -> impl Iterator<Item = &Arc<Self>> {
        self.inputs.iter().flatten().chain(self.parent_view().map(|parent| &parent.0)).map(|edge| &edge.node)
    }

    fn release_earlier(&mut self, orphans: &mut SmallVec<[Arc<Self>; 8]>) {
        let parent = if let Kind::View { parent, .. } = &mut self.kind { parent.take() } else { None };
        orphans.extend(self.inputs.drain(..).flatten().chain(parent.map(|parent| parent.0)).map(|edge| edge.node));
    }
}

// Histories can be longer than a stack is deep.
impl Drop for Node {
    fn drop(&mut self) {
        let mut orphans = SmallVec::new();
        self.release_earlier(&mut orphans);
        while let Some(node) = orphans.pop() {
            if let Some(mut node) = Arc::into_inner(node) {
                node.release_earlier(&mut orphans);
            }
        }
    }
}

impl Edge {
    pub fn new(kind: Kind, inputs: Edges, shape: &[usize], dtype: DType, saved: Vec<Saved>) -> Self {
        Self { node: Node::new(kind, inputs, std::iter::once((Dims::from_slice(shape), dtype)), saved), output: 0 }
    }

    pub fn leaf(shape: &[usize], dtype: DType) -> Self {
        Self::new(Kind::Leaf { enabled: AtomicBool::new(true) }, Edges::new(), shape, dtype, Vec::new())
    }

    pub fn view(base: Self, region: Region, parent: Option<(Self, Region)>) -> Self {
        let (shape, dtype) = (Dims::from_slice(&region.window.shape), base.dtype());
        Self::new(
            Kind::View { region: Box::new(region), parent: parent.map(Box::new) },
            smallvec![Some(base)],
            &shape,
            dtype,
            Vec::new(),
        )
    }

    /// For the edge of a view, that of its base.
    pub fn viewed_base(&self) -> Option<&Self> {
        if let Kind::View { .. } = self.node.kind { self.node.inputs[0].as_ref() } else { None }
    }

    pub fn dtype(&self) -> DType {
        self.node.dtypes[self.output]
    }

    pub fn shape(&self) -> &[usize] {
        &self.node.shapes[self.output]
    }
}

/// Visits each node once over several histories.
#[derive(Default)]
pub(crate) struct Walk(FxHashSet<u64>);

impl Walk {
    /// The nodes not yet seen that `roots` lead to, without going past any with an id below `floor`.
    pub fn unseen(&mut self, roots: impl IntoIterator<Item = Arc<Node>>, floor: u64) -> Vec<Arc<Node>> {
        let mut is_new = |node: &Arc<Node>| node.id >= floor && self.0.insert(node.id);
        let mut nodes: Vec<_> = roots.into_iter().filter(&mut is_new).collect();
        let mut next = 0;
        while let Some(node) = nodes.get(next).cloned() {
            nodes.extend(node.earlier().filter(|node| is_new(node)).cloned());
            next += 1;
        }
        nodes
    }

    /// The nodes not yet seen that a tensor keeps alive.
    pub fn unseen_history(&mut self, cell: &Cell) -> Vec<Arc<Node>> {
        let state = cell.state.lock();
        let of_base = state.view.as_ref().and_then(|view| view.base.state.lock().edge.clone());
        self.unseen(state.edge.clone().into_iter().chain(of_base).map(|edge| edge.node), 0)
    }
}
