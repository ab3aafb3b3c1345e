//! Recurrent layers. The products with the input and the weights' gradients are made once for all steps, and each step
//! is one dispatch (`shaders/recurrent.wgsl`).

use std::sync::Arc;

use tenure_graph::{DType, Layout, Op, Recurrence};

use super::PackedSequence;
use super::packing::Packing;
use crate::autograd::Fused;
use crate::record::{Array, Value, check_shape};
use crate::{Call, PadMode, Result, Tensor, as_op};

/// The weights of one direction of one recurrent layer, in PyTorch's layouts. The modules in `tenure::nn` use this.
///
/// A state is a list of `[batch, hidden]` tensors: `h`, and for an LSTM `c`. An empty list stands for zeros.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (weight_ih, weight_hh) = (&Tensor::randn([4, 3], &device), &Tensor::randn([4, 4], &device));
/// let cell = tenure::RecurrentCell { kind: tenure::Recurrence::Tanh, weight_ih, weight_hh, biases: None };
/// assert_eq!(cell.step(&Tensor::ones([2, 3], &device), &[])?[0].shape()?, [2, 4]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct RecurrentCell<'a> {
    /// The formula.
    pub kind: Recurrence,
    /// Of shape `[gates * hidden, inputs]`.
    pub weight_ih: &'a Tensor,
    /// Of shape `[gates * hidden, hidden]`.
    pub weight_hh: &'a Tensor,
    /// The two biases, each of shape `[gates * hidden]`.
    pub biases: Option<(&'a Tensor, &'a Tensor)>,
}

impl RecurrentCell<'_> {
    /// The state after one step on `[batch, inputs]`.
    #[track_caller]
    pub fn step(&self, input: &Tensor, state: &[Tensor]) -> Result<Vec<Tensor>> {
        as_op("RecurrentCell::step", || {
            let state = self.checked_state(input, input.size(0)?, state)?;
            let (bias_ih, bias_hh) = self.biases.unzip();
            advance(
                self.kind,
                &input.linear(self.weight_ih, bias_ih),
                &state[0].linear(self.weight_hh, bias_hh),
                &state,
            )
        })
    }

    /// The `h` of every token, and the state of each sequence after its last.
    #[track_caller]
    pub fn run(&self, input: &PackedSequence, state: &[Tensor]) -> Result<(PackedSequence, Vec<Tensor>)> {
        as_op("RecurrentCell::run", || {
            let (packing, gates) = (input.packing.clone(), self.kind.gates());
            let batch = packing.lengths.len();
            let state = self.checked_state(input.values(), batch, state)?;
            // A handle on the values may have pointed them elsewhere since they were packed.
            input.map(Tensor::share).values().check()?;
            // The kernel takes four units at a time. Spare ones have no weights, and stay at zero.
            let hidden = state[0].size(1)?;
            let width = hidden.next_multiple_of(4);
            let widen = |tensor: &Tensor| match width - hidden {
                0 => tensor.share(),
                spare => tensor.pad([0, spare], PadMode::Constant(0.0)),
            };
            let widen_gates = |tensor: &Tensor| widen(&tensor.unflatten(-1, [gates, hidden])).flatten(-2, -1);

            // A GRU's hidden bias for n stands inside a product. Every other bias can go with the input.
            let (bias, inner_bias) = match (self.biases, self.kind) {
                (Some((outer, inner)), Recurrence::Gru) => {
                    let shared = inner.narrow(0, 0, 2 * hidden).pad([0, hidden], PadMode::Constant(0.0));
                    (Some(outer + shared), inner.narrow(0, 2 * hidden as isize, hidden))
                }
                (biases, _) => (biases.map(|(outer, inner)| outer + inner), state[0].new_full(&[hidden], 0.0)?),
            };
            let mut inputs = vec![
                widen_gates(&widen(self.weight_hh).t()).t(),
                widen_gates(&input.values().linear(self.weight_ih, bias.as_ref())),
            ];
            for part in &state {
                let is_uniform = part.array()?.value.constant.is_some() && !part.requires_grad()?;
                let sorted = if is_uniform {
                    part.share()
                } else {
                    part.rearranged(packing.order.iter().copied().map(Some), 0.0)?
                };
                inputs.push(widen(&sorted));
            }
            inputs.extend((self.kind == Recurrence::Gru).then(|| widen(&inner_bias)));

            let rows = Steps { kind: self.kind, packing: packing.clone(), width }.run(&inputs)?;
            let rows: Vec<_> = rows[..state.len()].iter().map(|rows| rows.narrow(1, 0, hidden)).collect();
            let last = |rows: &Tensor| rows.rearranged(packing.last_rows().map(|row| row.map(|row| batch + row)), 0.0);
            let output = rows[0].narrow(0, batch as isize, packing.rows()).clone();
            Ok((input.with_values(output), rows.iter().map(last).collect::<Result<_>>()?))
        })
    }

    /// Checks every shape, and gives the state with zeros for one that is left out.
    fn checked_state(&self, input: &Tensor, batch: usize, state: &[Tensor]) -> Result<Vec<Tensor>> {
        let (hidden, features) = (self.weight_hh.size(-1)?, self.weight_ih.size(-1)?);
        let (rows, parts, shape) = (self.kind.gates() * hidden, self.kind.states(), input.dims()?);
        ensure!(hidden > 0, Shape, "a state must have at least one unit");
        ensure!(
            shape.len() == 2 && shape[1] == features,
            Shape,
            "tokens must have shape [{features}], not {:?}",
            &shape[1..]
        );
        ensure!(
            state.is_empty() || state.len() == parts,
            Argument,
            "the state has {parts} tensors, not {}",
            state.len()
        );
        let check = |name: &str, tensor: &Tensor, wanted: &[usize]| {
            ensure!(
                tensor.dims()?[..] == *wanted,
                Shape,
                "{name} must have shape {wanted:?}, not {:?}",
                tensor.dims()?
            );
            ensure!(tensor.dtype()?.is_float(), DType, "{name} must be floats, not {}", tensor.dtype()?);
            Ok(())
        };
        check("the input", input, &shape)?;
        check("`weight_ih`", self.weight_ih, &[rows, features])?;
        check("`weight_hh`", self.weight_hh, &[rows, hidden])?;
        self.biases.into_iter().flat_map(<[_; 2]>::from).try_for_each(|bias| check("a bias", bias, &[rows]))?;
        state.iter().try_for_each(|part| check("a state", part, &[batch, hidden]))?;
        (0..parts)
            .map(|part| state.get(part).map_or_else(|| input.new_full(&[batch, hidden], 0.0), |part| Ok(part.share())))
            .collect()
    }
}

/// The next state, from the projections of the input and of `h`.
fn advance(kind: Recurrence, input: &Tensor, hidden: &Tensor, state: &[Tensor]) -> Result<Vec<Tensor>> {
    let (x, h) = (input.chunk(kind.gates(), 1)?, hidden.chunk(kind.gates(), 1)?);
    let gate = |gate: usize| &x[gate] + &h[gate];
    Ok(match kind {
        Recurrence::Tanh => vec![gate(0).tanh()],
        Recurrence::Relu => vec![gate(0).relu()],
        Recurrence::Gru => {
            let n = (&x[2] + gate(0).sigmoid() * &h[2]).tanh();
            vec![gate(1).sigmoid() * (&state[0] - &n) + n]
        }
        Recurrence::Lstm => {
            let c = gate(1).sigmoid() * &state[1] + gate(0).sigmoid() * gate(2).tanh();
            vec![gate(3).sigmoid() * c.tanh(), c]
        }
    })
}

/// Inputs: the hidden weight, the projected tokens, `h0`, and an LSTM's `c0` or a GRU's inner bias.
/// Outputs: `h` and `c` with the initial states before the tokens, then the kernel's whole result and its table of steps.
/// Without a `c`, the second is unused.
struct Steps {
    kind: Recurrence,
    packing: Arc<Packing>,
    width: usize,
}

impl Steps {
    fn batch(&self) -> usize {
        self.packing.lengths.len()
    }

    fn rows(&self) -> usize {
        self.batch() + self.packing.rows()
    }

    fn launch(&self, backward: bool, operands: &[Tensor]) -> Result<Tensor> {
        let op = Op::Recurrent { cell: self.kind, backward, batch: self.batch() as u32, width: self.width as u32 };
        let len = check_shape(&[self.rows(), self.kind.slots(backward), self.width])?;
        let operands =
            operands.iter().map(|operand| Ok(operand.array()?.cast(operand.dtype()?.for_sums())?.row_major()?.value));
        let result = Value::record_opaque(op, DType::F32, len, operands.collect::<Result<Vec<_>>>()?)?;
        Ok(Tensor::from_array(Array::whole(result)))
    }
}

impl Fused for Steps {
    const RESULTS: usize = 2;
    const FIRST_KEPT: usize = 0;

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let ends = self.packing.starts.iter().map(|start| self.batch() + start).chain([self.rows()]);
        let starts: Vec<_> = [0].into_iter().chain(ends).map(|row| row as i32).collect();
        let starts = Tensor::from_slice(&starts, [starts.len()], &inputs[0].device()?);
        let operands = [starts.share(), inputs[0].t()].into_iter().chain(inputs[1..].iter().map(Tensor::share));
        let kept = self.launch(false, &operands.collect::<Vec<_>>())?;
        let planes = Layout::contiguous(&[self.kind.slots(false), self.rows(), self.width]);
        let plane = |slot: usize| kept.viewed(|_| planes.select(0, slot));
        Ok(vec![plane(0)?, plane(self.kind.states() - 1)?, kept, starts])
    }

    fn backward(&self, call: &Call) -> Result<Vec<Option<Tensor>>> {
        let (batch, gates, packing) = (self.batch(), self.kind.gates(), &self.packing);
        let operands = [call.output(3), call.input(0), call.output(2)].into_iter();
        let operands: Vec<_> = operands.chain((0..self.kind.states()).map(|part| call.shared_grad(part))).collect();
        let rows = self.launch(true, &operands)?.view((self.rows(), -1, self.width));
        let (initial, tokens) = (rows.narrow(0, 0, batch), rows.narrow(0, batch as isize, packing.rows()));
        let slots = |first: isize| tokens.narrow(1, first, gates).flatten(1, 2);

        let before = |(sequence, step): (usize, usize)| match step.checked_sub(1) {
            Some(step) => packing.row(sequence, step).map(|row| batch + row),
            None => Some(packing.ranks[sequence]),
        };
        let weight = slots(0).t().matmul(&call.output(0).rearranged(packing.tokens().map(before), 0.0)?);
        let (projected, extra) = match self.kind {
            Recurrence::Gru => (slots(4), Some(tokens.select(1, 2).sum(0, false))),
            Recurrence::Lstm => (slots(0), Some(initial.select(1, 4))),
            Recurrence::Tanh | Recurrence::Relu => (slots(0), None),
        };
        Ok([weight, projected, initial.select(1, 0)].into_iter().chain(extra).map(Some).collect())
    }

    fn composed(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let bias = (self.kind == Recurrence::Gru).then(|| inputs[3].pad([2 * self.width, 0], PadMode::Constant(0.0)));
        let mut steps = vec![inputs[2..][..self.kind.states()].iter().map(Tensor::share).collect::<Vec<_>>()];
        for tokens in inputs[1].split_with_sizes(&self.packing.batch_sizes, 0)? {
            let count = tokens.size(0)?;
            let state: Vec<_> = steps[steps.len() - 1].iter().map(|part| part.narrow(0, 0, count)).collect();
            steps.push(advance(self.kind, &tokens, &state[0].linear(&inputs[0], bias.as_ref()), &state)?);
        }
        let rows = |part: usize| Tensor::cat(&steps.iter().map(|state| &state[part]).collect::<Vec<_>>(), 0);
        Ok(vec![rows(0), rows(self.kind.states() - 1)])
    }
}
