//! Scaled dot-product attention, a block of queries at a time.
//!
//! Only one block's scores exist at once, forward and backward, so memory is linear in the length. The products are the
//! ordinary tiled kernels, with scales, masks and exponentials as their epilogues. A causal block skips the keys that
//! none of its queries may see.

use std::ops::Range;

use tenure_graph::{DType, Dims, Layout, Reduction as Fold};

use super::reduce::Folding;
use crate::autograd::{Fused, Region};
use crate::record::broadcast_shapes;
use crate::{Call, Generator, Result, Tensor, autocast, with_default_generator};

/// The queries of a block, which fill the largest tile of a product.
const BLOCK_ROWS: usize = 128;
/// A block takes more queries to reach this many scores, and fewer to stay within that many.
const BLOCK_SCORES: Range<usize> = 1 << 19..1 << 26;

/// The settings of [`Tensor::scaled_dot_product_attention`]. All are off by default.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let x = Tensor::randn([1, 2, 5, 8], &device);
/// let y = x.scaled_dot_product_attention(&x, &x, AttentionOptions { is_causal: true, ..Default::default() });
/// assert_eq!(y.shape()?, [1, 2, 5, 8]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct AttentionOptions<'a> {
    /// A bool that is true where a query may see a key, or a float that is added to the scores. It broadcasts to
    /// `[.., queries, keys]`. A query that may see no key gives zeros.
    pub mask: Option<&'a Tensor>,
    /// Whether query `i` sees only the keys up to `past + i`. It may be combined with a mask.
    pub is_causal: bool,
    /// The keys that come before the first query, as those in a cache do.
    pub past: usize,
    /// The probability that a weight is dropped.
    pub dropout: f64,
    /// The factor of the scores, if not one over the root of the queries' width.
    pub scale: Option<f64>,
    /// Lets keys and values have fewer heads, in dim -3, each of which serves a run of the queries' heads.
    pub enable_gqa: bool,
}

/// Inputs: the queries, with every batch dim; the keys, the values and any mask, of the same rank.
/// Outputs: the result, and for each query its greatest score and one over its sum of exponentials.
struct Attention {
    scale: f64,
    /// With a causal mask, the last key that the first query sees.
    diagonal: Option<usize>,
    dropout: Option<(f64, Generator)>,
    masked: bool,
}

/// Some queries and the keys that they can see.
struct Block {
    rows: Range<usize>,
    keys: usize,
}

impl Block {
    fn of_rows(&self, tensor: &Tensor) -> Tensor {
        tensor.narrow(-2, self.rows.start as isize, self.rows.len())
    }

    fn of_keys(&self, tensor: &Tensor) -> Tensor {
        tensor.narrow(-2, 0, self.keys)
    }

    /// Writes its rows of `whole`, whose dims lie in memory as those of the queries do.
    fn put(&self, whole: &mut Option<Tensor>, rows: &Tensor, queries: &Tensor) -> Result<()> {
        let mut model = queries.layout()?.compacted();
        let (last, is_contiguous) = (model.rank() - 1, model.is_contiguous());
        model.shape[last] = rows.size(-1)?;
        let frame = if is_contiguous {
            Layout::contiguous(&model.shape)
        } else {
            Layout::ordered(&model.shape, &model.order())
        };
        let window = frame.slice(last - 1, self.rows.start, self.rows.len(), 1);
        Region { frame, window }.fill(whole.take(), rows).map(|filled| *whole = Some(filled))
    }

    /// Its part of a mask, whose last two dims may broadcast.
    fn of_mask(&self, mask: &Layout) -> Layout {
        let parts = (mask.rank() - 2..).zip([self.rows.clone(), 0..self.keys]);
        let cut = |mask: Layout, (dim, part): (usize, Range<usize>)| mask.slice(dim, part.start, part.len(), 1);
        parts.filter(|&(dim, _)| mask.shape[dim] > 1).fold(mask.clone(), cut)
    }
}

impl Attention {
    /// The last block comes first: it sees the most keys, and the others then reuse its buffers.
    fn blocks(&self, inputs: &[Tensor]) -> Result<impl Iterator<Item = Block>> {
        let (shape, keys) = (inputs[0].dims()?, inputs[1].size(-2)?);
        let (queries, line) =
            (shape[shape.len() - 2], (keys * shape[..shape.len() - 2].iter().product::<usize>()).max(1));
        let step = (BLOCK_SCORES.start / line / BLOCK_ROWS).max(1) * BLOCK_ROWS;
        let step = step.min(1 << (BLOCK_SCORES.end / line).max(1).ilog2());
        Ok((0..queries.max(1)).step_by(step).rev().map(move |start| {
            let rows = start..queries.min(start + step);
            Block { keys: self.diagonal.map_or(keys, |diagonal| keys.min(diagonal + rows.end)), rows }
        }))
    }

    fn scores(&self, inputs: &[Tensor], block: &Block) -> Result<Tensor> {
        let mut scores =
            block.of_rows(&inputs[0]).matmul(&block.of_keys(&inputs[1]).transpose(-1, -2)).in_dtype(DType::F32)
                * self.scale;
        if let Some(mask) = inputs.get(3) {
            let mask = mask.viewed(|layout| block.of_mask(layout))?;
            scores = if mask.dtype()? == DType::Bool { mask.choose(scores, f64::NEG_INFINITY) } else { scores + mask };
        }
        if let Some(last) =
            self.diagonal.map(|diagonal| diagonal + block.rows.start).filter(|last| last + 1 < block.keys)
        {
            scores = scores.past_diagonal()?.le(last).choose(&scores, f64::NEG_INFINITY);
        }
        Ok(scores)
    }

    /// The factor of each weight of a block. The same generator gives the same factors again.
    fn noise(&self, generator: &mut Option<Generator>, weights: &Tensor) -> Result<Option<Tensor>> {
        let (shape, device) = (weights.dims()?, weights.device()?);
        let settings = self.dropout.as_ref().zip(generator.as_mut());
        Ok(settings.map(|((p, _), generator)| generator.dropout_factors(*p, &shape, &device)))
    }

    fn generator(&self) -> Option<Generator> {
        self.dropout.as_ref().map(|(_, generator)| generator.clone())
    }
}

fn times(tensor: Tensor, factor: Option<&Tensor>) -> Result<Tensor> {
    factor.map_or(Ok(tensor.share()), |factor| (&tensor * factor).narrowed_like(&tensor))
}

impl Fused for Attention {
    const FIRST_KEPT: usize = 0;

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (mut generator, mut outputs) = (self.generator(), [const { None }; 3]);
        for block in self.blocks(inputs)? {
            let scores = self.scores(inputs, &block)?;
            // The two floors make a row that is all masked come out as zeros. Any other row sums to 1 or more.
            let peak = Folding::new(&scores, -1, true)?.values(&scores, Fold::Max)?.maximum(f32::MIN);
            let powers = (scores - &peak).exp();
            let share = powers.sum(-1, true).maximum(0.5).reciprocal();
            let noise = self.noise(&mut generator, &powers)?;
            let result = (times(powers, noise.as_ref())?.narrowed_like(&inputs[2])?.matmul(&block.of_keys(&inputs[2]))
                * &share)
                .narrowed_like(&inputs[2])?;
            block.put(&mut outputs[0], &result, &inputs[0])?;
            block.put(&mut outputs[1], &peak, &inputs[0])?;
            block.put(&mut outputs[2], &share, &inputs[0])?;
        }
        Ok(outputs.into_iter().flatten().collect())
    }

    fn backward(&self, call: &Call) -> Result<Vec<Option<Tensor>>> {
        let inputs: Vec<_> = (0..3 + usize::from(self.masked)).map(|input| call.input(input)).collect();
        let (g, mut generator) = (call.shared_grad(0), self.generator());
        let drift = (&g * call.output(0)).sum(-1, true);
        let (mut queries, mut sums) = (None, inputs.iter().map(|_| None).collect::<Vec<_>>());
        for block in self.blocks(&inputs)? {
            // The scores are computed again, and might round above their peak.
            let powers = (self.scores(&inputs, &block)? - block.of_rows(&call.output(1))).minimum(0).exp();
            let weights = (powers * block.of_rows(&call.output(2))).narrowed_like(&g)?;
            let (noise, g) = (self.noise(&mut generator, &weights)?, block.of_rows(&g));
            let mut add = |input: usize, part: Tensor| {
                let frame = Layout::contiguous(&inputs[input].dims()?);
                let window =
                    if input == 3 { block.of_mask(&frame) } else { frame.slice(frame.rank() - 2, 0, block.keys, 1) };
                if call.needs_grad(input) {
                    let part = part.sum_to(&window.shape)?.narrowed_like(&inputs[input])?;
                    sums[input] = Some(Region { frame, window }.add(sums[input].take(), &part)?);
                }
                Ok::<_, crate::Error>(())
            };
            add(2, times(weights.share(), noise.as_ref())?.transpose(-1, -2).matmul(&g))?;
            let pull = times(g.matmul(&block.of_keys(&inputs[2]).transpose(-1, -2)), noise.as_ref())?;
            let slopes = (weights * (pull - block.of_rows(&drift))).narrowed_like(&g)?;
            block.put(&mut queries, &(slopes.matmul(&block.of_keys(&inputs[1])) * self.scale), &inputs[0])?;
            add(1, slopes.transpose(-1, -2).matmul(&block.of_rows(&inputs[0])) * self.scale)?;
            if self.masked {
                add(3, slopes)?;
            }
        }
        sums[0] = queries;
        Ok(sums)
    }
}

/// The queries, keys, values and mask with each head of the keys made a batch of its own.
fn group_heads(inputs: &mut [Tensor]) -> Result<()> {
    let heads = inputs.iter().map(|input| input.size(-3)).collect::<Result<Vec<_>>>()?;
    let groups = heads[1].max(heads[2]);
    let fits = |own: usize| own > 0 && heads[0].is_multiple_of(own) && (own == groups || own == 1);
    ensure!(
        fits(heads[1]) && fits(heads[2]),
        Shape,
        "{} heads of queries cannot share {} of keys and {} of values",
        heads[0],
        heads[1],
        heads[2]
    );
    let mask_fits = heads.get(3).is_none_or(|&own| own == 1 || own == heads[0]);
    ensure!(mask_fits, Shape, "a mask must have one head or {}, not {}", heads[0], heads[3]);
    for (position, (input, own)) in inputs.iter_mut().zip(&heads).enumerate() {
        let is_full = *own == heads[0] && matches!(position, 0 | 3);
        *input = input.unflatten(-3, if is_full { [groups, own / groups] } else { [*own, 1] });
    }
    Ok(())
}

impl Tensor {
    /// `softmax(self @ key.t() * scale + mask) @ value`, for queries `[.., queries, width]`, keys `[.., keys, width]` and
    /// values `[.., keys, any width]`. It takes memory in proportion to the lengths, not to their product.
    #[track_caller]
    pub fn scaled_dot_product_attention(&self, key: &Self, value: &Self, options: AttentionOptions) -> Self {
        Self::op("scaled_dot_product_attention", || {
            let AttentionOptions { mask, is_causal, past, dropout, scale, enable_gqa } = options;
            let (q, k, v) = (self.dims()?, key.dims()?, value.dims()?);
            let (&[.., queries, width], &[.., keys, key_width], &[.., values, _]) = (&q[..], &k[..], &v[..]) else {
                return Err(error!(Shape, "shapes {q:?}, {k:?} and {v:?} must each have two dims or more"));
            };
            ensure!(
                (width, keys) == (key_width, values),
                Shape,
                "queries {q:?}, keys {k:?} and values {v:?} do not fit"
            );
            ensure!(self.dtype()?.is_float(), DType, "queries must be floats, not {}", self.dtype()?);
            ensure!(
                mask.map(Self::dtype).transpose()? != Some(DType::I32),
                DType,
                "a mask must be bool or float, not i32; `mask.ne(0)` gives a bool"
            );
            ensure!((0.0..=1.0).contains(&dropout), Argument, "`dropout` must be from 0 to 1, not {dropout}");

            let rank = q.len().max(k.len()).max(v.len());
            let raise = |input: &Self| Ok((input.dim()?..rank).fold(input.share(), |input, _| input.unsqueeze(0)));
            let mut inputs = [self, key, value].into_iter().chain(mask).map(raise).collect::<Result<Vec<_>>>()?;
            for input in
                inputs.iter_mut().take(3).filter(|_| self.device().is_ok_and(|device| autocast::applies_on(&device)))
            {
                *input = input.share().in_dtype(DType::F16);
            }
            let is_grouped =
                enable_gqa && rank > 2 && [key, value].iter().any(|other| other.size(-3).ok() != self.size(-3).ok());
            if is_grouped {
                group_heads(&mut inputs)?;
            }
            let shapes = inputs.iter().map(Self::dims).collect::<Result<Vec<_>>>()?;
            let batch = broadcast_shapes(shapes[..3].iter().map(|shape| &shape[..shape.len() - 2]))?;
            let with_batch = |last: usize| batch.iter().copied().chain([queries, last]).collect::<Dims>();
            if let Some((given, mask)) = mask.zip(inputs.get(3)) {
                let fits = mask.layout()?.broadcast_to(&with_batch(keys)).is_some();
                ensure!(fits, Shape, "a mask of shape {:?} does not fit queries {q:?} and keys {k:?}", given.dims()?);
            }
            inputs[0] = inputs[0].expand(with_batch(width).as_slice());

            let attention = Attention {
                scale: scale.unwrap_or((width.max(1) as f64).sqrt().recip()),
                diagonal: is_causal.then_some(past.min(keys)),
                dropout: (dropout > 0.0).then(|| (dropout, with_default_generator(Generator::fork))),
                masked: mask.is_some(),
            };
            let result = attention.run(&inputs)?.swap_remove(0);
            Ok(if is_grouped { result.flatten(-4, -3).clone() } else { result })
        })
    }
}
