//! Batches that worker threads read, collate and upload while the loop trains.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::JoinHandle;

use tenure_core::{Device, Error, ErrorKind, Result, as_op, ensure};

use super::order::{Order, mix};
use super::{Collate, Loader};

/// Batches that each worker may have ready, besides the one that it is making.
const PREFETCH: usize = 1;

/// Why a sample could not be made. `?` converts any error to this.
///
/// ```
/// fn label(text: &str) -> Result<i32, tenure::data::SampleError> {
///     Ok(text.trim().parse()?)
/// }
/// ```
pub type SampleError = Box<dyn std::error::Error + Send + Sync>;

/// Samples on the host, by number. A `Vec` of samples is one.
///
/// ```
/// # use tenure_core::Device;
/// # use tenure_nn::data::*;
/// struct Counting;
///
/// impl Dataset for Counting {
///     type Sample = (Sequence<i32>, f32);
///
///     fn len(&self) -> usize {
///         10
///     }
///
///     fn sample(&self, index: usize, _seed: u64) -> Result<Self::Sample, SampleError> {
///         Ok((Sequence((0..=index as i32).collect()), index as f32))
///     }
/// }
///
/// let mut loader = Loader::from_dataset(Counting, 4, &Device::best()?)?.in_order();
/// let (sequences, _targets) = loader.epoch().next().unwrap()?;
/// assert_eq!(sequences.lengths(), [1, 2, 3, 4]);
/// # Ok::<(), tenure_core::Error>(())
/// ```
#[allow(clippy::len_without_is_empty, reason = "nothing asks")]
pub trait Dataset: Send + Sync + 'static {
    /// One sample.
    type Sample: Collate;

    /// The number of samples.
    fn len(&self) -> usize;

    /// One sample. Draw any augmentation from `seed`, which depends only on the loader's seed, the epoch and `index`.
    fn sample(&self, index: usize, seed: u64) -> Result<Self::Sample, SampleError>;
}

impl<T: Collate + Clone + Send + Sync + 'static> Dataset for Vec<T> {
    type Sample = T;

    fn len(&self) -> usize {
        Vec::len(self)
    }

    fn sample(&self, index: usize, _: u64) -> Result<T, SampleError> {
        Ok(self.get(index).ok_or("there is no such sample")?.clone())
    }
}

/// What a [`Loader`] of a [`Dataset`] holds.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let loader: Loader<tenure::data::Workers<Vec<f32>>> = Loader::from_dataset(vec![0.0; 100], 8, &device)?.workers(2);
/// # Ok::<(), tenure::Error>(())
/// ```
pub struct Workers<D> {
    dataset: Arc<D>,
    device: Device,
    threads: usize,
}

/// The workers of one epoch. None outlives it, or it might still be uploading while the process ends.
struct Crew<T> {
    batches: Vec<Receiver<Result<T>>>,
    threads: Vec<JoinHandle<()>>,
    is_dismissed: Arc<AtomicBool>,
}

impl<T> Crew<T> {
    /// The workers take the batches in turn.
    fn receive(&self, turn: usize) -> Result<T> {
        let received = self.batches[turn % self.batches.len()].recv();
        received.unwrap_or_else(|_| Err(Error::new(ErrorKind::Data, "a worker thread could not be started")))
    }
}

impl<T> Drop for Crew<T> {
    fn drop(&mut self) {
        self.is_dismissed.store(true, Relaxed);
        self.batches.clear();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

/// `work`, with its error or panic as an error about `what`.
fn guarded<T>(what: impl Fn() -> String, work: impl FnOnce() -> Result<T, SampleError>) -> Result<T> {
    let cause = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(result)) => return Ok(result),
        Ok(Err(error)) => {
            let chain = std::iter::successors(Some(&*error as &dyn std::error::Error), |error| error.source());
            chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
        }
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            format!("it panicked: {}", text.unwrap_or("with no message"))
        }
    };
    Err(Error::new(ErrorKind::Data, format!("cannot load {}: {cause}", what())))
}

impl<D: Dataset> Loader<Workers<D>> {
    /// A shuffling loader with a worker for each core, up to four. Its last batch may be short.
    #[track_caller]
    pub fn from_dataset(dataset: D, batch_size: usize, device: &Device) -> Result<Self> {
        let order = as_op("Loader::from_dataset", || Order::new(dataset.len(), batch_size))?;
        let threads = std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(4);
        Ok(Self { source: Workers { dataset: Arc::new(dataset), device: device.clone(), threads }, order })
    }

    /// This loader with another number of workers, at least one. The batches are the same for any number.
    #[must_use]
    pub fn workers(mut self, threads: usize) -> Self {
        self.source.threads = threads.max(1);
        self
    }

    /// The batches of the next epoch. A sample's error or panic is the error of its batch, and later batches still come.
    /// Dropping this waits for each worker to finish the sample that it is on.
    pub fn epoch(&mut self) -> impl ExactSizeIterator<Item = Result<<D::Sample as Collate>::Batch>> + use<D> {
        let epoch = self.order.begin();
        let (samples, shard, seed) = (Arc::new(epoch.samples()), epoch.shard, !epoch.seed);
        let (first, threads) = (epoch.batches.start, self.source.threads.min(epoch.batches.len()));
        let mut crew = Crew { batches: Vec::new(), threads: Vec::new(), is_dismissed: Arc::default() };
        for worker in 0..threads {
            let (dataset, device) = (self.source.dataset.clone(), self.source.device.clone());
            let (samples, is_dismissed) = (samples.clone(), crew.is_dismissed.clone());
            let make = move |places: Range<usize>| {
                let indices = &samples[places];
                let get = |&index: &i32| {
                    ensure!(!is_dismissed.load(Relaxed), Data, "the epoch is over");
                    guarded(|| format!("sample {index}"), || dataset.sample(index as usize, mix(seed, index as u64)))
                };
                let read = indices.iter().map(get).collect::<Result<Vec<_>>>()?;
                guarded(|| format!("the batch of samples {indices:?}"), || Ok(D::Sample::collate(read, &device)?))
            };
            let (sender, receiver) = sync_channel(PREFETCH);
            let mut batches = epoch.batches.clone().skip(worker).step_by(threads);
            let work = move || drop(batches.try_for_each(|batch| sender.send(shard.make(batch, &make))));
            // If the thread cannot start, its sender is dropped, and each of its batches says so.
            crew.threads.extend(std::thread::Builder::new().name("tenure-loader".into()).spawn(work));
            crew.batches.push(receiver);
        }
        epoch.map(move |batch| crew.receive(batch - first))
    }
}
