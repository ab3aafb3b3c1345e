//! The writes of one optimizer step, made together or not at all.

use tenure_graph::{DType, Pointwise};

use crate::autograd::Rows;
use crate::record::{self, Array, Faults};
use crate::undo::{self, Undo};
use crate::{Device, Result, Tensor, as_op, nan, no_grad};

enum Change {
    Set(Array),
    AddRows(Vec<Rows>),
}

/// The writes of one optimizer step, to weights and to state.
///
/// They are ordinary tracked writes without history. If a new value depends on a fault that only the device can see,
/// such as an index out of range, the device skips them all, and a later step reports the fault.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (weight, mut update) = (Param::new(Tensor::ones([2], &device)), tenure::Update::default());
/// update.set(&weight, &weight * 0.5)?;
/// update.commit()?;
/// assert_eq!(weight.to_vec::<f32>()?, [0.5; 2]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Default)]
pub struct Update {
    changes: Vec<(Tensor, Change)>,
    /// Whether a later change to an element replaces an earlier one.
    replaces: bool,
    /// A bool that skips the changes that are added while it is set.
    condition: Option<Array>,
}

impl Update {
    /// An update whose values are given outright, so that of two changes to one element the later wins.
    pub fn replacing() -> Self {
        Self { replaces: true, ..Self::default() }
    }

    /// Has `tensor` take the values of `new`. Changes to elements that several tensors share add up, unless
    /// the update is [replacing](Self::replacing).
    #[track_caller]
    pub fn set(&mut self, tensor: &Tensor, new: Tensor) -> Result<()> {
        as_op("update", || {
            tensor.check_writable()?;
            nan::check(&new, "a value that it would store");
            let (old, new) = (tensor.array()?, new.array()?);
            ensure!(
                old.shape() == new.shape(),
                Shape,
                "values of shape {:?} do not fit a tensor of shape {:?}",
                new.shape(),
                old.shape()
            );
            ensure!(old.dtype() == new.dtype(), DType, "{} values do not fit a tensor of {}", new.dtype(), old.dtype());
            ensure!(
                old.device() == new.device(),
                Device,
                "values on {} do not fit a tensor on {}",
                new.device(),
                old.device()
            );
            let kept = |skip: &Array| Array::map(Pointwise::Select, new.dtype(), &[skip, &old, &new]);
            let new = self.condition.as_ref().map_or(Ok(new.clone()), kept)?;
            self.changes.push((tensor.share(), Change::Set(new)));
            Ok(())
        })
    }

    /// Has `scale` times its gradient added to `tensor`. For an embedding this touches only the rows that were looked
    /// up.
    #[track_caller]
    pub fn add_gradient(&mut self, tensor: &Tensor, scale: &Tensor) -> Result<()> {
        as_op("update", || {
            let _untracked = no_grad();
            let scaled = |list: &Rows| Rows { index: list.index.share(), rows: &list.rows * scale };
            let state = tensor.cell()?.state.lock();
            let sparse = state
                .gradient
                .as_ref()
                .filter(|gradient| gradient.dense.is_none() && self.condition.is_none() && !nan::is_searching());
            let lists = sparse.map(|gradient| gradient.rows.iter().map(scaled).collect());
            drop(state);
            match lists {
                Some(lists) => {
                    tensor.check_writable().map(|()| self.changes.push((tensor.share(), Change::AddRows(lists))))
                }
                None => tensor.grad()?.map_or(Ok(()), |gradient| self.set(tensor, tensor.add_scaled(gradient, scale))),
            }
        })
    }

    /// Has the device skip the changes that are added from now on, if the one bool `flag` turns out true.
    #[track_caller]
    pub fn skip_later_changes_if(&mut self, flag: &Tensor) -> Result<()> {
        as_op("update", || {
            ensure!(self.condition.is_none(), Argument, "an update can have only one condition");
            self.condition = Some(flag.to_dtype(DType::Bool).view(()).array()?);
            Ok(())
        })
    }

    /// Makes the writes and submits all of this thread's pending work, without waiting. On failure nothing is written.
    #[track_caller]
    pub fn commit(self) -> Result<()> {
        as_op("update", || record::report_skipped_steps(None).and_then(|()| self.make(true)))
    }

    /// Makes the writes and submits nothing, for statistics that a forward pass keeps.
    #[track_caller]
    pub fn record(self) -> Result<()> {
        self.make(false)
    }

    #[track_caller]
    fn make(self, submits: bool) -> Result<()> {
        as_op("update", || {
            nan::verdict()?;
            let (_untracked, replaces) = (no_grad(), self.replaces);
            let mut devices: Vec<Device> = Vec::new();
            for (tensor, _) in &self.changes {
                let device = tensor.device()?;
                devices.extend((!devices.contains(&device)).then_some(device));
            }
            let faults = self.faults()?;
            if devices.len() > 1 {
                faults.check()?;
                // One device cannot take back its writes when another fails, so the new values are computed first.
                devices.iter().filter(|_| submits).try_for_each(record::flush)?;
            }
            let mut undo = Vec::with_capacity(self.changes.len());
            let written = faults.guard().and_then(|skip| self.write(skip, &mut undo));
            let result = written.and_then(|()| devices.iter().filter(|_| submits).try_for_each(record::flush));
            match result {
                Ok(()) if submits => faults.watch(),
                Ok(()) if replaces => {}
                Ok(()) => undo::remember_statistics(undo),
                Err(_) => undo::restore(&undo),
            }
            result
        })
    }

    fn faults(&self) -> Result<Faults> {
        let mut sets = Vec::new();
        for (_, change) in &self.changes {
            match change {
                Change::Set(new) => sets.push(new.value.faults.clone()),
                Change::AddRows(lists) => {
                    for tensor in lists.iter().flat_map(|list| [&list.index, &list.rows]) {
                        sets.push(tensor.array()?.value.faults.clone());
                    }
                }
            }
        }
        Faults::union(sets.iter())
    }

    /// Writes everything, unless the bool `skip` turns out true on the device.
    fn write(self, skip: Option<Array>, undo: &mut Vec<Undo>) -> Result<()> {
        let guarded = |new: Array, otherwise: &Array| match &skip {
            Some(skip) => {
                Array::map(Pointwise::Select, new.dtype(), &[skip, otherwise, &new])?.with_faults(Faults::default())
            }
            None => Ok(new),
        };
        let before = self.changes.iter().map(|(tensor, _)| tensor.array()).collect::<Result<Vec<_>>>()?;
        for ((tensor, change), before) in self.changes.into_iter().zip(before) {
            let (old, storage) = (tensor.array()?, tensor.storage()?);
            let new = match change {
                Change::Set(new) if self.replaces || old.value.is(&before.value) => guarded(new, &old)?,
                // An earlier change wrote this storage. Where the two overlap, they add up, as they would in turn.
                Change::Set(new) => {
                    let earlier = Array::map(Pointwise::Sub, old.dtype(), &[&old, &before])?;
                    guarded(Array::map(Pointwise::Add, old.dtype(), &[&new, &earlier])?, &old)?
                }
                Change::AddRows(lists) => {
                    let zero = Array::scalar(old.device(), old.dtype(), 0.0);
                    let add = |total: Tensor, Rows { index, rows }: &Rows| {
                        let (index, rows) = (guarded(index.array()?, &index.array()?)?, guarded(rows.array()?, &zero)?);
                        total.add_slices(0, &Tensor::from_array(index), &Tensor::from_array(rows))
                    };
                    lists.iter().try_fold(tensor.share(), add)?.array()?
                }
            };
            let (version, writer) = (tensor.version()?, tensor.last_writer()?);
            tensor.overwrite(&new)?;
            drop(before);
            undo.push(Undo::new(&storage, old.value, version, writer));
        }
        Ok(())
    }
}
