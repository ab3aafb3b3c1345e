//! Batches, from tensors on the device or from a [`Dataset`] on the host.

mod collate;
mod dataset;
mod loader;
mod order;

pub use collate::{Collate, Sequence, Shaped};
pub use dataset::{Dataset, SampleError, Workers};
pub use loader::{Loader, Samples};
