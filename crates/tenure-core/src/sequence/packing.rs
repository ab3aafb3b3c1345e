//! Where each token of a packed batch lies, and the gather that moves rows to and from there.

use std::sync::Arc;

use tenure_graph::Dims;

use crate::autograd::Uses;
use crate::record::check_shape;
use crate::{Result, Tensor};

#[derive(Debug)]
pub(super) struct Packing {
    /// In the caller's order.
    pub lengths: Vec<usize>,
    /// The sequences from the longest to the shortest. Equal ones keep their order.
    pub order: Vec<usize>,
    /// The place of each sequence in [`Self::order`].
    pub ranks: Vec<usize>,
    pub batch_sizes: Vec<usize>,
    /// The first row of each time step, then the number of rows.
    pub starts: Vec<usize>,
}

impl Packing {
    pub fn new(lengths: Vec<usize>) -> Result<Arc<Self>> {
        ensure!(!lengths.is_empty(), Shape, "there are no sequences");
        if let Some(empty) = lengths.iter().position(|&length| length == 0) {
            return Err(error!(Shape, "sequence {empty} is empty"));
        }
        check_shape(&[lengths.iter().fold(0usize, |total, &length| total.saturating_add(length))])?;
        let mut order: Vec<_> = (0..lengths.len()).collect();
        order.sort_by_key(|&sequence| std::cmp::Reverse(lengths[sequence]));
        let mut ranks = order.clone();
        order.iter().enumerate().for_each(|(rank, &sequence)| ranks[sequence] = rank);
        let reaching = |step: usize| order.partition_point(|&sequence| lengths[sequence] > step);
        let batch_sizes: Vec<_> = (0..lengths[order[0]]).map(reaching).collect();
        let mut starts = vec![0];
        batch_sizes.iter().for_each(|size| starts.push(starts[starts.len() - 1] + size));
        Ok(Arc::new(Self { lengths, order, ranks, batch_sizes, starts }))
    }

    pub fn rows(&self) -> usize {
        self.starts[self.batch_sizes.len()]
    }

    /// The row of one step of one sequence, if it is that long.
    pub fn row(&self, sequence: usize, step: usize) -> Option<usize> {
        (step < self.lengths[sequence]).then(|| self.starts[step] + self.ranks[sequence])
    }

    /// The sequence and step of each row.
    pub fn tokens(&self) -> impl Iterator<Item = (usize, usize)> {
        let steps = self.batch_sizes.iter().enumerate();
        steps.flat_map(|(step, &size)| self.order[..size].iter().map(move |&sequence| (sequence, step)))
    }

    /// The row of each sequence's last step.
    pub fn last_rows(&self) -> impl Iterator<Item = Option<usize>> {
        self.lengths.iter().enumerate().map(|(sequence, length)| self.row(sequence, length - 1))
    }
}

impl Tensor {
    /// The rows that `sources` name, with `fill` for `None`. No row may be named twice, so the gradient is such a gather
    /// too and needs no sums.
    pub(super) fn rearranged(&self, sources: impl Iterator<Item = Option<usize>>, fill: f64) -> Result<Self> {
        let sources: Vec<i32> = sources.map(|source| source.map_or(-1, |row| row as i32)).collect();
        let (shape, count) = (self.dims()?, sources.len());
        if count == shape[0] && sources.iter().copied().eq(0..count as i32) {
            return Ok(self.clone());
        }
        let (index, has_gaps) = (Self::from_slice(&sources, [count], &self.device()?), sources.contains(&-1));
        let forward = || {
            if !has_gaps {
                return Ok(self.index_select(0, &index));
            }
            let column: Dims = (0..shape.len()).map(|dim| if dim == 0 { count } else { 1 }).collect();
            Ok(self.index_select(0, &index.maximum(0)).masked_fill(&index.lt(0).view(column.as_slice()), fill))
        };
        Self::composite([self], forward, Uses::NOTHING, move |b, _| {
            let mut inverse = vec![None; b.shape(0)[0]];
            sources
                .iter()
                .enumerate()
                .filter(|(_, row)| **row >= 0)
                .for_each(|(place, &row)| inverse[row as usize] = Some(place));
            b.grad().rearranged(inverse.into_iter(), 0.0)
        })
    }
}
