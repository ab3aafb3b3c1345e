//! tenure's benchmark runner. A program that calls [`main`] with workloads of its own has all of its commands.
//!
//! ```no_run
//! use tenure::prelude::*;
//! use tenure_bench::{Settings, Step, Workload, training};
//!
//! fn regression(device: &Device, settings: Settings) -> tenure::Result<Step> {
//!     let (model, x) = (Linear::new(100, 1, device), Tensor::randn([settings.batch, 100], device));
//!     let sgd = Sgd::new(model.parameters(), 0.01)?;
//!     training(device, settings, model, sgd, move |model| Ok(model.forward(&x).square().mean_all()))
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     let summary = "one dense layer";
//!     tenure_bench::main(&[Workload { name: "regression", summary, batch: 4096, tiny_batch: 64, build: regression }])
//! }
//! ```

mod baseline;
mod ceilings;
mod cli;
mod estimate;
mod html;
mod measure;
mod ranks;
mod report;
mod width;
mod workloads;

pub use cli::main;
#[doc(hidden)]
pub use workloads::{GptBlock, ResNet18};
pub use workloads::{Precision, Settings, Step, WORKLOADS, Workload, training};
