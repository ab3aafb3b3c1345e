//! tenure's benchmark workloads, and how they are timed.

mod estimate;
mod measure;
pub mod width;
mod workloads;

pub use estimate::{Estimate, estimate};
pub use measure::{Report, measure};
pub use workloads::{GptBlock, Precision, ResNet18, Settings, Step, WORKLOADS, Workload};
