//! tenure's benchmark workloads, and how they are timed.

mod measure;
mod workloads;

pub use measure::{Report, measure};
pub use workloads::{GptBlock, ResNet18, Step, WORKLOADS, Workload};
