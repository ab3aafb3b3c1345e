//! The ops, by family. Each has its gradient rule beside it, unless it is composed from ops that have one.

mod activation;
mod arguments;
mod binary;
mod class_loss;
mod custom;
mod einsum;
mod indexing;
mod inplace;
mod join;
mod loss;
mod masks;
mod matmul;
mod operators;
mod random;
mod reduce;
mod softmax;
mod statistics;
mod unary;
mod views;

pub use arguments::{Ints, Operand, Source};
pub(crate) use arguments::{dim_set, existing_dim, promote, wrap_dim};
pub use class_loss::{CrossEntropy, MultiMargin};
pub use custom::CustomKernel;
pub use einsum::einsum;
pub use join::PadMode;
pub use loss::{BinaryCrossEntropy, Reduction};
pub use random::{Generator, manual_seed, with_default_generator};
