//! Optimizers, with PyTorch's formulas and defaults.

mod adam;
mod adaptive;
mod clip;
mod optimizer;
mod resume;
mod scaler;
mod schedule;
mod sgd;

pub use adam::{Adam, AdamOptions, AdamW, AdamWOptions};
pub use adaptive::{Adagrad, AdagradOptions, RmsProp, RmsPropOptions};
pub use clip::{clip_grad_norm_, clip_grad_value_};
pub use optimizer::{Algorithm, Optimizer, Step};
pub use scaler::GradScaler;
pub use schedule::Schedule;
pub use sgd::{Sgd, SgdOptions};
