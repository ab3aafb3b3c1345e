use std::borrow::Borrow;
use std::sync::Arc;

use super::packing::Packing;
use crate::record::check_shape;
use crate::{Device, Element, Result, Tensor, as_op};

/// Sequences of different lengths, with no padding.
///
/// Its [`values`](Self::values) have one row for each token: first step 0 of every sequence, longest sequence first,
/// then step 1 of those that have one, and so on. Everything that goes in or comes out is in the caller's order.
///
/// ```text
/// sequence 0   a              step      0       1     2
/// sequence 1   b c d          values    b e a   c f   d
/// sequence 2   e f            batch     3       2     1
/// ```
///
/// ```
/// # use tenure_core::{Device, PackedSequence};
/// let packed = PackedSequence::from_slices(&[vec![1], vec![2, 3, 4], vec![5, 6]], &Device::best()?)?;
/// assert_eq!(packed.values().to_vec::<i32>()?, [2, 5, 1, 3, 6, 4]);
/// assert_eq!(packed.map(|tokens| tokens * 10).last().to_vec::<i32>()?, [10, 40, 60]);
/// # Ok::<(), tenure_core::Error>(())
/// ```
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let words = PackedSequence::from_slices(&[vec![7], vec![3, 1, 4]], &device)?;
/// assert_eq!(words.pad(true, 0.0).to_vec::<i32>()?, [7, 0, 0, 3, 1, 4]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct PackedSequence {
    values: Tensor,
    pub(super) packing: Arc<Packing>,
}

/// The number of steps in each of `sequences`, which must agree in their other dims.
fn lengths_of(sequences: &[impl Borrow<Tensor>]) -> Result<Vec<usize>> {
    let length = |(position, sequence): (usize, &_)| {
        let (shape, first) = (Borrow::<Tensor>::borrow(sequence).dims()?, sequences[0].borrow().dims()?);
        ensure!(!shape.is_empty(), Shape, "sequence {position} has no dim for its steps");
        ensure!(shape[1..] == first[1..], Shape, "sequence {position} has shape {shape:?}, but sequence 0 {first:?}");
        Ok(shape[0])
    };
    sequences.iter().enumerate().map(length).collect()
}

/// For sequences that lie end to end, the first row of each.
fn offsets(lengths: impl Iterator<Item = usize>) -> Vec<usize> {
    lengths.scan(0, |next, length| Some(std::mem::replace(next, *next + length))).collect()
}

impl Tensor {
    /// A padded batch of this tensor's rows, where `row` gives the row for a sequence and a step.
    fn padded_rows(
        &self,
        [batch, steps]: [usize; 2],
        batch_first: bool,
        fill: f64,
        row: impl Fn(usize, usize) -> Option<usize>,
    ) -> Result<Self> {
        let sizes = if batch_first { [batch, steps] } else { [steps, batch] };
        let place = |at: usize| if batch_first { row(at / steps, at % steps) } else { row(at % batch, at / batch) };
        let shape = [&sizes, &self.dims()?[1..]].concat();
        self.device()?.gpu().capacity(check_shape(&shape)? as u64 * 4)?;
        self.rearranged((0..batch * steps).map(place), fill)?.copied_as(&shape)
    }

    /// Tensors whose first dims count steps, as `[steps, batch, ..]` or `[batch, steps, ..]`, with `padding` after the
    /// end of each.
    #[track_caller]
    pub fn pad_sequence(sequences: &[impl Borrow<Self>], batch_first: bool, padding: f64) -> Self {
        Self::op("pad_sequence", || {
            let lengths = lengths_of(sequences)?;
            let (starts, steps) = (offsets(lengths.iter().copied()), lengths.iter().copied().max().unwrap_or(0));
            let row = |sequence: usize, step: usize| (step < lengths[sequence]).then(|| starts[sequence] + step);
            Self::cat(sequences, 0).padded_rows([lengths.len(), steps], batch_first, padding, row)
        })
    }
}

impl PackedSequence {
    /// Packs tensors whose first dims count steps.
    #[track_caller]
    pub fn new(sequences: &[impl Borrow<Tensor>]) -> Result<Self> {
        as_op("PackedSequence::new", || {
            let packing = Packing::new(lengths_of(sequences)?)?;
            let sorted: Vec<_> = packing.order.iter().map(|&sequence| sequences[sequence].borrow()).collect();
            let starts = offsets(packing.order.iter().map(|&sequence| packing.lengths[sequence]));
            let rows = packing.tokens().map(|(sequence, step)| Some(starts[packing.ranks[sequence]] + step));
            Ok(Self { values: Tensor::cat(&sorted, 0).rearranged(rows, 0.0)?, packing })
        })
    }

    /// Packs sequences of numbers on the host, such as token ids, with one upload.
    #[track_caller]
    pub fn from_slices<T: Element>(sequences: &[impl AsRef<[T]>], device: &Device) -> Result<Self> {
        as_op("PackedSequence::from_slices", || {
            let packing = Packing::new(sequences.iter().map(|sequence| sequence.as_ref().len()).collect())?;
            let tokens = packing.tokens().map(|(sequence, step)| sequences[sequence].as_ref()[step]);
            let values = Tensor::from_vec(tokens.collect(), [packing.rows()], device);
            values.check().map(|()| Self { values, packing })
        })
    }

    /// Packs the first `lengths[i]` steps of each sequence of `[steps, batch, ..]` or `[batch, steps, ..]`.
    #[track_caller]
    pub fn from_padded(padded: &Tensor, lengths: &[usize], batch_first: bool) -> Result<Self> {
        as_op("PackedSequence::from_padded", || {
            let shape = padded.dims()?;
            ensure!(shape.len() >= 2, Shape, "shape {shape:?} has no dims for steps and a batch");
            let (batch, steps) = if batch_first { (shape[0], shape[1]) } else { (shape[1], shape[0]) };
            ensure!(lengths.len() == batch, Shape, "there are {batch} sequences but {} lengths", lengths.len());
            if let Some(long) = lengths.iter().position(|&length| length > steps) {
                return Err(error!(Shape, "sequence {long} has length {}, but there are {steps} steps", lengths[long]));
            }
            let packing = Packing::new(lengths.to_vec())?;
            let row =
                |(sequence, step)| Some(if batch_first { sequence * steps + step } else { step * batch + sequence });
            Ok(Self { values: padded.flatten(0, 1).rearranged(packing.tokens().map(row), 0.0)?, packing })
        })
    }

    /// Sequences of the given lengths, in the caller's order, from values that are already packed.
    #[track_caller]
    pub fn from_packed(values: &Tensor, lengths: &[usize]) -> Result<Self> {
        as_op("PackedSequence::from_packed", || {
            let packed =
                Self { values: values.share(), packing: Packing::new(lengths.to_vec())? }.with_values(values.share());
            packed.values.check().map(|()| packed)
        })
    }

    /// The tokens, one in each row, in packed order. PyTorch calls this `data`.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// The length of each sequence, in the caller's order.
    pub fn lengths(&self) -> &[usize] {
        &self.packing.lengths
    }

    /// How many sequences reach each step.
    pub fn batch_sizes(&self) -> &[usize] {
        &self.packing.batch_sizes
    }

    /// The sequences in the order of their rows within a step: the longest first, and equal ones as they were given.
    pub fn sorted_indices(&self) -> &[usize] {
        &self.packing.order
    }

    /// The same packing with other values, which must have one row for each token.
    #[must_use]
    #[track_caller]
    pub fn with_values(&self, values: Tensor) -> Self {
        let values = Tensor::op("PackedSequence::with_values", || {
            let (shape, rows) = (values.dims()?, self.packing.rows());
            ensure!(shape.first() == Some(&rows), Shape, "{rows} tokens need as many rows, not shape {shape:?}");
            Ok(values)
        });
        Self { values, packing: self.packing.clone() }
    }

    /// Applies a function of each token, such as `|x| layer.forward(x)`, and keeps the packing.
    #[must_use]
    #[track_caller]
    pub fn map(&self, function: impl FnOnce(&Tensor) -> Tensor) -> Self {
        self.with_values(function(&self.values))
    }

    /// An independent copy on `device`, with no history.
    #[must_use]
    #[track_caller]
    pub fn to_device(&self, device: &Device) -> Self {
        self.with_values(self.values.to_device(device))
    }

    /// Each sequence with its steps in reverse.
    #[must_use]
    #[track_caller]
    pub fn reversed(&self) -> Self {
        let packing = &self.packing;
        let rows = packing.tokens().map(|(sequence, step)| packing.row(sequence, packing.lengths[sequence] - 1 - step));
        self.with_values(Tensor::op("PackedSequence::reversed", || self.values.rearranged(rows, 0.0)))
    }

    /// The sequences, as views of one copy.
    #[track_caller]
    pub fn unpack(&self) -> Result<Vec<Tensor>> {
        as_op("PackedSequence::unpack", || {
            let sequences = self.lengths().iter().enumerate();
            let rows =
                sequences.flat_map(|(sequence, &length)| (0..length).map(move |step| self.packing.row(sequence, step)));
            self.values.rearranged(rows, 0.0)?.split_with_sizes(self.lengths(), 0)
        })
    }

    /// The sequences as `[steps, batch, ..]` or `[batch, steps, ..]`, with `padding` after the end of each.
    #[track_caller]
    pub fn pad(&self, batch_first: bool, padding: f64) -> Tensor {
        as_op("PackedSequence::pad", || self.pad_to(self.batch_sizes().len(), batch_first, padding))
    }

    /// Like [`Self::pad`], with `steps` steps.
    #[track_caller]
    pub fn pad_to(&self, steps: usize, batch_first: bool, padding: f64) -> Tensor {
        Tensor::op("PackedSequence::pad_to", || {
            let (longest, length) = (self.packing.order[0], self.batch_sizes().len());
            ensure!(length <= steps, Shape, "sequence {longest} has length {length}, which is more than {steps} steps");
            let row = |sequence, step| self.packing.row(sequence, step);
            self.values.padded_rows([self.lengths().len(), steps], batch_first, padding, row)
        })
    }

    /// The last token of each sequence, as `[batch, ..]`.
    #[track_caller]
    pub fn last(&self) -> Tensor {
        Tensor::op("PackedSequence::last", || self.values.rearranged(self.packing.last_rows(), 0.0))
    }

    /// The sum of each sequence's tokens, as `[batch, ..]`.
    #[track_caller]
    pub fn sum(&self) -> Tensor {
        Tensor::op("PackedSequence::sum", || self.folded(0.0, |padded| padded.sum(0, false)))
    }

    /// The mean of each sequence's tokens, as `[batch, ..]`.
    #[track_caller]
    pub fn mean(&self) -> Tensor {
        Tensor::op("PackedSequence::mean", || {
            let shape: Vec<_> =
                (0..self.values.dim()?).map(|dim| if dim == 0 { self.lengths().len() } else { 1 }).collect();
            let lengths = self.lengths().iter().map(|&length| length as f32).collect();
            Ok(self.map(|values| values * 1.0).sum() / Tensor::from_vec(lengths, shape, &self.values.device()?))
        })
    }

    /// The greatest of each sequence's tokens, element by element, as `[batch, ..]`.
    #[track_caller]
    pub fn max(&self) -> Tensor {
        Tensor::op("PackedSequence::max", || {
            let least = match self.values.dtype()? {
                crate::DType::Bool => 0.0,
                dtype => dtype.decode(dtype.encode(f64::NEG_INFINITY)),
            };
            self.folded(least, |padded| padded.max_dim(0, false).0)
        })
    }

    /// `fold` over the steps of each sequence. Sequences of similar lengths are padded together, so that one long one
    /// does not multiply the work.
    fn folded(&self, identity: f64, fold: impl Fn(&Tensor) -> Tensor) -> Result<Tensor> {
        let Packing { lengths, order, ranks, .. } = &*self.packing;
        let (mut rest, mut results) = (order.as_slice(), Vec::new());
        while let Some(steps) = rest.first().map(|&longest| lengths[longest]) {
            let count =
                rest.partition_point(|&sequence| lengths[sequence] * 4 >= steps).max(4 * self.packing.rows() / steps);
            let (similar, shorter) = rest.split_at(count.min(rest.len()));
            let row = |place: usize, step| self.packing.row(similar[place], step);
            results.push(fold(&self.values.padded_rows([similar.len(), steps], false, identity, row)?));
            rest = shorter;
        }
        Tensor::cat(&results, 0).rearranged(ranks.iter().copied().map(Some), 0.0)
    }
}
