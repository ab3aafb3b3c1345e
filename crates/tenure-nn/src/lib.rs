//! Modules, optimizers and data loading. Programs use these through the `tenure` crate.

// Lets `#[derive(Module)]` find `tenure::nn` in this crate too.
extern crate self as tenure;

pub mod data;
mod layers;
mod module;
pub mod optim;
mod param;

/// Parameters, modules and layers.
pub mod nn {
    pub use tenure_derive::Module;

    pub use crate::layers::{
        Dropout, Embedding, Flatten, Gelu, Lambda, Layer, Linear, Relu, Sequential, Sigmoid, Silu, Tanh,
    };
    pub use crate::module::{Module, Visitor};
    pub use crate::param::{Named, Param};
}
