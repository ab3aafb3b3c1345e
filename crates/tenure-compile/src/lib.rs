//! Turns a graph into a plan of dispatches, and each kernel into WGSL. Nothing here touches a device.
//!
//! The stages, each linear in the size of the graph:
//!
//! 1. `lower` rewrites primitives into tasks that one dispatch can do.
//! 2. `inline` gives each task that must exist a formula, into which pointwise producers are substituted.
//! 3. `group` joins formulas that walk memory in step into kernels with several results.
//! 4. `pack` lets small independent pointwise kernels share a dispatch.
//! 5. `memory` gives results buffers by lifetime, in place where an operand dies.
//! 6. `build` separates each kernel's structure from its sizes, so that new sizes need no new shader.
//!
//! [`Kernel::wgsl`] runs only when a device has not seen that structure.

mod build;
mod cost;
mod domain;
mod draft;
mod geometry;
mod group;
mod inline;
mod kernel;
mod lower;
mod memory;
mod opaque;
mod pack;
mod plan;
mod statements;
mod target;
mod wgsl;

pub use cost::Cost;
pub use kernel::Kernel;
pub use plan::{Binding, Dispatch, Plan, PlanError, Shader, Slot, Word};
pub use target::{DeviceClass, Fragments, Target};
