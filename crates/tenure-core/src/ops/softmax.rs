//! Softmax and its relatives. Each is a chain of reductions and broadcasts that the planner fuses into one kernel.

use tenure_graph::{DType, Reduction as Fold};

use super::Ints;
use super::reduce::Folding;
use crate::autograd::{Fused, Uses};
use crate::{Call, Result, Tensor};

/// Inputs: logits, and one index for each line. Outputs: the log-softmax there, and each line's peak and sum of powers,
/// with which the gradient takes a single pass.
struct LogShare {
    dim: isize,
}

impl Fused for LogShare {
    const FIRST_KEPT: usize = 1;

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (logits, dim) = (&inputs[0], self.dim);
        let peak = logits.peak(dim)?;
        let total = (logits - &peak).exp().sum(dim, true);
        Ok(vec![logits.gather(dim, &inputs[1]) - &peak - total.log(), peak, total])
    }

    fn backward(&self, call: &Call) -> Result<Vec<Option<Tensor>>> {
        let (logits, g) = (call.input(0), call.shared_grad(0));
        let shares = (&logits - call.output(1)).exp() * (&g / call.output(2));
        Ok(vec![Some(logits.positions(self.dim)?.eq(call.input(1)).choose(g, 0) - shares), None])
    }
}

impl Tensor {
    /// The greatest element along `dim`, as an `f32` with no history.
    fn peak(&self, dim: isize) -> Result<Self> {
        Ok(Folding::new(self, dim, true)?.values(self, Fold::Max)?.in_dtype(DType::F32))
    }

    /// Each element less the greatest along `dim`, so that no exponential overflows.
    fn below_peak(&self, dim: isize) -> Result<Self> {
        Ok(self - self.peak(dim)?)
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
        Ok(LogShare { dim }.run(&[self.share(), index.share()])?.swap_remove(0))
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
