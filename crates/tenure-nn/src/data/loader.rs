//! Batches from data that is already on the device.

use tenure_core::{Device, Generator, Result, Tensor, as_op, ensure, with_default_generator};

/// A tensor, or a tuple of them, whose first dim counts samples.
pub trait Samples: Sized {
    /// The number of samples and the device that they are on.
    fn count(&self) -> Result<(usize, Device)>;

    /// The samples that the vector `index` names.
    fn take(&self, index: &Tensor) -> Result<Self>;
}

impl Samples for Tensor {
    fn count(&self) -> Result<(usize, Device)> {
        Ok((self.size(0)?, self.device()?))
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

            fn take(&self, index: &Tensor) -> Result<Self> {
                Ok(($(self.$field.take(index)?,)*))
            }
        }
    )*};
}

tuple_samples!((A 0, B 1) (A 0, B 1, C 2));

/// Cuts samples into batches, in a new random order each epoch. Only the order travels from the host.
pub struct Loader<S> {
    samples: S,
    count: usize,
    device: Device,
    batch_size: usize,
    drop_last: bool,
    shuffler: Option<Generator>,
}

impl<S: Samples> Loader<S> {
    /// A shuffling loader, seeded from the thread's default generator. Its last batch may be short.
    #[track_caller]
    pub fn new(samples: S, batch_size: usize) -> Result<Self> {
        as_op("Loader::new", || {
            ensure!(batch_size > 0, Argument, "a batch must have at least one sample");
            let (count, device) = samples.count()?;
            Ok(Self {
                samples,
                count,
                device,
                batch_size,
                drop_last: false,
                shuffler: Some(with_default_generator(Generator::fork)),
            })
        })
    }

    /// This loader with orders that depend on `seed` alone.
    #[must_use]
    pub fn seeded(self, seed: u64) -> Self {
        Self { shuffler: Some(Generator::new(seed)), ..self }
    }

    /// This loader without shuffling.
    #[must_use]
    pub fn in_order(self) -> Self {
        Self { shuffler: None, ..self }
    }

    /// This loader without a short last batch.
    #[must_use]
    pub fn drop_last(self) -> Self {
        Self { drop_last: true, ..self }
    }

    /// The number of batches in an epoch.
    pub fn batches(&self) -> usize {
        if self.drop_last { self.count / self.batch_size } else { self.count.div_ceil(self.batch_size) }
    }

    /// The batches of the next epoch. Each is a copy, so a write to it leaves the data alone.
    pub fn epoch(&mut self) -> impl ExactSizeIterator<Item = Result<S>> {
        let order = match &mut self.shuffler {
            Some(shuffler) => shuffler.randperm(self.count, &self.device),
            None => Tensor::arange(self.count, &self.device),
        };
        (0..self.batches()).map(move |batch| {
            let start = batch * self.batch_size;
            self.samples.take(&order.narrow(0, start as isize, self.batch_size.min(self.count - start)))
        })
    }
}
