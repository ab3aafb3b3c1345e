//! The ops, by family. Each has its gradient rule beside it, unless it is composed from ops that have one.

#[macro_use]
mod arguments;

mod activation;
mod attention;
mod binary;
mod class_loss;
mod conv;
mod custom;
mod einsum;
mod indexing;
mod inplace;
mod join;
mod loss;
mod masks;
mod matmul;
mod norm;
mod operators;
mod pool;
mod random;
mod reduce;
mod resample;
mod softmax;
mod sort;
mod statistics;
mod taps;
mod unary;
mod views;

pub use arguments::{Ints, Operand, Sizes, Source};
pub(crate) use arguments::{dim_set, existing_dim, promote, wrap_dim};
pub use attention::AttentionOptions;
pub use class_loss::{CrossEntropy, MultiMargin};
pub use conv::ConvOptions;
pub use custom::CustomKernel;
pub use einsum::einsum;
pub use join::PadMode;
pub use loss::{BinaryCrossEntropy, Reduction};
pub use norm::BatchNormOptions;
pub use pool::Pool;
pub use random::{Generator, manual_seed, with_default_generator};
pub use resample::Interpolation;
