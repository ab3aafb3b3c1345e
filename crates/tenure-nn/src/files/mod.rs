//! Weight files, checkpoints and arrays.

mod checkpoint;
mod checksum;
#[cfg(feature = "npy")]
pub mod npy;
mod replace;
mod safetensors;
pub(crate) mod weights;

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::path::Path;

pub use checkpoint::Checkpoint;
pub(crate) use checkpoint::{Resumable, Resumption};
use tenure_core::{Error, ErrorKind};
pub use weights::{LoadOptions, Unmatched};

pub(crate) fn file_error(action: &str, path: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::File, format!("cannot {action} {}: {cause}", path.display()))
}

/// Opens a file for reading. Opening a pipe would wait for its other end.
fn open(path: &Path) -> io::Result<File> {
    if path.metadata()?.is_file() { File::open(path) } else { Err(io::Error::other("it is not a file")) }
}
