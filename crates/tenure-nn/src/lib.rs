//! Modules, optimizers and data loading. Programs use these through the `tenure` crate.

// Lets `#[derive(Module)]` find `tenure::nn` in this crate too.
extern crate self as tenure;
pub mod data;
#[cfg(feature = "mpi")]
pub mod distributed;
mod files;
#[doc(hidden)]
pub mod init;
mod layers;
mod module;
pub mod optim;
mod param;
mod summary;
mod team;
#[cfg(feature = "tensorboard")]
pub mod tensorboard;

pub use files::Checkpoint;
#[cfg(feature = "npy")]
pub use files::npy;

/// Parameters, modules and layers.
pub mod nn {
    pub use tenure_derive::Module;

    pub use crate::files::{LoadOptions, Unmatched};
    #[doc(inline)]
    pub use crate::init;
    pub use crate::layers::*;
    pub use crate::module::{Mode, Module, Visitor};
    pub use crate::param::{Named, Param};
    pub use crate::summary::Summary;
}
