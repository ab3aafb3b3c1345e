//! Layers with PyTorch's parameter names, shapes and initialisers. Weights are drawn from the thread's default
//! generator.

mod attention;
mod basic;
mod conv;
mod norm;
mod recurrent;
mod spatial;
mod transformer;

pub use attention::{KvCache, MultiheadAttention};
pub use basic::{
    Dropout, Embedding, Flatten, Gelu, Lambda, Layer, LeakyRelu, Linear, Relu, Sequential, Sigmoid, Silu, Tanh,
};
pub use conv::{Conv, Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d};
pub use norm::{BatchNorm, GroupNorm, LayerNorm, RmsNorm};
pub use recurrent::{Cell, Gru, GruCell, Lstm, LstmCell, Recurrent, RecurrentOptions, Rnn, RnnCell, Sequences, kind};
pub use spatial::{
    AdaptiveAvgPool, AdaptiveAvgPool1d, AdaptiveAvgPool2d, AvgPool, AvgPool1d, AvgPool2d, Dropout2d, MaxPool,
    MaxPool1d, MaxPool2d, Upsample,
};
pub use transformer::{TransformerDecoderLayer, TransformerEncoderLayer, TransformerOptions};
