//! What a tensor's handles point at. Locks are taken in the order view, base, storage.

use std::sync::Arc;

use parking_lot::Mutex;
use tenure_graph::Layout;

use super::registry::{self, Ticket};
use super::{Era, Storage, View};
use crate::autograd::{Edge, Gradient};
use crate::record::Array;
use crate::{Result, Site, nan};

/// How a tensor came to be on its storage.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let alias = Tensor::ones([2], &device).detach();
/// assert_eq!(alias.ownership()?.handles[0].kind, tenure::HandleKind::Alias);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandleKind {
    /// The storage was made for it.
    Owner,
    /// It is a view, and follows the history of its base.
    View,
    /// It shares the storage and no history, as after `detach`, `data`, `set_data` or `Param::new`.
    Alias,
}

pub(crate) struct Cell {
    pub site: Site,
    pub state: Mutex<CellState>,
    _ticket: Ticket,
}

pub(crate) struct CellState {
    pub kind: HandleKind,
    pub storage: Arc<Storage>,
    pub layout: Arc<Layout>,
    pub view: Option<Box<View>>,
    /// Where gradients of this tensor go. For a view it may be out of date: use [`Cell::edge`].
    pub edge: Option<Edge>,
    /// For a tensor with no history, the device copy that is the reason.
    pub cut: Option<Site>,
    pub gradient: Option<Box<Gradient>>,
    /// Whether it keeps its gradient although it has history.
    pub retains_grad: bool,
    /// What the views on its present storage share. It is made with the first of them.
    pub era: Option<Arc<Era>>,
}

impl CellState {
    pub fn new(storage: Arc<Storage>, layout: Arc<Layout>) -> Self {
        let kind = HandleKind::Owner;
        Self {
            kind,
            storage,
            layout,
            view: None,
            edge: None,
            cut: None,
            gradient: None,
            retains_grad: false,
            era: None,
        }
    }

    pub fn array(&self) -> Result<Array> {
        Ok(Array { value: self.storage.contents.lock().readable()?.clone(), layout: self.layout.clone() })
    }

    /// Points it at other elements. Its views stay on the old storage, with the history that it has now.
    pub fn repoint(&mut self, kind: HandleKind, storage: Arc<Storage>, layout: Arc<Layout>) {
        if let Some(era) = self.era.take() {
            era.get_or_init(|| self.live_edge().cloned());
        }
        (self.kind, self.storage, self.layout, self.view) = (kind, storage, layout, None);
    }

    /// The edge of a base, if it requires grad.
    pub fn live_edge(&self) -> Option<&Edge> {
        self.edge.as_ref().filter(|edge| edge.node.is_enabled())
    }
}

impl Cell {
    pub fn new(kind: HandleKind, state: CellState) -> Arc<Self> {
        let state = Mutex::new(CellState { kind, ..state });
        let cell =
            Arc::new_cyclic(|cell| Self { site: Site::current(), state, _ticket: registry::enter(cell.clone()) });
        nan::note(&cell);
        cell
    }

    /// Where gradients of this tensor go now, if it requires grad.
    pub fn edge(self: &Arc<Self>, state: &mut CellState) -> Option<Edge> {
        if let Some(edge) = state.view.as_ref().and_then(|view| view.renewed_edge(state.edge.as_ref())) {
            self.set_edge(state, edge);
        }
        state.live_edge().cloned()
    }

    /// Gives it a new history. A retained gradient is that of its latest values.
    pub fn set_edge(self: &Arc<Self>, state: &mut CellState, edge: Option<Edge>) {
        if state.retains_grad {
            state.edge.iter().for_each(|old| old.release(self));
            edge.iter().for_each(|new| new.keep_in(self));
        }
        state.edge = edge;
    }
}
