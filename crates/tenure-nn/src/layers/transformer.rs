//! PyTorch's transformer layers, on `[batch, tokens, width]`.

use tenure_core::{AttentionOptions, Device, Tensor, as_op};

use crate::nn::{Dropout, KvCache, Layer, LayerNorm, Linear, Module, MultiheadAttention, Visitor};

/// The settings of a transformer layer, with PyTorch's defaults.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let options = tenure::nn::TransformerOptions { feedforward: 64, norm_first: true, ..Default::default() };
/// let block = tenure::nn::TransformerEncoderLayer::new(16, 2, options, &device);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct TransformerOptions {
    /// The width inside the feed-forward block; 2048 by default.
    pub feedforward: usize,
    /// The probability of every dropout; 0.1 by default.
    pub dropout: f64,
    /// The function inside the feed-forward block; [`Tensor::relu`] by default.
    pub activation: fn(&Tensor) -> Tensor,
    /// Whether each norm comes before its block, as in GPT, rather than after the sum.
    pub norm_first: bool,
}

impl Default for TransformerOptions {
    fn default() -> Self {
        Self { feedforward: 2048, dropout: 0.1, activation: Tensor::relu, norm_first: false }
    }
}

/// Self-attention and a feed-forward block, each with a residual sum and a norm. With `is_causal` it is a GPT block.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let block = tenure::nn::TransformerEncoderLayer::new(16, 2, Default::default(), &device);
/// assert_eq!(block.forward(&Tensor::randn([2, 5, 16], &device), AttentionOptions::default()).shape()?, [2, 5, 16]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct TransformerEncoderLayer {
    /// The self-attention.
    pub self_attn: MultiheadAttention,
    /// The first layer of the feed-forward block.
    pub linear1: Linear,
    /// The second.
    pub linear2: Linear,
    /// The norm of the attention block.
    pub norm1: LayerNorm,
    /// The norm of the next block.
    pub norm2: LayerNorm,
    dropout: Dropout,
    #[module(skip)]
    options: TransformerOptions,
}

#[track_caller]
fn attention(width: usize, heads: usize, options: &TransformerOptions, device: &Device) -> MultiheadAttention {
    let mut attention = MultiheadAttention::new(width, heads, device);
    attention.dropout = options.dropout;
    attention
}

impl TransformerEncoderLayer {
    /// A layer with `heads` heads.
    #[track_caller]
    pub fn new(width: usize, heads: usize, options: TransformerOptions, device: &Device) -> Self {
        Self {
            self_attn: attention(width, heads, &options, device),
            linear1: Linear::new(width, options.feedforward, device),
            linear2: Linear::new(options.feedforward, width, device),
            norm1: LayerNorm::new([width], device),
            norm2: LayerNorm::new([width], device),
            dropout: Dropout::new(options.dropout),
            options,
        }
    }

    /// Applies the layer. Masks are as for [`MultiheadAttention`].
    #[track_caller]
    pub fn forward(&self, input: &Tensor, options: AttentionOptions) -> Tensor {
        as_op("TransformerEncoderLayer", || self.feed_forward(&self.attend(input, options, None), &self.norm2))
    }

    /// Applies the layer to the tokens that follow those in `cache`, and adds them to it.
    #[track_caller]
    pub fn forward_cached(&self, input: &Tensor, options: AttentionOptions, cache: &mut KvCache) -> Tensor {
        as_op("TransformerEncoderLayer", || self.feed_forward(&self.attend(input, options, Some(cache)), &self.norm2))
    }

    fn residual(&self, input: &Tensor, norm: &LayerNorm, block: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
        match self.options.norm_first {
            true => input + self.dropout.forward(&block(&norm.forward(input))),
            false => norm.forward(&(input + self.dropout.forward(&block(input)))),
        }
    }

    fn attend(&self, input: &Tensor, options: AttentionOptions, cache: Option<&mut KvCache>) -> Tensor {
        self.residual(input, &self.norm1, |x| match cache {
            Some(cache) => self.self_attn.forward_cached(x, options, cache),
            None => self.self_attn.forward(x, x, x, options),
        })
    }

    fn feed_forward(&self, input: &Tensor, norm: &LayerNorm) -> Tensor {
        let activation = self.options.activation;
        self.residual(input, norm, |x| {
            self.linear2.forward(&self.dropout.forward(&activation(&self.linear1.forward(x))))
        })
    }
}

/// An encoder layer with attention to another sequence, the memory, between its two blocks.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let block = tenure::nn::TransformerDecoderLayer::new(16, 2, Default::default(), &device);
/// let (target, memory) = (Tensor::randn([2, 3, 16], &device), Tensor::randn([2, 5, 16], &device));
/// let causal = AttentionOptions { is_causal: true, ..Default::default() };
/// assert_eq!(block.forward(&target, &memory, causal, AttentionOptions::default()).shape()?, [2, 3, 16]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug)]
pub struct TransformerDecoderLayer {
    /// The parts that an encoder layer has too, under the same names. Its `norm2` goes with the memory.
    pub base: TransformerEncoderLayer,
    /// The attention to the memory.
    pub multihead_attn: MultiheadAttention,
    /// The norm of the feed-forward block.
    pub norm3: LayerNorm,
}

impl TransformerDecoderLayer {
    /// A layer with `heads` heads.
    #[track_caller]
    pub fn new(width: usize, heads: usize, options: TransformerOptions, device: &Device) -> Self {
        Self {
            base: TransformerEncoderLayer::new(width, heads, options, device),
            multihead_attn: attention(width, heads, &options, device),
            norm3: LayerNorm::new([width], device),
        }
    }

    /// Applies the layer, with the settings of its self-attention and then those of its attention to `memory`.
    #[track_caller]
    pub fn forward(
        &self,
        input: &Tensor,
        memory: &Tensor,
        own: AttentionOptions,
        to_memory: AttentionOptions,
    ) -> Tensor {
        as_op("TransformerDecoderLayer", || {
            let recall = |x: &Tensor| self.multihead_attn.forward(x, memory, memory, to_memory);
            let recalled = self.base.residual(&self.base.attend(input, own, None), &self.base.norm2, recall);
            self.base.feed_forward(&recalled, &self.norm3)
        })
    }
}

impl Module for TransformerDecoderLayer {
    fn visit(&self, visitor: &mut Visitor) {
        self.base.visit(visitor);
        visitor.child("multihead_attn", &self.multihead_attn);
        visitor.child("norm3", &self.norm3);
    }

    fn set_training(&mut self, training: bool) {
        self.base.set_training(training);
        self.multihead_attn.set_training(training);
    }
}
