//! The one path by which elements are written.

use super::{Tensor, strict};
use crate::autograd::{Edge, Input, is_grad_enabled};
use crate::record::Array;
use crate::{Result, nan};

impl Tensor {
    /// Fails unless the elements may be written, whatever the grad mode.
    pub(crate) fn check_writable(&self) -> Result<()> {
        let layout = self.layout()?;
        ensure!(
            !layout.may_repeat(),
            Overlap,
            "elements of the destination (shape {:?}, strides {:?}) overlap in memory; write to a `clone` of it",
            layout.shape,
            layout.strides
        );
        strict::check_write(self.cell()?)
    }

    /// Replaces the elements with `source`, broadcast. With grad mode on, the base's history becomes that of a base
    /// with these elements replaced. `continues` says that the source was computed from this tensor, and has its
    /// history.
    pub(crate) fn assign(&mut self, source: Input, continues: bool) -> Result<()> {
        self.check_writable()?;
        let cell = self.cell()?;
        let (storage, layout, view) = {
            let state = cell.state.lock();
            (state.storage.clone(), state.layout.clone(), state.view.clone())
        };
        let base = view.as_ref().map_or(cell, |view| &view.base);
        let source_edge = source.edge.filter(|_| storage.dtype.is_float());
        if is_grad_enabled() {
            let state = base.state.lock();
            ensure!(
                !state.live_edge().is_some_and(|edge| edge.node.is_leaf()),
                InplaceLeaf,
                "a leaf that requires grad, or a view of one, cannot be written with grad mode on; use \
                 `no_grad` or `detach`"
            );
            if let Some(view) = view.as_ref().filter(|_| state.live_edge().is_some() || source_edge.is_some()) {
                ensure!(
                    view.tracked && view.era.get().is_none(),
                    Aliasing,
                    "this view was made with grad mode off, or before `set_data` on its base, so a write to it \
                     can have no history; make the view again"
                );
                ensure!(
                    !state.layout.may_repeat(),
                    Overlap,
                    "elements of this view's base overlap in memory, so a write to it can have no history"
                );
            }
        }

        // A fault in the source must not spoil the destination, so its checks are waited for.
        let own_faults = storage.contents.lock().value.faults.clone();
        source.array.value.faults.without(&own_faults).check()?;
        self.overwrite(&source.array)?;
        // The old history is read and replaced under one lock, since another thread may write another view meanwhile.
        let mut state = base.state.lock();
        state.cut = state.cut.or(source.cut);
        let old = state.live_edge().cloned();
        if is_grad_enabled() && (old.is_some() || source_edge.is_some()) {
            let history = match view.as_ref().map(|view| view.region.clone()) {
                None if continues && source_edge.as_ref().is_none_or(|edge| edge.dtype() == storage.dtype) => {
                    source_edge
                }
                region => Some(Edge::replaced(old, region, source_edge, &layout.shape, storage.dtype)),
            };
            base.set_edge(&mut state, history);
        }
        Ok(())
    }

    /// Replaces the values alone. The caller has checked that they may be written.
    pub(crate) fn overwrite(&self, source: &Array) -> Result<()> {
        let state = self.cell()?.state.lock();
        let mut contents = state.storage.contents.lock();
        let written = Array { value: contents.readable()?.clone(), layout: state.layout.clone() }.written(source)?;
        contents.replace(written);
        nan::note(self.cell()?);
        Ok(())
    }
}
