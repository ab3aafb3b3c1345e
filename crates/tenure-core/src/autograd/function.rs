//! Ops whose gradient rule the user writes.

use std::sync::Arc;

use tenure_graph::{DType, Dims};

use super::node::{Contributions, Kind, Node};
use super::saved::Saved;
use super::{Backward, Edge, Input, no_grad};
use crate::record::Array;
use crate::{Device, Error, Result, Site, Tensor, as_op};

/// Which of a [`Function`]'s tensors are saved for its backward.
///
/// ```
/// // In a `Function` whose gradient reads neither its inputs nor its outputs:
/// const KEEP: tenure::Keep = tenure::Keep::Nothing;
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// Neither inputs nor outputs.
    Nothing,
    /// The inputs.
    Inputs,
    /// The outputs.
    Outputs,
    /// Inputs and outputs.
    Both,
}

/// An op with a gradient rule of its own, like PyTorch's `autograd.Function`.
///
/// The rule can read only inputs and outputs, which have their histories, so second derivatives through it are right.
/// To save an intermediate result, make it another output.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// use tenure::{Call, Function, Result};
///
/// struct ReverseGradient;
///
/// impl Function for ReverseGradient {
///     fn forward(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
///         Ok(vec![inputs[0].clone()])
///     }
///
///     fn backward(&self, call: &Call) -> Result<Vec<Option<Tensor>>> {
///         Ok(vec![Some(-call.grad(0))])
///     }
/// }
///
/// let x = Tensor::scalar(2.0, &device).with_grad();
/// ReverseGradient.apply(&[&x])?[0].backward()?;
/// assert_eq!(x.grad()?.unwrap().item::<f32>()?, -1.0);
/// # Ok::<(), tenure::Error>(())
/// ```
pub trait Function: Send + Sync + Sized + 'static {
    /// What [`Self::backward`] may read.
    const KEEP: Keep = Keep::Both;

    /// Computes the outputs, with grad mode off.
    fn forward(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>>;

    /// Gives the gradient of each input, or `None` if it is zero.
    fn backward(&self, call: &Call) -> Result<Vec<Option<Tensor>>>;

    /// Runs the op. Each output has a storage of its own.
    #[track_caller]
    fn apply(self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let name = std::any::type_name::<Self>();
        as_op(name.split('<').next().and_then(|path| path.rsplit("::").next()).unwrap_or(name), || apply(self, inputs))
    }
}

/// One use of a [`Function`], as its backward sees it.
///
/// ```
/// # use tenure::prelude::*;
/// fn gradient_of_square(call: &tenure::Call) -> tenure::Result<Vec<Option<Tensor>>> {
///     Ok(vec![call.needs_grad(0).then(|| 2.0 * call.input(0) * call.grad(0))])
/// }
/// ```
pub struct Call<'a> {
    backward: &'a Backward<'a>,
    device: &'a Device,
}

impl Call<'_> {
    fn saved(&self, what: &str, index: usize, slots: std::ops::Range<usize>) -> Tensor {
        let saved = slots.clone().nth(index).and_then(|slot| self.backward.slot(slot));
        let missing = || {
            error!(Argument, "{what} {index} was not saved: there are {}, and `KEEP` says which are kept", slots.len())
        };
        saved.map_or_else(|| missing().into(), Tensor::share)
    }

    /// An input, with the values that it had.
    pub fn input(&self, index: usize) -> Tensor {
        self.saved("input", index, 0..self.backward.node.inputs.len())
    }

    /// An output, with the values that it had.
    pub fn output(&self, index: usize) -> Tensor {
        let first = self.backward.node.inputs.len();
        self.saved("output", index, first..first + self.backward.grads.len())
    }

    /// The gradient of an output, which is zeros if nothing used it.
    pub fn grad(&self, index: usize) -> Tensor {
        self.shared_grad(index).clone()
    }

    /// [`Self::grad`] without the copy, for a rule that does not write to it.
    pub(crate) fn shared_grad(&self, index: usize) -> Tensor {
        match self.backward.grads.get(index) {
            Some(Some(gradient)) => gradient.share(),
            Some(None) => Tensor::zeros(&self.backward.node.shapes[index], self.device)
                .in_dtype(self.backward.node.dtypes[index].max(DType::F16)),
            None => error!(Argument, "there is no output {index}").into(),
        }
    }

    /// Whether the gradient of an input will be used.
    pub fn needs_grad(&self, index: usize) -> bool {
        self.backward.wanted.get(index) == Some(&true)
    }
}

fn apply<F: Function>(function: F, tensors: &[&Tensor]) -> Result<Vec<Tensor>> {
    let inputs = tensors.iter().map(|tensor| Input::of(tensor)).collect::<Result<Vec<_>>>()?;
    let untracked = no_grad();
    let outputs = Site::within(None, || function.forward(tensors))?;
    drop(untracked);
    let arrays = outputs.iter().map(|output| output.array()?.compact()).collect::<Result<Vec<_>>>()?;
    let first_kept = if matches!(F::KEEP, Keep::Outputs | Keep::Both) { 0 } else { arrays.len() };
    attach(inputs, arrays, (matches!(F::KEEP, Keep::Inputs | Keep::Both), first_kept), move |call| {
        // Copies, since the program may go on to write to what it gave.
        Site::within(None, || function.backward(call)).map(|gradients| gradients.to_vec())
    })
}

/// `arrays` as tensors whose history leads to `inputs` through `rule`, which may read the inputs if they are kept, and
/// the outputs from the first that is.
pub(super) fn attach(
    inputs: Vec<Input>,
    arrays: Vec<Array>,
    (keeps_inputs, first_kept): (bool, usize),
    rule: impl Fn(&Call) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
) -> Result<Vec<Tensor>> {
    let Some(device) = inputs.iter().find(|input| input.edge.is_some()).map(|input| input.array.device().clone())
    else {
        return Ok(arrays.into_iter().map(|array| Tensor::without_history(array, &inputs)).collect());
    };
    let mut devices = inputs.iter().map(|input| &input.array).chain(&arrays).map(Array::device);
    ensure!(
        devices.all(|other| *other == device),
        Device,
        "the inputs and outputs must be on one device: history never crosses devices"
    );

    let mut saved = Vec::new();
    if keeps_inputs {
        saved = inputs.iter().enumerate().map(|(slot, input)| Saved::input(slot, input)).collect::<Result<_>>()?;
    }
    let kept = (inputs.len()..).zip(&arrays).skip(first_kept);
    saved.extend(kept.map(|(slot, array)| Saved::new(slot, array.clone(), None)));
    let rule = move |backward: &Backward| -> Result<Contributions> {
        let gradients = rule(&Call { backward, device: &device })?;
        let count = backward.wanted.len();
        ensure!(gradients.len() == count, Argument, "`backward` gave {} gradients for {count} inputs", gradients.len());
        let checked = |(index, gradient): (usize, Option<Tensor>)| {
            let Some(gradient) = gradient.filter(|_| backward.wanted[index]) else { return Ok(None) };
            gradient.check_gradient_of(backward.shape(index), &device)?;
            Ok::<_, Error>(Some(gradient.into()))
        };
        gradients.into_iter().enumerate().map(checked).collect()
    };
    let edges = inputs.into_iter().map(|input| input.edge).collect();
    let node = Node::new(
        Kind::Op(Box::new(rule)),
        edges,
        arrays.iter().map(|array| (Dims::from_slice(array.shape()), array.dtype())),
        saved,
    );
    let tensor = |(output, array): (usize, Array)| {
        let edge = array.dtype().is_float().then(|| Edge { node: Arc::clone(&node), output });
        Tensor::with_history(array, edge)
    };
    Ok(arrays.into_iter().enumerate().map(tensor).collect())
}
