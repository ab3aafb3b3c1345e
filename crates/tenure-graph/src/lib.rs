//! The plain data that tenure's recorder, planner and tests share: dtypes, layouts, primitives and graphs.

mod dtype;
mod graph;
mod layout;
mod op;
mod overlap;

pub use dtype::DType;
pub use graph::{Arguments, Graph, Node, Offset, Operand};
pub use layout::{Dims, Layout, MAX_ELEMENTS, MAX_RANK, copy_dims};
pub use op::{AxisSet, Op, Pointwise, Product, Recurrence, Reduction};
