//! Weight files, checkpoints and arrays.

mod checkpoint;
mod checksum;
#[cfg(feature = "npy")]
pub mod npy;
mod replace;
mod safetensors;
pub(crate) mod weights;

use std::fmt::Display;
use std::path::Path;

pub use checkpoint::Checkpoint;
pub(crate) use checkpoint::{Resumable, Resumption};
use tenure_core::{Error, ErrorKind};
pub use weights::{LoadOptions, Unmatched};

pub(crate) fn file_error(action: &str, path: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::File, format!("cannot {action} {}: {cause}", path.display()))
}
