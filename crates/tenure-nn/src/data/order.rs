//! Which samples go in which batch, and how far a loader has come.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tenure_core::{BatchWeight, Result, ensure, with_default_generator};

use crate::files::{Resumable, Resumption};
use crate::nn::Named;
use crate::team::Team;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Batching {
    pub samples: usize,
    pub batch_size: usize,
    pub drop_last: bool,
    pub shuffle: bool,
}

impl Batching {
    pub fn batches(&self) -> usize {
        if self.drop_last { self.samples / self.batch_size } else { self.samples.div_ceil(self.batch_size) }
    }

    fn size(&self, batch: usize) -> usize {
        self.batch_size.min(self.samples - batch * self.batch_size)
    }
}

/// One rank's part of each batch.
#[derive(Clone, Copy)]
pub(super) struct Shard {
    batching: Batching,
    rank: usize,
    ranks: usize,
    /// The number of its first batch, among those of all loaders.
    first: u64,
}

impl Shard {
    fn own(&self, batch: usize) -> Range<usize> {
        let boundary =
            |rank: usize| batch * self.batching.batch_size + (self.batching.size(batch) * rank).div_ceil(self.ranks);
        boundary(self.rank)..boundary(self.rank + 1)
    }

    /// Has `make` make its part of a batch from these places in an epoch's order, and gives that its weight. With none
    /// left for it, it repeats one, with no weight.
    pub fn make<T>(&self, batch: usize, make: impl FnOnce(Range<usize>) -> T) -> T {
        let own = self.own(batch);
        if self.ranks == 1 {
            return make(own);
        }
        let weight = (own.len() * self.ranks) as f32 / self.batching.size(batch) as f32;
        BatchWeight::giving(self.first + batch as u64, weight, || {
            make(if own.is_empty() { own.start - 1..own.start } else { own })
        })
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Position {
    epoch: u64,
    /// The batches of that epoch that have been handed out. It is over only when its iterator is dropped.
    batch: usize,
    /// Whether a checkpoint has been loaded since.
    #[serde(skip)]
    is_stale: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Facts {
    batching: Batching,
    seed: u64,
    position: Position,
}

pub(crate) struct Order {
    pub batching: Batching,
    pub seed: u64,
    /// Shared with the latest epoch's iterator, so that a checkpoint can borrow the loader within the loop.
    position: Arc<Mutex<Position>>,
    /// The latest epoch to be begun. After a load there is none, so the next goes on from the position.
    begun: Option<u64>,
    pub team: Option<Arc<dyn Team>>,
}

/// The rest of one epoch.
pub(super) struct Epoch {
    pub shard: Shard,
    team: Option<Arc<dyn Team>>,
    pub seed: u64,
    pub batches: Range<usize>,
    position: Arc<Mutex<Position>>,
}

impl Position {
    fn next_epoch(self) -> Self {
        Self { epoch: self.epoch.saturating_add(1), batch: 0, ..self }
    }
}

/// One step of SplitMix64, from which neighbouring numbers come out unrelated. It is written here because a
/// checkpoint must give the same order in every release.
pub(super) fn mix(seed: u64, number: u64) -> u64 {
    let x = seed.wrapping_add(number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

impl Order {
    pub fn new(samples: usize, batch_size: usize) -> Result<Self> {
        ensure!(batch_size > 0, Argument, "a batch must have at least one sample");
        ensure!(samples <= i32::MAX as usize, Limit, "{samples} samples are past the limit of {}", i32::MAX);
        let batching = Batching { samples, batch_size, drop_last: false, shuffle: true };
        Ok(Self {
            batching,
            seed: with_default_generator(|generator| mix(generator.next_key(), 0)),
            position: Arc::default(),
            begun: None,
            team: None,
        })
    }

    fn position(&self) -> Position {
        *self.position.lock()
    }

    pub fn epochs_done(&self) -> u64 {
        self.position().epoch
    }

    pub(super) fn begin(&mut self) -> Epoch {
        let mut position = self.position();
        if self.begun == Some(position.epoch) {
            position = position.next_epoch();
        }
        let (seed, batches) = (mix(self.seed, position.epoch), position.batch..self.batching.batches());
        self.begun = Some(position.epoch);
        self.position = Arc::new(Mutex::new(position));
        let (rank, ranks) = self.team.as_ref().map_or((0, 1), |team| (team.rank(), team.size()));
        Epoch {
            shard: Shard { batching: self.batching, rank, ranks, first: BatchWeight::reserve(self.batching.batches()) },
            team: self.team.clone(),
            seed,
            batches,
            position: self.position.clone(),
        }
    }
}

impl Epoch {
    /// The samples in the order of this epoch.
    pub fn samples(&self) -> Vec<i32> {
        let mut order: Vec<_> = (0..self.shard.batching.samples as i32).collect();
        for last in (1..order.len()).rev().filter(|_| self.shard.batching.shuffle) {
            order.swap(last, (mix(self.seed, last as u64) % (last as u64 + 1)) as usize);
        }
        order
    }

    /// `make` of each batch that is left, which then counts as handed out.
    pub fn map<T>(self, mut make: impl FnMut(usize) -> Result<T>) -> impl ExactSizeIterator<Item = Result<T>> {
        self.batches.clone().map(move |batch| self.hand_out(batch).and_then(|()| make(batch)))
    }

    fn hand_out(&self, batch: usize) -> Result<()> {
        let mut position = self.position.lock();
        ensure!(
            !position.is_stale,
            Argument,
            "a checkpoint was loaded during this epoch; leave it, and call `epoch` again"
        );
        position.batch = batch + 1;
        self.team.iter().for_each(|team| team.count_batch());
        Ok(())
    }
}

impl Drop for Epoch {
    fn drop(&mut self) {
        let mut position = self.position.lock();
        *position = position.next_epoch();
    }
}

impl Resumable for Order {
    type Facts = Facts;

    fn state(&self) -> Result<(Facts, Vec<Named>)> {
        Ok((Facts { batching: self.batching, seed: self.seed, position: self.position() }, Vec::new()))
    }

    fn team(&self) -> Option<Arc<dyn Team>> {
        self.team.clone()
    }

    fn prepare(&mut self, Facts { batching, seed, position }: Facts) -> Result<Resumption<'_>> {
        ensure!(batching == self.batching, Argument, "it was saved with {batching:?}, not {:?}", self.batching);
        ensure!(position.batch <= batching.batches(), Argument, "its position is past the end of an epoch");
        let finish = move || {
            self.position.lock().is_stale = true;
            (self.seed, self.position, self.begun) = (seed, Arc::new(Mutex::new(position)), None);
        };
        Ok(Resumption { tensors: Vec::new(), finish: Box::new(finish) })
    }
}
