//! A tensor's own part in autograd: its flag, the gradient that it keeps, and hooks.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::node::{Kind, Node};
use super::{Edge, no_grad};
use crate::record::next_id;
use crate::tensor::{Cell, HandleKind};
use crate::{Result, Tensor, as_op};

pub(super) type HookFunction = Arc<dyn Fn(&Tensor) -> Option<Tensor> + Send + Sync>;

/// Something that wants the gradient of one result of a node.
#[derive(Clone)]
pub(crate) struct Watcher {
    pub(super) output: usize,
    pub(super) action: Action,
}

#[derive(Clone)]
pub(super) enum Action {
    Hook { id: u64, function: HookFunction },
    KeepIn(Weak<Cell>),
}

impl Edge {
    /// Has `cell` keep the gradients that arrive here.
    pub fn keep_in(&self, cell: &Arc<Cell>) {
        self.node.watchers.lock().push(Watcher { output: self.output, action: Action::KeepIn(Arc::downgrade(cell)) });
    }

    pub fn release(&self, cell: &Arc<Cell>) {
        self.node
            .watchers
            .lock()
            .retain(|watcher| !matches!(&watcher.action, Action::KeepIn(kept) if kept.as_ptr() == Arc::as_ptr(cell)));
    }
}

/// A registered gradient hook. Dropping this leaves the hook in place.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let x = Tensor::scalar(1.0, &device).with_grad();
/// let hook = x.register_hook(|gradient| Some(gradient.clamp(-1.0, 1.0)))?;
/// (&x * 5.0).backward()?;
/// hook.remove();
/// assert_eq!(x.grad()?.unwrap().item::<f32>()?, 1.0);
/// # Ok::<(), tenure::Error>(())
/// ```
pub struct Hook {
    node: Weak<Node>,
    id: u64,
}

impl Hook {
    /// Unregisters the hook.
    pub fn remove(self) {
        if let Some(node) = self.node.upgrade() {
            node.watchers.lock().retain(|watcher| !matches!(watcher.action, Action::Hook { id, .. } if id == self.id));
        }
    }
}

impl Tensor {
    pub(crate) fn edge(&self) -> Result<Option<Edge>> {
        let cell = self.cell()?;
        Ok(cell.edge(&mut cell.state.lock()))
    }

    /// The edge of a tensor that must require grad.
    pub(super) fn required_edge(&self) -> Result<Edge> {
        self.edge()?.ok_or_else(|| match self.cell().map(|cell| cell.state.lock().cut) {
            Ok(Some(cut)) => error!(
                NoHistory,
                "the tensor has no history, because a device copy never has any: it ends at {cut}. Call \
                 `requires_grad_` on the copy to train it there"
            ),
            _ => error!(
                NoHistory,
                "the tensor does not require grad: nothing that it was computed from does, or grad mode was off"
            ),
        })
    }

    /// Whether it has history or is a leaf that is flagged to get a gradient.
    pub fn requires_grad(&self) -> Result<bool> {
        Ok(self.edge()?.is_some())
    }

    /// Whether it has no history.
    pub fn is_leaf(&self) -> Result<bool> {
        Ok(self.edge()?.is_none_or(|edge| edge.node.is_leaf()))
    }

    /// Sets whether this leaf gets a gradient. The gradient that it has is kept.
    ///
    /// A view with no history becomes a leaf of its own, as if detached.
    #[track_caller]
    pub fn requires_grad_(&mut self, requires_grad: bool) -> Result<()> {
        as_op("requires_grad_", || {
            if !self.is_leaf()? {
                ensure!(requires_grad, Argument, "a tensor with history always requires grad; use `detach`");
                return Ok(());
            }
            ensure!(
                !requires_grad || self.dtype()?.is_float(),
                DType,
                "only floats can require grad, not {}",
                self.dtype()?
            );
            let cell = self.cell()?;
            let mut state = cell.state.lock();
            match state.edge.as_ref().map(|edge| &edge.node.kind) {
                Some(Kind::Leaf { enabled }) => enabled.store(requires_grad, Relaxed),
                _ if requires_grad => {
                    let leaf = Edge::leaf(&state.layout.shape, state.storage.dtype);
                    leaf.keep_in(cell);
                    state.edge = Some(leaf);
                    if state.view.take().is_some() {
                        state.kind = HandleKind::Alias;
                    }
                }
                _ => {}
            }
            Ok(())
        })
    }

    /// This tensor, flagged to get a gradient: [`Self::requires_grad_`] for use in an expression.
    #[track_caller]
    pub fn with_grad(mut self) -> Self {
        Self::op("with_grad", || self.requires_grad_(true).map(|()| self))
    }

    /// The gradient that backward passes have summed up. A write to it changes what an optimizer sees.
    #[track_caller]
    pub fn grad(&self) -> Result<Option<Self>> {
        as_op("grad", || {
            let _untracked = no_grad();
            let state = &mut *self.cell()?.state.lock();
            state.gradient.as_mut().map(|gradient| gradient.densify(&state.layout.shape).map(Self::share)).transpose()
        })
    }

    /// Whether it has a gradient.
    pub fn has_grad(&self) -> Result<bool> {
        Ok(self.cell()?.state.lock().gradient.is_some())
    }

    /// Replaces the gradient with a copy of `gradient`, which has this tensor's shape, dtype and device.
    #[track_caller]
    pub fn set_grad(&mut self, gradient: &Self) -> Result<()> {
        as_op("set_grad", || {
            gradient.check_gradient_of(&self.dims()?, &self.device()?)?;
            let copy = Self::from_array(gradient.array()?.compact()?);
            self.cell()?.state.lock().gradient = Some(Box::new(copy.into()));
            Ok(())
        })
    }

    /// Removes the gradient.
    pub fn zero_grad(&self) {
        if let Ok(cell) = self.cell() {
            cell.state.lock().gradient = None;
        }
    }

    /// Has this tensor keep its gradient although it is no leaf.
    #[track_caller]
    pub fn retain_grad(&self) -> Result<()> {
        as_op("retain_grad", || {
            let (edge, cell) = (self.required_edge()?, self.cell()?);
            if !edge.node.is_leaf() && !std::mem::replace(&mut cell.state.lock().retains_grad, true) {
                edge.keep_in(cell);
            }
            Ok(())
        })
    }

    /// Calls `hook` with the gradient of this tensor's present values, whenever a backward has summed it. If the hook
    /// gives a tensor, that takes the gradient's place.
    #[track_caller]
    pub fn register_hook(&self, hook: impl Fn(&Self) -> Option<Self> + Send + Sync + 'static) -> Result<Hook> {
        as_op("register_hook", || {
            let (Edge { node, output }, id) = (self.required_edge()?, next_id());
            node.watchers.lock().push(Watcher { output, action: Action::Hook { id, function: Arc::new(hook) } });
            Ok(Hook { node: Arc::downgrade(&node), id })
        })
    }

    /// Fails unless this could be the gradient of a tensor of `shape` on `device`.
    pub(super) fn check_gradient_of(&self, shape: &[usize], device: &crate::Device) -> Result<()> {
        let array = self.array()?;
        ensure!(
            array.shape() == shape,
            Shape,
            "a gradient of shape {:?} does not fit a tensor of shape {shape:?}",
            array.shape()
        );
        ensure!(array.dtype().is_float(), DType, "a gradient must be a float, not {}", array.dtype());
        ensure!(array.device() == device, Device, "a gradient on {} does not fit a tensor on {device}", array.device());
        Ok(())
    }
}
