//! The calls to MPI. Each is collective, and is made only after the ranks have met.

use std::time::{Duration, Instant};

use bytemuck::Pod;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};
use tenure_core::{Error, Result};

use super::disagreement;

/// A meeting polls for this long before it sleeps between looks, and so leaves its core to ranks that still work.
const SPIN: Duration = Duration::from_micros(200);
const NAP: Duration = Duration::from_micros(100);
/// MPI counts in `i32`.
const MAX_MESSAGE_BYTES: usize = 1 << 30;

const NAME_BYTES: usize = 32;
const LEAVING: &str = "leaving";

pub(super) struct Link {
    pub rank: usize,
    pub size: usize,
    /// The rank among those on this machine.
    pub local_rank: usize,
    pub timeout: Duration,
    /// Why the ranks are out of step. From then on, they only leave.
    broken: Option<Error>,
    _universe: Universe,
}

impl Link {
    pub fn new(timeout: Duration) -> Result<Self> {
        let (universe, threading) = mpi::initialize_with_threading(mpi::Threading::Serialized)
            .ok_or_else(|| disagreement("MPI can be started only once in a process; share one `World`".into()))?;
        if threading < mpi::Threading::Serialized {
            return Err(disagreement("this MPI library was built without support for threads".into()));
        }
        let world = universe.world();
        let (rank, size, local_rank) =
            (world.rank() as usize, world.size() as usize, world.split_shared(0).rank() as usize);
        Ok(Self { rank, size, local_rank, timeout, broken: None, _universe: universe })
    }

    fn abort(&self, cause: &str) -> ! {
        eprintln!("tenure: rank {} ends the job: {cause}", self.rank);
        SimpleCommunicator::world().abort(1)
    }

    /// What each rank is doing. A request cannot be taken back, so running out of time ends the job. But another rank
    /// may have much to do alone at the end, so one that leaves waits for as long as that takes.
    fn roll_call(&self, activity: &str) -> Vec<String> {
        let (own, mut all) = (format!("{activity:NAME_BYTES$.NAME_BYTES$}"), vec![0u8; NAME_BYTES * self.size]);
        mpi::request::scope(|scope| {
            let mut request =
                SimpleCommunicator::world().immediate_all_gather_into(scope, own.as_bytes(), &mut all[..]);
            let (start, mut timeout) = (Instant::now(), self.timeout);
            while let Err(unfinished) = request.test() {
                request = unfinished;
                match start.elapsed() {
                    waited if waited > timeout && activity == LEAVING => {
                        eprintln!(
                            "tenure: rank {} has failed or ended, and has waited {timeout:?} for the others",
                            self.rank
                        );
                        timeout = Duration::MAX;
                    }
                    waited if waited > timeout => {
                        self.abort(&format!("it has waited {timeout:?} for the others at `{activity}`"))
                    }
                    waited if waited > SPIN => std::thread::sleep(NAP),
                    _ => {}
                }
            }
        });
        all.chunks(NAME_BYTES).map(|name| String::from_utf8_lossy(name).trim_end().into()).collect()
    }

    /// Waits for all ranks, and fails unless all are at this `activity`.
    pub fn meet(&mut self, activity: &str) -> Result<()> {
        if self.broken.is_none() {
            let (all, own) = (self.roll_call(activity), self.rank);
            self.broken = all.iter().position(|other| other != activity).map(|other| {
                disagreement(match all[other].as_str() {
                    LEAVING => format!("rank {other} failed or ended while rank {own} was at `{activity}`"),
                    doing => format!(
                        "rank {other} is at `{doing}` while rank {own} is at `{activity}`; all ranks must make the \
                         same calls"
                    ),
                })
            });
        }
        self.broken.clone().map_or(Ok(()), Err)
    }

    /// Meets, and fails on every rank if `outcome` is an error on any.
    pub fn agree<T>(&mut self, activity: &str, outcome: Result<T>) -> Result<T> {
        self.meet(activity)?;
        let failed = self.gather(&[u8::from(outcome.is_err())]).iter().position(|&failed| failed != 0);
        let Some(failed) = failed else { return outcome };
        let cause = self.broadcast_text(failed, outcome.as_ref().err().map(Error::to_string).unwrap_or_default());
        outcome.and(Err(disagreement(format!("rank {failed} failed: {cause}"))))
    }

    /// `own` of every rank, one after another.
    pub fn gather<T: Pod>(&self, own: &[T]) -> Vec<T> {
        let mut all = vec![T::zeroed(); own.len() * self.size];
        self.gather_into(own, &mut all);
        all
    }

    pub fn gather_into<T: Pod>(&self, own: &[T], all: &mut [T]) {
        SimpleCommunicator::world()
            .all_gather_into(bytemuck::cast_slice::<_, u8>(own), bytemuck::cast_slice_mut::<_, u8>(all));
    }

    /// Sends rank `n` the `n`th part of `parts`, and receives that rank's part for this one in the same place.
    pub fn deal<T: Pod>(&self, parts: &[T], received: &mut [T]) {
        SimpleCommunicator::world()
            .all_to_all_into(bytemuck::cast_slice::<_, u8>(parts), bytemuck::cast_slice_mut::<_, u8>(received));
    }

    pub fn broadcast<T: Pod>(&self, root: usize, elements: &mut [T]) {
        for piece in bytemuck::cast_slice_mut::<_, u8>(elements).chunks_mut(MAX_MESSAGE_BYTES) {
            SimpleCommunicator::world().process_at_rank(root as i32).broadcast_into(piece);
        }
    }

    pub fn broadcast_text(&self, root: usize, text: String) -> String {
        let (mut length, mut bytes) = ([text.len() as u64], text.into_bytes());
        self.broadcast(root, &mut length);
        bytes.resize(length[0] as usize, 0);
        self.broadcast(root, &mut bytes);
        String::from_utf8_lossy(&bytes).into()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.abort("it panicked");
        }
        if self.broken.is_none() {
            self.roll_call(LEAVING);
        }
    }
}
