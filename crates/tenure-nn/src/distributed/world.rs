use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tenure_core::{Device, DeviceOptions, Error, Result, as_op, ensure};

use super::disagreement;
use super::link::Link;
use crate::data::Loader;
use crate::team::Team;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// What the exchanges of gradients have cost this rank.
///
/// ```
/// let stats = tenure::distributed::World::init()?.stats();
/// println!("{:?} in {} exchanges", stats.time(), stats.exchanges);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ExchangeStats {
    /// How many there were.
    pub exchanges: u64,
    /// The bytes of their buckets, as they travel.
    pub bytes: u64,
    /// Copying buckets out of staging memory.
    pub readback: Duration,
    /// Summing them over the ranks, once all have them.
    pub reduce: Duration,
    /// Copying the means into staging memory.
    pub upload: Duration,
}

impl ExchangeStats {
    /// The three times together. They overlap backward and each other, so a step may grow by less.
    pub fn time(&self) -> Duration {
        self.readback + self.reduce + self.upload
    }
}

pub(super) struct Shared {
    rank: usize,
    size: usize,
    link: Option<Mutex<Link>>,
    /// The batches that sharded loaders have handed out.
    pub batches: AtomicU64,
    pub stats: Mutex<ExchangeStats>,
}

/// The processes that train together. Clones are handles on the same job, and MPI ends when the last one goes.
///
/// ```
/// let world = tenure::distributed::World::init()?;
/// let device = world.device()?;
/// assert_eq!(world.sum(1.0)?, world.size() as f64);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone)]
pub struct World(pub(super) Arc<Shared>);

impl World {
    /// Joins the job that `mpirun` or `srun` started. Without either, this process is the only rank, and MPI is not used.
    #[track_caller]
    pub fn init() -> Result<Self> {
        as_op("World::init", || {
            let is_set = |name| std::env::var_os(name).is_some();
            let is_launched = ["OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"].into_iter().any(is_set);
            let tasks =
                std::env::var("SLURM_STEP_NUM_TASKS").ok().and_then(|tasks| tasks.parse().ok()).unwrap_or(1usize);
            let link = is_launched.then(|| Link::new(DEFAULT_TIMEOUT)).transpose()?;
            let (rank, size) = link.as_ref().map_or((0, 1), |link| (link.rank, link.size));
            ensure!(
                size > 1 || tasks == 1 || is_set("OMPI_COMM_WORLD_SIZE"),
                Distributed,
                "Slurm started {tasks} tasks that MPI does not connect, and each would train alone; use `srun --mpi=pmix`"
            );
            Ok(Self(Arc::new(Shared {
                rank,
                size,
                link: link.map(Mutex::new),
                batches: AtomicU64::new(0),
                stats: Mutex::default(),
            })))
        })
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// The number of processes.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// This process's number among those on its machine.
    pub fn local_rank(&self) -> usize {
        self.link().map_or(0, |link| link.local_rank)
    }

    /// Sets how long a rank waits for the others before it ends the job. It is 30 minutes at first.
    pub fn set_timeout(&self, timeout: Duration) {
        self.link().iter_mut().for_each(|link| link.timeout = timeout);
    }

    /// What the exchanges have cost so far.
    pub fn stats(&self) -> ExchangeStats {
        *self.0.stats.lock()
    }

    /// Opens the adapter of this process's local rank, among the machine's adapters of the best kind. With more ranks
    /// than those, they share them.
    #[track_caller]
    pub fn device(&self) -> Result<Device> {
        let wanted = DeviceOptions::from_env()?.adapter.unwrap_or_default().to_lowercase();
        let mut adapters: Vec<_> = Device::adapters().into_iter().enumerate().collect();
        adapters.retain(|(_, info)| info.name.to_lowercase().contains(&wanted));
        let best = adapters.first().map(|(_, info)| (info.device_type, info.backend));
        adapters.retain(|(_, info)| Some((info.device_type, info.backend)) == best);
        // With none, that says why.
        if adapters.is_empty() { Device::best() } else { Device::nth(adapters[self.local_rank() % adapters.len()].0) }
    }

    /// The `number` of every rank, in their order. All ranks must call it.
    #[track_caller]
    pub fn gather(&self, number: f64) -> Result<Vec<f64>> {
        as_op("World::gather", || self.gather_all("gather", &[number]))
    }

    /// The sum of every rank's `number`, with the same bits on each. All ranks must call it.
    #[track_caller]
    pub fn sum(&self, number: f64) -> Result<f64> {
        as_op("World::sum", || Ok(self.gather_all("sum", &[number])?.iter().sum()))
    }

    /// Waits until all ranks have called it.
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        as_op("World::barrier", || self.link().map_or(Ok(()), |mut link| link.meet("barrier")))
    }

    pub(super) fn gather_all(&self, activity: &str, numbers: &[f64]) -> Result<Vec<f64>> {
        self.link().map_or(Ok(numbers.into()), |mut link| link.meet(activity).map(|()| link.gather(numbers)))
    }

    /// The way to the other ranks, if there are any.
    pub(super) fn link(&self) -> Option<MutexGuard<'_, Link>> {
        self.0.link.as_ref().filter(|_| self.size() > 1).map(Mutex::lock)
    }
}

impl Team for World {
    fn rank(&self) -> usize {
        self.0.rank
    }

    fn size(&self) -> usize {
        self.0.size
    }

    fn count_batch(&self) {
        self.0.batches.fetch_add(1, Relaxed);
    }

    fn meet_to_load(&self) -> Result<()> {
        self.link().map_or(Ok(()), |mut link| link.meet("load"))
    }

    fn agree_on_file(&self, checksum: Result<&str, &Error>) -> Result<()> {
        let Some(mut link) = self.link() else { return Ok(()) };
        let own = link.agree("load", checksum.map_err(Error::clone))?;
        let is_same = link.broadcast_text(0, own.into()) == own;
        link.agree("load", is_same.then_some(()).ok_or_else(|| disagreement("it read another file than rank 0".into())))
    }
}

impl<S> Loader<S> {
    /// This loader with each batch shared out among the ranks, in the first rank's order. Its batch size stays that of
    /// the whole job, so every rank takes the same number of steps. All ranks must call it, after any other setting.
    ///
    /// Where a batch does not divide evenly, the `backward` of a loss that is computed from it counts for as much as
    /// this rank's part. A rank with no part gets one sample that counts for nothing.
    #[track_caller]
    pub fn sharded(mut self, world: &World) -> Result<Self> {
        as_op("Loader::sharded", || {
            let Some(mut link) = world.link() else { return Ok(self) };
            link.meet("Loader::sharded")?;
            link.broadcast(0, std::slice::from_mut(&mut self.order.seed));
            let own = format!("{:?}", self.order.batching);
            let first = link.broadcast_text(0, own.clone());
            let alike = (own == first)
                .then_some(())
                .ok_or_else(|| disagreement(format!("its loader has {own}, and rank 0's {first}")));
            link.agree("Loader::sharded", alike)?;
            self.order.team = Some(Arc::new(world.clone()));
            Ok(self)
        })
    }
}
