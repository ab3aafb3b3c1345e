//! The recorder: immutable values, the primitives on them, and the flush that computes them.

mod array;
mod bounds;
mod capture;
mod convolution;
mod download;
mod fault;
mod pending;
mod product;
mod read;
mod replay;
mod value;
mod weight;

pub(crate) use array::{Array, broadcast_shapes, check_shape};
pub use capture::Trace;
pub(crate) use capture::{Capture, compute, flush};
pub(crate) use convolution::{Axis, Convolution, channels_last};
pub use download::Download;
pub(crate) use fault::{Faults, report_skipped_steps};
pub(crate) use pending::{clear as forget_pending, flush_if_keeping_activations, flush_if_large};
pub(crate) use replay::Replay;
pub(crate) use value::{Operands, State, Value, WeakValue, next_id};
pub use weight::BatchWeight;
