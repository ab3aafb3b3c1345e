//! Sums of gradients: those on their way through a backward, and those that tensors keep.

use tenure_graph::DType;

use super::{Region, no_grad};
use crate::{Result, Tensor};

/// Lookups whose gradients are kept apart before they are added into a whole table.
const MAX_ROW_LISTS: usize = 16;
const MAX_PIECES: usize = 8;

/// The gradient of a table from which some rows were looked up.
pub(crate) struct Rows {
    /// The rows, one after another. They are in range, and may repeat.
    pub index: Tensor,
    pub rows: Tensor,
}

/// What one use of a tensor adds to its gradient.
pub(crate) enum Contribution {
    Dense(Tensor),
    Region(Region, Tensor),
    Rows(Rows),
}

impl From<Tensor> for Contribution {
    fn from(gradient: Tensor) -> Self {
        Self::Dense(gradient)
    }
}

impl From<Result<Tensor>> for Contribution {
    fn from(gradient: Result<Tensor>) -> Self {
        Self::Dense(gradient.unwrap_or_else(Tensor::from))
    }
}

impl Contribution {
    pub fn map(self, change: impl FnOnce(Tensor) -> Tensor) -> Self {
        match self {
            Self::Dense(part) => Self::Dense(change(part)),
            Self::Region(region, part) => Self::Region(region, change(part)),
            Self::Rows(Rows { index, rows }) => Self::Rows(Rows { index, rows: change(rows) }),
        }
    }

    /// This contribution to the gradient of a tensor of `shape` and `dtype`. It is summed before it is rounded.
    pub fn fitted(self, shape: &[usize], dtype: DType) -> Result<Self> {
        let summed = if let Self::Dense(part) = &self { Self::Dense(part.sum_to(shape)?) } else { self };
        Ok(summed.map(|part| part.in_dtype(dtype)))
    }
}

/// A gradient, of which rows stay apart until something needs it dense. Once settled, it has a dense part or
/// some rows.
#[derive(Default)]
pub(crate) struct Gradient {
    pub dense: Option<Tensor>,
    pub rows: Vec<Rows>,
    /// Disjoint regions that wait for the rest, as the pieces of a split do. If they cover the tensor, nothing has to be
    /// zeroed or added. A gradient that a tensor keeps has none.
    pieces: Vec<(Region, Tensor)>,
}

impl From<Tensor> for Gradient {
    fn from(dense: Tensor) -> Self {
        Self { dense: Some(dense), ..Self::default() }
    }
}

impl Gradient {
    /// Adds to the gradient of a tensor of `shape`.
    pub fn add(&mut self, contribution: Contribution, shape: &[usize]) -> Result<()> {
        let sum = match contribution {
            Contribution::Region(region, part) if self.can_wait(&region) => {
                return part.check().map(|()| self.pieces.push((region, part)));
            }
            _ if !self.pieces.is_empty() => return self.settle().and_then(|()| self.add(contribution, shape)),
            Contribution::Dense(part) => self.dense.take().map_or(part.share(), |total| total + part),
            Contribution::Region(region, part) => region.add(self.dense.take(), &part)?,
            Contribution::Rows(rows) => {
                rows.rows.check()?;
                self.rows.push(rows);
                return if self.rows.len() > MAX_ROW_LISTS { self.densify(shape).map(drop) } else { Ok(()) };
            }
        };
        self.dense.insert(sum).check()
    }

    fn can_wait(&self, region: &Region) -> bool {
        let window = &region.window;
        let is_apart = |(other, _): &(Region, Tensor)| other.frame == region.frame && !other.window.overlaps(window);
        self.dense.is_none()
            && self.pieces.len() < MAX_PIECES
            && window.numel() < region.frame.numel()
            && !window.may_repeat()
            && self.pieces.iter().all(is_apart)
    }

    /// Makes the pieces that wait into the dense part.
    fn settle(&mut self) -> Result<()> {
        let covered: usize = self.pieces.iter().map(|(region, _)| region.window.numel()).sum();
        for (region, part) in std::mem::take(&mut self.pieces) {
            let zeros =
                (covered < region.frame.numel()).then(|| part.new_full(&region.frame.shape, 0.0)).transpose()?;
            self.dense = Some(region.fill(self.dense.take().or(zeros), &part)?);
        }
        Ok(())
    }

    pub fn settled(mut self) -> Result<Self> {
        self.settle().map(|()| self)
    }

    /// The whole gradient of a tensor of `shape`.
    pub fn densify(&mut self, shape: &[usize]) -> Result<&Tensor> {
        self.settle()?;
        let mut total = match &self.dense {
            Some(dense) => dense.share(),
            None => self.rows[0].rows.new_full(shape, 0.0)?,
        };
        for Rows { index, rows } in &self.rows {
            total = total.add_slices(0, index, rows)?;
        }
        self.rows.clear();
        Ok(self.dense.insert(total))
    }

    /// What a tensor of `shape` that keeps `kept` will keep once this is added. It has no history, and its dense part
    /// has a storage of its own.
    pub fn added_to(self, kept: Option<&Self>, shape: &[usize]) -> Result<Self> {
        let _untracked = no_grad();
        let mut sum = Self::default();
        for part in kept.into_iter().chain([&self]) {
            part.dense.iter().try_for_each(|dense| sum.add(dense.share().into(), shape))?;
            // Clones, since the index is the program's own tensor, which it may go on to write.
            let lists = part.rows.iter().map(|list| Rows { index: list.index.clone(), rows: list.rows.clone() });
            lists.into_iter().try_for_each(|rows| sum.add(Contribution::Rows(rows), shape))?;
        }
        // A gradient that the program may hold a handle on is always complete.
        if sum.dense.is_some() {
            sum.dense = Some(Tensor::from_array(sum.densify(shape)?.array()?.compact()?));
        }
        Ok(sum)
    }
}
