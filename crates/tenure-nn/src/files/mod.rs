//! Weight files and checkpoints.

mod checkpoint;
mod safetensors;
pub(crate) mod weights;

pub use checkpoint::Checkpoint;
pub(crate) use checkpoint::{Resumable, Resumption};
pub use weights::{LoadOptions, Unmatched};
