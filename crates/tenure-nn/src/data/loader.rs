//! The loader, and its batches from data that is already on the device.

use tenure_core::{Device, Result, Tensor, as_op, ensure};

use super::order::Order;

/// A tensor, or a tuple of them, whose first dim counts samples.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let samples = (Tensor::ones([10, 3], &device), Tensor::arange(10, &device));
/// let (inputs, labels) = Loader::new(samples, 4)?.epoch().next().unwrap()?;
/// assert_eq!((inputs.shape()?, labels.shape()?), (vec![4, 3], vec![4]));
/// # Ok::<(), tenure::Error>(())
/// ```
pub trait Samples: Sized {
    /// The number of samples and the device that they are on.
    fn count(&self) -> Result<(usize, Device)>;

    /// Other handles on the same tensors.
    fn share(&self) -> Self;

    /// The samples that the vector `index` names.
    fn take(&self, index: &Tensor) -> Result<Self>;
}

impl Samples for Tensor {
    fn count(&self) -> Result<(usize, Device)> {
        Ok((self.size(0)?, self.device()?))
    }

    fn share(&self) -> Self {
        Tensor::share(self)
    }

    fn take(&self, index: &Tensor) -> Result<Self> {
        let batch = self.index_select(0, index);
        batch.check().map(|()| batch)
    }
}

macro_rules! tuple_samples {
    ($(($($type:ident $field:tt),*))*) => {$(
        impl<$($type: Samples),*> Samples for ($($type,)*) {
            fn count(&self) -> Result<(usize, Device)> {
                let parts = [$(self.$field.count()?),*];
                let counts = parts.each_ref().map(|part| part.0);
                ensure!(counts.iter().all(|&count| count == counts[0]), Shape, "the parts have {counts:?} samples");
                ensure!(parts.iter().all(|part| part.1 == parts[0].1), Device, "the parts are on different devices");
                Ok(parts[0].clone())
            }

            fn share(&self) -> Self {
                ($(self.$field.share(),)*)
            }

            fn take(&self, index: &Tensor) -> Result<Self> {
                Ok(($(self.$field.take(index)?,)*))
            }
        }
    )*};
}

tuple_samples!((A 0, B 1) (A 0, B 1, C 2));

/// Cuts samples into batches, in a new random order each epoch.
///
/// [`Self::new`] takes tensors that are on the device already, so that only the order travels from the host.
/// [`Self::from_dataset`] reads samples on worker threads. Either is seeded from the thread's default generator.
///
/// ```
/// # use tenure_core::{Device, Tensor};
/// # use tenure_nn::data::Loader;
/// let mut loader = Loader::new(Tensor::zeros([10, 3], &Device::best()?), 4)?;
/// while loader.epochs_done() < 2 {
///     for batch in loader.epoch() {
///         assert!(batch?.size(0)? <= 4);
///     }
/// }
/// # Ok::<(), tenure_core::Error>(())
/// ```
pub struct Loader<S> {
    pub(super) source: S,
    pub(crate) order: Order,
}

impl<S> Loader<S> {
    /// This loader with orders that depend on `seed` alone.
    #[must_use]
    pub fn seeded(mut self, seed: u64) -> Self {
        self.order.seed = seed;
        self
    }

    /// This loader without shuffling.
    #[must_use]
    pub fn in_order(mut self) -> Self {
        self.order.batching.shuffle = false;
        self
    }

    /// This loader without a short last batch.
    #[must_use]
    pub fn drop_last(mut self) -> Self {
        self.order.batching.drop_last = true;
        self
    }

    /// The number of batches in an epoch.
    pub fn batches(&self) -> usize {
        self.order.batching.batches()
    }

    /// The epochs whose iterators have been dropped, at their end or before.
    pub fn epochs_done(&self) -> u64 {
        self.order.epochs_done()
    }
}

impl<S: Samples> Loader<S> {
    /// A shuffling loader of tensors. Its last batch may be short.
    #[track_caller]
    pub fn new(samples: S, batch_size: usize) -> Result<Self> {
        as_op("Loader::new", || Ok(Self { order: Order::new(samples.count()?.0, batch_size)?, source: samples }))
    }

    /// The batches of the next epoch. Each is a copy, so a write to it leaves the data alone.
    pub fn epoch(&mut self) -> impl ExactSizeIterator<Item = Result<S>> + use<S> {
        let (epoch, samples) = (self.order.begin(), self.source.share());
        let (shard, order) = (epoch.shard, epoch.samples());
        let order =
            samples.count().map_or_else(Tensor::from, |(_, device)| Tensor::from_slice(&order, [order.len()], &device));
        epoch.map(move |batch| {
            shard.make(batch, |places| samples.take(&order.narrow(0, places.start as isize, places.len())))
        })
    }
}
