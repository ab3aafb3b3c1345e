use tenure_core::{AttentionOptions, Device, Result, Tensor, as_op, ensure};

use crate::init;
use crate::nn::{Linear, Mode, Module, Param};

/// The keys and values of the tokens so far, for generating one token at a time. Each attention layer needs its own.
///
/// New tokens are written in place, and the room doubles when it runs out.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (mut cache, tokens) = (tenure::nn::KvCache::default(), Tensor::randn([1, 2, 3, 8], &device));
/// cache.append(&tokens, &tokens)?;
/// assert_eq!(cache.append(&tokens, &tokens)?.0.shape()?, [1, 2, 6, 8]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct KvCache {
    /// The keys and the values, each `[.., room, width]`.
    buffers: Option<[Tensor; 2]>,
    len: usize,
}

impl KvCache {
    /// The number of tokens that it holds, which is the `past` of the next [`AttentionOptions`].
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Forgets all but the first `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        self.buffers.take_if(|_| len == 0);
    }

    /// Adds keys and values of shape `[.., tokens, width]`, and gives views of all that it then holds.
    #[track_caller]
    pub fn append(&mut self, keys: &Tensor, values: &Tensor) -> Result<(Tensor, Tensor)> {
        as_op("KvCache::append", || {
            let (start, count) = (self.len, keys.size(-2)?);
            let written = |part: usize, new: &Tensor| {
                let (mut shape, old) = (new.shape()?, self.buffers.as_ref().map(|buffers| &buffers[part]));
                ensure!(new.size(-2)? == count, Shape, "there are {count} keys, but values of shape {shape:?}");
                let (dim, room) = (shape.len() - 2, old.map_or(Ok(0), |old| old.size(-2))?);
                shape[dim] = room;
                let held = old.map_or(Ok(shape.clone()), Tensor::shape)?;
                ensure!(
                    held == shape,
                    Shape,
                    "a cache of shape {held:?} cannot take tokens of shape {:?}",
                    new.shape()?
                );
                let buffer = match old {
                    Some(old) if start + count <= room => old.share(),
                    _ => {
                        shape[dim] = (start + count).next_power_of_two().max(64);
                        let grown = Tensor::zeros(shape, &new.device()?).to_dtype(new.dtype()?);
                        old.map_or(Ok(()), |old| grown.narrow(-2, 0, start).copy_(&old.narrow(-2, 0, start)))?;
                        grown
                    }
                };
                buffer.narrow(-2, start as isize, count).copy_(new).map(|()| buffer)
            };
            let buffers = [written(0, keys)?, written(1, values)?];
            self.len += count;
            Ok(self.buffers.insert(buffers).each_ref().map(|buffer| buffer.narrow(-2, 0, start + count)).into())
        })
    }
}

/// Attention with several heads, on `[batch, tokens, width]` or `[tokens, width]`.
///
/// A mask broadcasts to `[batch, heads, queries, keys]`, and a bool one is **true where a query may look**, as in
/// [`Tensor::scaled_dot_product_attention`]. PyTorch's module takes the opposite. Dropout is the greater of the layer's
/// and the options', and is off in evaluation.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (attention, x) = (MultiheadAttention::new(16, 4, &device), Tensor::randn([2, 5, 16], &device));
/// assert_eq!(attention.forward(&x, &x, &x, AttentionOptions::default()).shape()?, [2, 5, 16]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct MultiheadAttention {
    /// The projections to queries, keys and values, one above another.
    pub in_proj_weight: Param,
    /// Their biases.
    pub in_proj_bias: Option<Param>,
    /// The projection of the joined heads.
    pub out_proj: Linear,
    /// The probability that a weight is dropped while training; 0 by default.
    pub dropout: f64,
    heads: usize,
    kv_heads: usize,
    mode: Mode,
}

impl MultiheadAttention {
    /// A layer with `heads` heads, which share out `width`.
    #[track_caller]
    pub fn new(width: usize, heads: usize, device: &Device) -> Self {
        Self::grouped(width, heads, heads, device)
    }

    /// A layer in which `heads` heads of queries share `kv_heads` heads of keys and values.
    #[track_caller]
    pub fn grouped(width: usize, heads: usize, kv_heads: usize, device: &Device) -> Self {
        as_op("MultiheadAttention::new", || {
            let rows = width.saturating_add((width / heads.max(1)).saturating_mul(kv_heads).saturating_mul(2));
            let weight = Tensor::op("MultiheadAttention::new", || {
                let is_even = heads.min(width) > 0 && width.is_multiple_of(heads) && heads.is_multiple_of(kv_heads);
                ensure!(is_even, Shape, "width {width} cannot be cut into {heads} heads that share {kv_heads}");
                let mut weight = Tensor::zeros([rows, width], device);
                init::xavier_uniform_(&mut weight, 1.0).map(|()| weight)
            });
            let zeros = |count| Some(Param::new(Tensor::zeros([count], device)));
            let out_proj = Linear { bias: zeros(width), ..Linear::new(width, width, device) };
            let (in_proj_weight, mode) = (Param::new(weight), Mode::default());
            Self { in_proj_weight, in_proj_bias: zeros(rows), out_proj, dropout: 0.0, heads, kv_heads, mode }
        })
    }

    /// This layer with no biases.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { in_proj_bias: None, out_proj: self.out_proj.without_bias(), ..self }
    }

    /// Attention of `query` to `key` and `value`. For self-attention, give one tensor three times.
    #[track_caller]
    pub fn forward(&self, query: &Tensor, key: &Tensor, value: &Tensor, options: AttentionOptions) -> Tensor {
        Tensor::op("MultiheadAttention", || self.attend([query, key, value], options, None))
    }

    /// Self-attention of new tokens to those in `cache` and to themselves. It adds them to the cache.
    #[track_caller]
    pub fn forward_cached(&self, input: &Tensor, options: AttentionOptions, cache: &mut KvCache) -> Tensor {
        Tensor::op("MultiheadAttention", || {
            let past = cache.len();
            self.attend([input; 3], AttentionOptions { past, ..options }, Some(cache))
                .inspect_err(|_| cache.truncate(past))
        })
    }

    fn attend(&self, inputs: [&Tensor; 3], options: AttentionOptions, cache: Option<&mut KvCache>) -> Result<Tensor> {
        let head_width = self.in_proj_weight.size(1)? / self.heads;
        let sizes = [self.heads, self.kv_heads, self.kv_heads].map(|heads| heads * head_width);
        let projected = if inputs.iter().all(|input| input.is(inputs[0])) {
            inputs[0].linear(&self.in_proj_weight, self.in_proj_bias.as_deref()).split_with_sizes(&sizes, -1)?
        } else {
            let weights = self.in_proj_weight.split_with_sizes(&sizes, 0)?;
            let biases = self.in_proj_bias.as_ref().map(|bias| bias.split_with_sizes(&sizes, 0)).transpose()?;
            (0..3)
                .map(|part| inputs[part].linear(&weights[part], biases.as_ref().map(|biases| &biases[part])))
                .collect()
        };
        let [q, k, v] = [0, 1, 2].map(|part| projected[part].unflatten(-1, (-1, head_width)).transpose(-2, -3));
        let (k, v) = cache.map_or(Ok((k.share(), v.share())), |cache| cache.append(&k, &v))?;
        let dropout = if self.mode.is_training() { self.dropout.max(options.dropout) } else { 0.0 };
        let heads = q.scaled_dot_product_attention(&k, &v, AttentionOptions { dropout, enable_gqa: true, ..options });
        let result = crate::nn::Layer::forward(&self.out_proj, &heads.transpose(-2, -3).flatten(-2, -1));
        result.check().map(|()| result)
    }
}
