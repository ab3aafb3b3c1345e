//! Softmax and its relatives. Each is a chain of reductions and broadcasts that the planner fuses into one kernel.

use tenure_graph::Reduction as Fold;

use super::Ints;
use super::reduce::Folding;
use crate::autograd::Uses;
use crate::{Result, Tensor};

impl Tensor {
    /// Each element less the greatest along `dim`, so that no exponential overflows.
    fn below_peak(&self, dim: isize) -> Result<Self> {
        Ok(self - Folding::new(self, dim, true)?.values(self, Fold::Max)?)
    }

    /// Exponentials that sum to 1 along `dim`.
    #[track_caller]
    pub fn softmax(&self, dim: isize) -> Self {
        Self::op("softmax", || {
            let forward =
                || self.below_peak(dim).map(|shifted| shifted.exp()).map(|powers| &powers / powers.sum(dim, true));
            Self::composite([self], forward, Uses::RESULT, move |b, _| {
                b.result() * (b.grad() - (b.grad() * b.result()).sum(dim, true))
            })
        })
    }

    /// The logarithm of [`Self::softmax`], exact for large inputs.
    #[track_caller]
    pub fn log_softmax(&self, dim: isize) -> Self {
        Self::op("log_softmax", || {
            let forward = || self.below_peak(dim).map(|shifted| &shifted - shifted.exp().sum(dim, true).log());
            Self::composite([self], forward, Uses::RESULT, move |b, _| {
                b.grad() - b.result().exp() * b.grad().sum(dim, true)
            })
        })
    }

    /// `log_softmax(dim).gather(dim, index)` for one index a line, without storing the whole of the former.
    pub(super) fn log_softmax_at(&self, dim: isize, index: &Self) -> Result<Self> {
        let forward = || {
            let peak = Folding::new(self, dim, true)?.values(self, Fold::Max)?;
            Ok(self.gather(dim, index) - &peak - (self - &peak).exp().sum(dim, true).log())
        };
        Self::composite([self, index], forward, Uses::INPUTS, move |b, _| {
            let (logits, index) = (b.input(0), b.input(1));
            Ok(logits.positions(dim)?.eq(index).choose(b.grad(), 0) - logits.softmax(dim) * b.grad())
        })
    }

    /// The logarithm of the sum of exponentials over `dims`, exact for large inputs.
    #[track_caller]
    pub fn logsumexp(&self, dims: impl Ints, keepdim: bool) -> Self {
        Self::op("logsumexp", || {
            let folding = Folding::new(self, dims, keepdim)?;
            let spread = folding.clone();
            let forward = || {
                let peak = folding.values(self, Fold::Max)?;
                let peak = peak.masked_fill(&peak.isinf(), 0.0);
                Ok(folding.sum(&(self - folding.spread(&peak)).exp())?.log() + peak)
            };
            Self::composite([self], forward, Uses::EVERYTHING, move |b, _| {
                spread.spread(b.grad()) * (b.input(0) - spread.spread(b.result())).exp()
            })
        })
    }
}
