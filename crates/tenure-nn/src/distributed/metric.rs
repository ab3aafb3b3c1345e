use tenure_core::{BatchWeight, DType, Result, Tensor, as_op, ensure, no_grad};

use super::World;

/// Numbers that are kept on the device before they are read.
const MAX_UNREAD: usize = 64;

/// The mean of a number over the samples of all ranks, such as a loss or an accuracy.
///
/// ```
/// # use tenure::prelude::*;
/// use tenure::distributed::{Metric, World};
///
/// let world = World::init()?;
/// let mut metric = Metric::new(&world);
/// for batch in Loader::new(Tensor::arange(5, &world.device()?), 4)?.sharded(&world)?.epoch() {
///     let batch = batch?;
///     metric.add(&batch.mean_all(), batch.size(0)?)?;
/// }
/// assert_eq!(metric.mean()?, 2.0);
/// # Ok::<(), tenure::Error>(())
/// ```
pub struct Metric {
    world: World,
    unread: Vec<(Tensor, usize)>,
    sum: f64,
    samples: f64,
}

impl Metric {
    /// No samples yet.
    pub fn new(world: &World) -> Self {
        Self { world: world.clone(), unread: Vec::new(), sum: 0.0, samples: 0.0 }
    }

    /// Adds the `mean` of this rank's `samples`. It passes over a batch that a sharded loader gave no weight, and it
    /// seldom waits for the device.
    #[track_caller]
    pub fn add(&mut self, mean: &Tensor, samples: usize) -> Result<()> {
        as_op("Metric::add", || {
            let _untracked = no_grad();
            ensure!(mean.numel()? == 1, Shape, "a tensor of shape {:?} is not one number", mean.shape()?);
            if self.unread.len() >= MAX_UNREAD {
                self.read()?;
            }
            if samples > 0 && BatchWeight::of(mean)? > 0.0 {
                self.unread.push((mean.view(1).to_dtype(DType::F32).clone(), samples));
            }
            Ok(())
        })
    }

    fn read(&mut self) -> Result<()> {
        let (means, counts): (Vec<_>, Vec<_>) = std::mem::take(&mut self.unread).into_iter().unzip();
        let means = if means.is_empty() { Vec::new() } else { Tensor::cat(&means, 0).to_vec::<f32>()? };
        for (mean, count) in means.into_iter().zip(counts) {
            self.sum += f64::from(mean) * count as f64;
            self.samples += count as f64;
        }
        Ok(())
    }

    /// The mean over all ranks, or NaN if none has a sample. All ranks must call it.
    #[track_caller]
    pub fn mean(&mut self) -> Result<f64> {
        as_op("Metric::mean", || {
            self.read()?;
            let all = self.world.gather_all("Metric::mean", &[self.sum, self.samples])?;
            let total = |part: usize| all.iter().skip(part).step_by(2).sum::<f64>();
            Ok(total(0) / total(1))
        })
    }
}
