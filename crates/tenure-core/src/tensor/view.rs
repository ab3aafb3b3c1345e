//! Views: tensors on another's storage that follow its history.

use std::sync::{Arc, OnceLock};

use tenure_graph::Layout;

use super::{Cell, CellState, HandleKind, Tensor};
use crate::autograd::{Edge, Region, is_grad_enabled};
use crate::record::check_shape;
use crate::{Result, as_op};

/// The time that a base spends on one storage. When that ends, this holds the edge that the base then had.
pub(crate) type Era = OnceLock<Option<Edge>>;

/// A view's tie to the tensor that its chain of views starts from.
#[derive(Clone)]
pub(crate) struct View {
    pub base: Arc<Cell>,
    /// Which of the base's elements it shows.
    pub region: Region,
    pub era: Arc<Era>,
    /// False if it was made with grad mode off.
    pub tracked: bool,
    /// Whether backward reads its values as they are then, rather than as they were.
    pub unsaved: bool,
}

impl View {
    /// The edge that the view should have, if it is not `current`: the base's history may have changed.
    pub fn renewed_edge(&self, current: Option<&Edge>) -> Option<Option<Edge>> {
        let base = self.base.state.lock();
        let followed = self.era.get().map_or(base.live_edge(), Option::as_ref);
        let is_stale = self.tracked && current.and_then(Edge::viewed_base) != followed;
        is_stale.then(|| followed.map(|edge| Edge::view(edge.clone(), self.region.clone(), None)))
    }
}

impl Tensor {
    /// The view that `change` makes of any layout of this tensor's shape, or `None` if strides cannot express it.
    pub(crate) fn try_view(&self, change: impl Fn(&Layout) -> Option<Layout>) -> Result<Option<Self>> {
        let cell = self.cell()?;
        let mut state = cell.state.lock();
        let Some(layout) = change(&state.layout) else { return Ok(None) };
        check_shape(&layout.shape)?;
        let edge = if is_grad_enabled() { cell.edge(&mut state) } else { None };
        let mut view = state.view.clone().unwrap_or_else(|| {
            let frame = state.layout.compacted();
            let region = Region { window: frame.clone(), frame };
            Box::new(View {
                base: cell.clone(),
                region,
                era: state.era.get_or_insert_default().clone(),
                tracked: true,
                unsaved: false,
            })
        });
        view.tracked &= is_grad_enabled();
        // The same elements, as seen from this tensor rather than from the base.
        let from_parent = || {
            let frame = Layout::contiguous(&state.layout.shape);
            Region { window: change(&frame).expect("a contiguous layout has every view"), frame }
        };
        let mut new = CellState { cut: state.cut, ..CellState::new(state.storage.clone(), layout.into()) };
        match change(&view.region.window) {
            Some(window) => {
                view.region.window = window;
                new.edge = edge.map(|edge| match edge.viewed_base().filter(|_| state.view.is_some()) {
                    Some(base) => Edge::view(base.clone(), view.region.clone(), Some((edge.clone(), from_parent()))),
                    None => Edge::view(edge, view.region.clone(), None),
                });
                new.view = Some(view);
            }
            // Only a base whose own elements overlap has views that are no region of it. They cannot be written, so
            // they have no history to follow.
            None => new.edge = edge.map(|edge| Edge::view(edge, from_parent(), None)),
        }
        Ok(Some(Self::from_state(HandleKind::View, new)))
    }

    pub(crate) fn viewed(&self, change: impl Fn(&Layout) -> Layout) -> Result<Self> {
        Ok(self.try_view(|layout| Some(change(layout)))?.expect("the change gives a layout"))
    }

    /// A view of the whole tensor whose values backward reads as they are *then*, not as they were in the forward pass.
    ///
    /// This is the one way to make a write change a gradient, as feedback alignment, straight-through quantisation and
    /// stale-weight pipelines intend. It acts on the ops that take this view, or a view of it, as their operand.
    #[track_caller]
    pub fn current_in_backward(&self) -> Self {
        Self::op("current_in_backward", || {
            let view = self.viewed(Layout::clone)?;
            view.cell()?.state.lock().view.iter_mut().for_each(|view| view.unsaved = true);
            Ok(view)
        })
    }

    /// Whether this is a view of another tensor. A detached tensor shares storage, but is no view.
    pub fn is_view(&self) -> Result<bool> {
        Ok(self.cell()?.state.lock().view.is_some())
    }

    /// The tensor that this view's chain of views starts from.
    #[track_caller]
    pub fn base(&self) -> Result<Option<Self>> {
        as_op("base", || Ok(self.cell()?.state.lock().view.as_ref().map(|view| Self::from_cell(view.base.clone()))))
    }
}
