//! Data-parallel training over MPI. This needs the feature `mpi`; `docs/distributed.md` is the guide.
//!
//! Ranks meet before every exchange and say what they are about to do, and they end each by saying how it went. So a
//! rank that fails, leaves or takes another path gives the others an error, and never a wait without end.

mod buckets;
mod exchange;
mod link;
mod metric;
mod pipeline;
mod replicas;
mod wire;
mod world;
mod wrapper;

pub use metric::Metric;
pub use world::{ExchangeStats, World};
pub use wrapper::DataParallel;

use tenure_core::{Error, ErrorKind};

fn disagreement(message: String) -> Error {
    Error::new(ErrorKind::Distributed, message)
}
