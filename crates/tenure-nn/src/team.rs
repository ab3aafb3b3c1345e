//! What optimizers, loaders and checkpoints know of other ranks. The feature `mpi` provides it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tenure_core::{Error, Result, ensure};

use crate::nn::Named;

/// The processes of a job, of which there are at least two.
pub(crate) trait Team: Send + Sync {
    fn rank(&self) -> usize;

    fn size(&self) -> usize;

    /// Notes that a sharded loader has handed out a batch.
    fn count_batch(&self);

    /// Waits until the first rank has written whatever it is writing.
    fn meet_to_load(&self) -> Result<()>;

    /// Fails on every rank unless all have read a file with this checksum.
    fn agree_on_file(&self, checksum: Result<&str, &Error>) -> Result<()>;
}

/// Keeps one optimizer's parameters the same on all ranks.
pub(crate) trait Exchange: Send + Sync {
    fn team(&self) -> Arc<dyn Team>;

    fn has(&self, parameter: &Named) -> bool;

    /// Averages the gradients, unless that has been done and none has changed.
    fn average(&self) -> Result<()>;

    /// Takes the gradients as they now are for averaged, after a change that every rank made alike.
    fn accept(&self) -> Result<()>;

    /// Runs a step, which all ranks must take with the same `settings`.
    fn step(&self, settings: &[u64], step: &mut dyn FnMut() -> Result<()>) -> Result<()>;
}

/// Every exchange, since clipping is given parameters and not their optimizer.
pub(crate) static EXCHANGES: Mutex<Vec<Weak<dyn Exchange>>> = Mutex::new(Vec::new());

/// Runs `change` on the gradients of `parameters` as one process with the whole batch would have them.
pub(crate) fn on_averaged<T>(parameters: &[Named], change: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut exchanges: Vec<_> = EXCHANGES.lock().iter().filter_map(Weak::upgrade).collect();
    exchanges.retain(|exchange| parameters.iter().any(|parameter| exchange.has(parameter)));
    for parameter in parameters.iter().filter(|_| !exchanges.is_empty()) {
        ensure!(
            !parameter.has_grad()? || exchanges.iter().any(|exchange| exchange.has(parameter)),
            Distributed,
            "{:?} is in no data-parallel optimizer, so its gradient differs between ranks; freeze it, or leave it out",
            parameter.name
        );
    }
    exchanges.iter().try_for_each(|exchange| exchange.average())?;
    let result = change()?;
    exchanges.iter().try_for_each(|exchange| exchange.accept()).map(|()| result)
}
