//! Ops with a fast gradient of their own, which are differentiated again through their composed form.

use super::function::{Call, attach};
use super::{GradOptions, Input, grad, is_grad_enabled, no_grad};
use crate::{Result, Tensor, autocast};

pub(crate) trait Fused: Send + Sync + Sized + 'static {
    /// How many of the outputs have gradients. The others are by-products.
    const RESULTS: usize = 1;
    /// The first of the outputs that [`Self::backward`] reads. It may read every input.
    const FIRST_KEPT: usize;

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>>;

    /// The gradient of each input. Grad mode is off.
    fn backward(&self, call: &Call) -> Result<Vec<Option<Tensor>>>;

    /// The results, from ops that have gradients.
    fn composed(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.forward(inputs)
    }

    fn run(self, tensors: &[Tensor]) -> Result<Vec<Tensor>> {
        let inputs = tensors.iter().map(Input::of).collect::<Result<Vec<_>>>()?;
        let (untracked, _own_dtypes) = (no_grad(), autocast(false));
        let outputs = self.forward(tensors)?.iter().map(Tensor::array).collect::<Result<Vec<_>>>()?;
        drop(untracked);
        let count = inputs.len();
        attach(inputs, outputs, (true, Self::FIRST_KEPT), move |call| {
            if is_grad_enabled() { self.differentiate_composed(call, count) } else { self.backward(call) }
        })
    }

    fn differentiate_composed(&self, call: &Call, count: usize) -> Result<Vec<Option<Tensor>>> {
        // Copies, since one input may have been computed from another.
        let inputs: Vec<_> = (0..count).map(|input| call.input(input).clone()).collect();
        let results = self.composed(&inputs)?;
        let reached = (0..Self::RESULTS).filter(|&result| results[result].requires_grad().unwrap_or(true));
        let (results, seeds): (Vec<_>, Vec<_>) =
            reached.map(|result| (&results[result], call.shared_grad(result))).unzip();
        let wanted: Vec<_> = (0..count).filter(|&input| call.needs_grad(input)).map(|input| &inputs[input]).collect();
        let grad_outputs = &seeds.iter().collect::<Vec<_>>();
        let options = GradOptions { grad_outputs, retain_graph: true, create_graph: true, allow_unused: true };
        let mut gradients = grad(&results, &wanted, options)?.into_iter();
        Ok((0..count).map(|input| if call.needs_grad(input) { gradients.next() } else { None }).collect())
    }
}
