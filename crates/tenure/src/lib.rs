//! Train neural networks on any GPU that wgpu reaches.
//!
//! Code reads like eager PyTorch. Underneath, ops are recorded and fused into few WGSL kernels, and an ownership table
//! tracks every alias, so that no write can spoil a gradient.
//!
//! ```
//! use tenure::prelude::*;
//!
//! let device = Device::best()?;
//! let x = Tensor::randn([256, 2], &device);
//! let y = x.prod(1, false).gt(0).to_dtype(DType::I32);
//!
//! let model = Sequential::new().then(Linear::new(2, 32, &device)).then(Relu).then(Linear::new(32, 2, &device));
//! let mut adam = Adam::new(model.parameters(), 0.02)?;
//! for _ in 0..100 {
//!     let loss = model.forward(&x).cross_entropy(&y, Reduction::Mean);
//!     adam.zero_grad();
//!     loss.backward()?;
//!     adam.step()?;
//! }
//! assert!(model.forward(&x).argmax(1, false).eq(&y).mean_all().item::<f32>()? > 0.9);
//! # Ok::<(), tenure::Error>(())
//! ```
//!
//! Start at [`Tensor`], [`Device`], [`nn`] and [`optim`].

pub mod testing;

#[doc(no_inline)]
pub use tenure_core::wgpu;
pub use tenure_core::*;
#[cfg(feature = "mpi")]
pub use tenure_nn::distributed;
#[cfg(feature = "npy")]
pub use tenure_nn::npy;
#[cfg(feature = "tensorboard")]
pub use tenure_nn::tensorboard;
pub use tenure_nn::{Checkpoint, data, nn, optim};

/// What most programs need.
pub mod prelude {
    pub use crate::data::Loader;
    pub use crate::nn::{
        AdaptiveAvgPool2d, AvgPool2d, BatchNorm, Conv1d, Conv2d, ConvTranspose2d, Dropout, Embedding, Flatten, Gelu,
        GroupNorm, Gru, Layer, LayerNorm, Linear, Lstm, MaxPool2d, Module, MultiheadAttention, Param, Relu, RmsNorm,
        Rnn, Sequential, Sigmoid, Silu, Tanh,
    };
    pub use crate::optim::{Adam, AdamW, GradScaler, Schedule, Sgd};
    pub use crate::{
        AttentionOptions, Checkpoint, ConvOptions, DType, Device, PackedSequence, Pool, Reduction, Tensor, autocast,
        manual_seed, no_grad,
    };
}
