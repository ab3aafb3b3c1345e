//! Small tables, worked out on the host, of which inputs each output of one dim reads. A gradient reads through the
//! transposed table, so it needs no scatter.

use std::sync::Arc;

use tenure_graph::{Dims, MAX_ELEMENTS, Reduction as Fold};

use super::reduce::Folding;
use crate::autograd::Uses;
use crate::record::check_shape;
use crate::{Device, Result, Tensor};

/// The entries that one table may have.
pub(super) const MAX_TAPS: usize = 1 << 26;

/// For each output, the inputs that it reads and their weights. A short list repeats its last input, with weight 0.
pub(super) struct Taps {
    outputs: usize,
    width: usize,
    positions: Vec<i32>,
    weights: Vec<f32>,
}

impl Taps {
    pub fn new<I: Iterator<Item = (usize, f64)>>(
        outputs: usize,
        width: usize,
        of: impl Fn(usize) -> I,
    ) -> Result<Self> {
        let len = check_shape(&[outputs, width])?;
        ensure!(
            len <= MAX_TAPS,
            Limit,
            "{outputs} windows of {width} along one dim are past the limit of {MAX_TAPS} taps"
        );
        let (mut positions, mut weights) = (Vec::with_capacity(len), Vec::with_capacity(len));
        for output in 0..outputs {
            for (position, weight) in of(output) {
                positions.push(position as i32);
                weights.push(weight as f32);
            }
            positions.resize((output + 1) * width, positions.last().copied().unwrap_or(0));
            weights.resize(positions.len(), 0.0);
        }
        Ok(Self { outputs, width, positions, weights })
    }

    /// For each of `inputs`, the outputs that read it.
    fn transposed(&self, inputs: usize) -> Result<Self> {
        let entries = self.positions.iter().zip(&self.weights).enumerate().filter(|(_, (_, weight))| **weight != 0.0);
        let mut entries: Vec<_> =
            entries.map(|(entry, (&input, &weight))| (input as usize, entry / self.width, f64::from(weight))).collect();
        entries.sort_by_key(|entry| entry.0);
        let width = entries.chunk_by(|a, b| a.0 == b.0).map(<[_]>::len).max().unwrap_or(1);
        Self::new(inputs, width, |input| {
            let readers = entries[entries.partition_point(|entry| entry.0 < input)..].iter();
            readers.take_while(move |entry| entry.0 == input).map(|entry| (entry.1, entry.2))
        })
    }
}

/// Every combination of one output of each of some tables, for neighbouring dims of `[outer, spatial.., inner]`.
struct Windows<'a> {
    taps: &'a [Taps],
    /// The first of the dims.
    dim: isize,
    /// The shape with the outputs in place of the inputs.
    shape: Dims,
    /// Each tap's position in the flattened dims.
    positions: Tensor,
}

impl<'a> Windows<'a> {
    fn new(taps: &'a [Taps], first: usize, input: &Tensor) -> Result<Self> {
        let (shape, device) = (input.dims()?, input.device()?);
        let mut windows =
            Self { taps, dim: first as isize, shape: shape.clone(), positions: Tensor::scalar(0, &device) };
        taps.iter().zip(&mut windows.shape[first..]).for_each(|(taps, size)| *size = taps.outputs);
        windows.positions = windows.combined(
            |n| Tensor::from_slice(&taps[n].positions, [taps[n].positions.len()], &device),
            |n, outer, own| outer * shape[first + n] + own,
        );
        Ok(windows)
    }

    /// One `table` for each dim, joined into one that broadcasts against [`Self::of`].
    fn combined(&self, table: impl Fn(usize) -> Tensor, join: impl Fn(usize, Tensor, Tensor) -> Tensor) -> Tensor {
        let count = self.taps.len();
        let spread = |n: usize| {
            let mut sizes: Dims = std::iter::repeat_n(1, 2 * count).collect();
            (sizes[n], sizes[count + n]) = (self.taps[n].outputs, self.taps[n].width);
            table(n).view(sizes.as_slice())
        };
        let joined = (1..count).fold(spread(0), |outer, n| join(n, outer, spread(n)));
        joined.view(self.sizes().into_iter().chain(self.later_dims()).collect::<Dims>().as_slice())
    }

    /// A size of 1 for each dim after the windows'.
    fn later_dims(&self) -> impl Iterator<Item = usize> {
        std::iter::repeat_n(1, self.shape.len() - self.dim as usize - self.taps.len())
    }

    fn sizes(&self) -> [usize; 2] {
        [self.taps.iter().map(|taps| taps.outputs).product(), self.taps.iter().map(|taps| taps.width).product()]
    }

    fn weights(&self, device: &Device) -> Tensor {
        let table = |n: usize| Tensor::from_slice(&self.taps[n].weights, [self.taps[n].weights.len()], device);
        self.combined(table, |_, outer, own| outer * own)
    }

    fn flat(&self, tensor: &Tensor) -> Tensor {
        tensor.flatten(self.dim, self.dim + self.taps.len() as isize - 1)
    }

    /// `input` with a dim for the windows and one for their taps. Each use records this anew, so it is never stored.
    fn of(&self, input: &Tensor) -> Tensor {
        let mut table = self.flat(input);
        // With no outputs, the transposed tables name one that is not there, with weight 0.
        if table.size(self.dim).is_ok_and(|size| size == 0) {
            table = table.sum(self.dim, true);
        }
        table.index_select(self.dim, &self.positions.flatten(0, -1)).unflatten(self.dim, self.sizes())
    }

    fn fold(&self, taps: &Tensor, fold: Fold) -> Result<Tensor> {
        let folding = Folding::new(taps, self.dim + 1, false)?;
        let result = if fold == Fold::Sum { folding.sum(taps) } else { folding.values(taps, fold) };
        Ok(result?.view(self.shape.as_slice()))
    }
}

/// Tables for neighbouring dims from `first` on, each with its transpose.
#[derive(Clone)]
pub(super) struct Resampling {
    first: usize,
    tables: Arc<[Vec<Taps>; 2]>,
    /// Which of the two lists leads from the input.
    direction: usize,
}

impl Resampling {
    pub fn new(taps: Vec<Taps>, first: usize, input: &Tensor) -> Result<Self> {
        let shape = input.dims()?;
        let back = taps.iter().zip(&shape[first..]).map(|(taps, &size)| taps.transposed(size));
        let back = back.collect::<Result<_>>()?;
        Ok(Self { first, tables: Arc::new([taps, back]), direction: 0 })
    }

    fn windows(&self, input: &Tensor) -> Result<Windows<'_>> {
        Windows::new(&self.tables[self.direction], self.first, input)
    }

    fn reversed(&self) -> Self {
        Self { direction: 1 - self.direction, ..self.clone() }
    }

    /// The taps that are visited for `input`, or for its gradient if those are more.
    fn visits(&self, input: &Tensor) -> Result<usize> {
        let others =
            input.numel()? / input.dims()?[self.first..][..self.tables[0].len()].iter().product::<usize>().max(1);
        let visits =
            |list: &Vec<Taps>| list.iter().fold(others, |visits, taps| visits.saturating_mul(taps.positions.len()));
        Ok(self.tables.iter().map(visits).max().unwrap_or(0))
    }

    /// `op` of each half of `input`, if the windows of the whole would be larger than a tensor may be.
    fn in_halves(&self, input: &Tensor, op: fn(&Self, &Tensor) -> Result<Tensor>) -> Result<Option<Tensor>> {
        let visits = self.visits(input)?;
        let dim = if input.size(0)? > 1 { 0 } else { -1 };
        if (visits <= MAX_ELEMENTS && input.device()?.gpu().capacity(visits as u64 * 4).is_ok())
            || input.size(dim)? <= 1
        {
            return Ok(None);
        }
        let halves = input.chunk(2, dim)?.iter().map(|half| op(self, half)).collect::<Result<Vec<_>>>()?;
        Ok(Some(Tensor::cat(&halves, dim)))
    }

    /// The weighted sum of each window.
    pub fn sums(&self, input: &Tensor) -> Result<Tensor> {
        if let Some(result) = self.in_halves(input, Self::sums)? {
            return Ok(result);
        }
        let forward = || {
            let (windows, taps) = (self.windows(input)?, &self.tables[self.direction]);
            if taps.iter().all(|taps| taps.width == 1 && taps.weights.iter().all(|&weight| weight == 1.0)) {
                return Ok(windows.of(input).view(windows.shape.as_slice()));
            }
            // Zero times an infinity would be NaN.
            let weights = windows.weights(&input.device()?);
            let terms = windows.of(input).masked_fill(&weights.eq(0), 0.0) * weights;
            windows.fold(&terms, Fold::Sum)?.narrowed_like(input)
        };
        let back = self.reversed();
        Tensor::composite([input], forward, Uses::NOTHING, move |b, _| back.sums(b.grad()))
    }

    /// The greatest element of each window. The first of equal ones gets the gradient.
    pub fn maxima(&self, input: &Tensor) -> Result<Tensor> {
        if let Some(result) = self.in_halves(input, Self::maxima)? {
            return Ok(result);
        }
        let forward = || self.windows(input).and_then(|windows| windows.fold(&windows.of(input), Fold::Max));
        let (own, back) = (self.clone(), self.reversed());
        Tensor::composite([input], forward, Uses::EVERYTHING, move |b, _| {
            let (x, g) = (b.input(0).detach(), b.grad());
            let (windows, readers) = (own.windows(&x)?, back.windows(g)?);
            let wins = windows.of(&x).eq(windows.flat(b.result()).unsqueeze(windows.dim + 1)) + windows.of(&x).isnan();
            let winners = windows.fold(&wins.choose(&windows.positions, i32::MAX), Fold::Min)?;

            let [inputs, fan] = readers.sizes();
            let column: Dims = [inputs, 1].into_iter().chain(readers.later_dims()).collect();
            let mut has_won = readers.of(&winners).eq(Tensor::arange(inputs, &x.device()?).view(column.as_slice()));
            if fan > 1 {
                has_won = has_won * readers.weights(&x.device()?).ne(0);
            }
            readers.fold(&has_won.choose(readers.of(g), 0), Fold::Sum)
        })
    }
}

impl Tensor {
    /// [`Resampling::maxima`] over the spatial dims of `[outer, spatial.., inner]`, one at a time if windows overlap
    /// much.
    pub(super) fn maxima(&self, taps: Vec<Taps>) -> Result<Self> {
        let spatial = self.dims()?[1..=taps.len()].iter().product::<usize>() as f64;
        if taps.iter().map(|taps| taps.positions.len() as f64).product::<f64>() <= 4.0 * spatial {
            return Resampling::new(taps, 1, self)?.maxima(self);
        }
        let mut dims = taps.into_iter().enumerate().rev();
        dims.try_fold(self.share(), |result, (n, taps)| Resampling::new(vec![taps], n + 1, &result)?.maxima(&result))
    }
}
