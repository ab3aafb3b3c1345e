//! Reverse-mode differentiation. Gradient rules are written in tensor ops, so they fuse and differentiate again.

mod attach;
mod engine;
mod function;
mod fused;
mod gradient;
mod mode;
mod node;
mod region;
mod saved;
mod watch;

pub(crate) use attach::{Backward, Input, Uses};
pub use engine::{GradOptions, grad};
pub use function::{Call, Function, Keep};
pub(crate) use fused::Fused;
pub(crate) use gradient::{Contribution, Gradient, Rows};
pub use mode::{GradMode, checkpoint, enable_grad, is_grad_enabled, no_grad};
pub(crate) use node::{Edge, Walk};
pub(crate) use region::Region;
pub use watch::Hook;
