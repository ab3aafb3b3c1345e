//! Aliases and copies, and the questions that tell them apart.

use std::sync::Arc;

use super::{CellState, HandleKind, Storage, Tensor};
use crate::autograd::{Input, Uses};
use crate::record::{Array, Value};
use crate::{Device, Result, Site, as_op};

impl Clone for Tensor {
    /// A copy with its own storage, whose history continues this one's. It is free until one of the two is written.
    #[track_caller]
    fn clone(&self) -> Self {
        Self::op("clone", || {
            let input = Input::of(self)?;
            Self::derived(input.array.compact()?, [input], Uses::NOTHING, |backward, _| backward.grad().share())
        })
    }
}

impl Array {
    fn copied_to(&self, device: &Device) -> Result<Self> {
        if self.device() == device {
            return self.compact();
        }
        Ok(Self::new(Value::upload(device, self.dtype(), &self.read(|word| word)?)?, self.shape()))
    }
}

impl Tensor {
    /// Another handle on this very tensor: the same storage, history and gradient, now and after any change.
    pub fn share(&self) -> Self {
        Self(self.0.clone())
    }

    /// Whether both are handles on one tensor, as after [`Self::share`].
    pub fn is(&self, other: &Self) -> bool {
        matches!((&self.0, &other.0), (Ok(a), Ok(b)) if Arc::ptr_eq(a, b))
    }

    /// A number that is the same for all handles on one tensor, and differs from that of any other live tensor.
    pub fn id(&self) -> Result<usize> {
        Ok(Arc::as_ptr(self.cell()?).addr())
    }

    /// A new tensor on the same elements, with no history. A write through it changes this tensor's values, but neither
    /// its history nor any gradient.
    #[track_caller]
    pub fn detach(&self) -> Self {
        Self::op("detach", || {
            let state = self.cell()?.state.lock();
            Ok(Self::from_state(HandleKind::Alias, CellState::new(state.storage.clone(), state.layout.clone())))
        })
    }

    /// The same as [`Self::detach`].
    #[track_caller]
    pub fn data(&self) -> Self {
        as_op("data", || self.detach())
    }

    /// Points this tensor at the elements of `source`, as PyTorch's `tensor.data = source` does.
    ///
    /// It keeps its gradient and its place in existing graphs, so while it requires grad the shape, dtype and device
    /// must stay the same. Its earlier views and aliases keep the old storage.
    #[track_caller]
    pub fn set_data(&mut self, source: &Self) -> Result<()> {
        as_op("set_data", || {
            ensure!(
                !self.is_view()?,
                Aliasing,
                "a view follows its base and cannot be pointed elsewhere; `detach` it first"
            );
            let (old, new) = (self.array()?, source.array()?);
            if self.requires_grad()? {
                ensure!(
                    old.shape() == new.shape(),
                    Shape,
                    "a tensor of shape {:?} that requires grad cannot become {:?}",
                    old.shape(),
                    new.shape()
                );
                ensure!(old.dtype() == new.dtype(), DType, "a tensor that requires grad cannot become {}", new.dtype());
                ensure!(
                    old.device() == new.device(),
                    Device,
                    "the source is on {}; move this tensor with `move_to`",
                    new.device()
                );
            }
            let storage = source.storage()?;
            let mut state = self.cell()?.state.lock();
            if (old.shape(), old.dtype(), old.device()) != (new.shape(), new.dtype(), new.device()) {
                (state.edge, state.gradient) = (None, None);
            }
            state.repoint(HandleKind::Alias, storage, new.layout);
            Ok(())
        })
    }

    /// An independent copy on `device`, even if that is this tensor's own. It has no history and no gradient.
    #[track_caller]
    pub fn to_device(&self, device: &Device) -> Self {
        Self::op("to_device", || {
            let copy = Self::from_array(self.array()?.copied_to(device)?);
            let cut = if self.requires_grad()? { Some(Site::current()) } else { self.cell()?.state.lock().cut };
            copy.cell()?.state.lock().cut = cut;
            Ok(copy)
        })
    }

    /// Moves leaves to `device` in place, with their gradients. Every handle on them follows, so optimizers and tied
    /// weights do; earlier views and aliases stay behind. If one cannot be moved, none is.
    #[track_caller]
    pub fn move_to(tensors: &mut [Self], device: &Device) -> Result<()> {
        as_op("move_to", || {
            let mut moving = Vec::new();
            for tensor in tensors.iter() {
                ensure!(tensor.is_leaf()?, Aliasing, "a tensor with history cannot be moved; copy it with `to_device`");
                if tensor.device()? != *device {
                    moving.push((tensor.storage()?, tensor.id()?, tensor));
                }
            }
            moving.sort_by_key(|(storage, id, _)| (Arc::as_ptr(storage), *id));
            moving.dedup_by_key(|(_, id, _)| *id);
            let mut moves = Vec::new();
            for sharers in moving.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)) {
                // Tensors on one storage stay on one.
                let (first, is_alone) = (sharers[0].2.array()?, sharers.len() == 1);
                let copy = if is_alone { first } else { Array::whole(first.value) }.copied_to(device)?;
                let storage = Storage::new(copy.value);
                for (_, _, tensor) in sharers {
                    let gradient = tensor.grad()?.map(|gradient| gradient.array()?.copied_to(device)).transpose()?;
                    let (kind, layout) = if is_alone {
                        (HandleKind::Owner, copy.layout.clone())
                    } else {
                        (HandleKind::Alias, tensor.layout()?)
                    };
                    moves.push((tensor.cell()?, kind, storage.clone(), layout, gradient));
                }
            }
            for (cell, kind, storage, layout, gradient) in moves {
                let mut state = cell.state.lock();
                state.gradient = gradient.map(|gradient| Box::new(Self::from_array(gradient).into()));
                state.repoint(kind, storage, layout);
            }
            Ok(())
        })
    }

    pub(crate) fn storage(&self) -> Result<Arc<Storage>> {
        Ok(self.cell()?.state.lock().storage.clone())
    }

    /// Whether both are on one storage, even if on different elements of it.
    pub fn shares_storage(&self, other: &Self) -> Result<bool> {
        Ok(Arc::ptr_eq(&self.storage()?, &other.storage()?))
    }

    /// Whether a write to one could change the other: they have an element in common.
    pub fn overlaps(&self, other: &Self) -> Result<bool> {
        Ok(self.shares_storage(other)? && self.layout()?.overlaps(&*other.layout()?))
    }

    /// How often the storage has been written, through any tensor.
    pub fn version(&self) -> Result<u64> {
        Ok(self.storage()?.contents.lock().version)
    }

    /// The op and line of the last write to the storage, through any tensor.
    pub fn last_writer(&self) -> Result<Option<Site>> {
        Ok(self.storage()?.contents.lock().writer)
    }
}
