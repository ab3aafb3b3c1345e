//! How an op gives its result a history.

use std::sync::Arc;

use smallvec::SmallVec;

use super::node::{Edges, Kind, Node};
use super::saved::{Current, Provenance, Saved};
use super::{Contribution, Edge, is_grad_enabled, no_grad};
use crate::record::Array;
use crate::tensor::{CellState, HandleKind, Storage};
use crate::{Result, Site, Tensor};

/// An operand as it is at the moment of an op.
pub(crate) struct Input {
    pub array: Array,
    /// `None` with grad mode off.
    pub edge: Option<Edge>,
    pub cut: Option<Site>,
    pub(super) provenance: Option<Provenance>,
    pub(super) current: Option<Box<Current>>,
}

impl From<Array> for Input {
    fn from(array: Array) -> Self {
        Self { array, edge: None, cut: None, provenance: None, current: None }
    }
}

impl Input {
    /// Whether it comes from [`Tensor::current_in_backward`].
    pub fn is_read_in_backward(&self) -> bool {
        self.current.is_some()
    }

    pub fn of(tensor: &Tensor) -> Result<Self> {
        let cell = tensor.cell()?;
        let mut state = cell.state.lock();
        let contents = state.storage.contents.lock();
        let (array, version) =
            (Array { value: contents.readable()?.clone(), layout: state.layout.clone() }, contents.version);
        drop(contents);
        if !is_grad_enabled() {
            return Ok(array.into());
        }
        let current = state.view.as_ref().filter(|view| view.unsaved).map(|view| {
            let (storage, layout, base) = (state.storage.clone(), state.layout.clone(), Arc::downgrade(&view.base));
            Box::new(Current { storage, layout, base, region: view.region.clone() })
        });
        let provenance = Some(Provenance { storage: Arc::downgrade(&state.storage), version });
        Ok(Self { array, edge: cell.edge(&mut state), cut: state.cut, provenance, current })
    }
}

/// For each input, what its gradient reads. Only what some needed gradient reads is saved.
#[derive(Clone, Copy)]
pub(crate) struct Uses(pub [u8; 3]);

impl Uses {
    pub const FIRST: u8 = 1;
    pub const SECOND: u8 = 2;
    pub const THIRD: u8 = 4;
    pub const OUTPUT: u8 = 8;

    pub const NOTHING: Self = Self::all(0);
    pub const INPUTS: Self = Self::all(Self::FIRST | Self::SECOND | Self::THIRD);
    pub const RESULT: Self = Self::all(Self::OUTPUT);
    pub const EVERYTHING: Self = Self::all(u8::MAX);

    pub const fn all(used: u8) -> Self {
        Self([used; 3])
    }
}

/// What a gradient rule is given.
pub(crate) struct Backward<'a> {
    pub(super) node: &'a Node,
    pub(super) grads: &'a [Option<Tensor>],
    pub(super) saved: SmallVec<[(usize, Tensor); 2]>,
    /// For each input, whether its gradient is needed.
    pub(super) wanted: &'a [bool],
}

impl Backward<'_> {
    /// The gradient of the only result.
    pub fn grad(&self) -> &Tensor {
        self.grads[0].as_ref().expect("a node runs only if a gradient reached it")
    }

    pub(super) fn slot(&self, slot: usize) -> Option<&Tensor> {
        self.saved.iter().find(|saved| saved.0 == slot).map(|saved| &saved.1)
    }

    pub fn input(&self, index: usize) -> &Tensor {
        self.slot(index).expect("a rule declares what it uses")
    }

    pub fn result(&self) -> &Tensor {
        self.input(self.node.inputs.len())
    }

    /// The shape of an input whose gradient is needed.
    pub fn shape(&self, index: usize) -> &[usize] {
        self.node.inputs[index].as_ref().expect("a rule is asked only for inputs that require grad").shape()
    }
}

impl Tensor {
    /// `result` as a new tensor, with history if it is a float and an input requires grad.
    ///
    /// `rule` gives the gradient of the input whose index it is passed. Dims that were broadcast are summed afterwards.
    pub(crate) fn derived<C: Into<Contribution>>(
        result: Array,
        inputs: impl AsRef<[Input]>,
        uses: Uses,
        rule: impl Fn(&Backward, usize) -> C + Send + Sync + 'static,
    ) -> Result<Self> {
        let inputs = inputs.as_ref();
        if !result.dtype().is_float() || inputs.iter().all(|input| input.edge.is_none()) {
            return Ok(Self::without_history(result, inputs));
        }
        let storage = Storage::new(result.value.clone());
        let used =
            inputs.iter().zip(uses.0).filter(|(input, _)| input.edge.is_some()).fold(0, |used, (_, uses)| used | uses);
        let kept = inputs.iter().take(3).enumerate().filter(|(slot, _)| used >> slot & 1 == 1);
        let mut saved = kept.map(|(slot, input)| Saved::input(slot, input)).collect::<Result<Vec<_>>>()?;
        if used & Uses::OUTPUT != 0 {
            saved.push(Saved::new(
                inputs.len(),
                result.clone(),
                Some(Provenance { storage: Arc::downgrade(&storage), version: 0 }),
            ));
        }
        let each = move |backward: &Backward| {
            let gradient = |(index, &wanted): (usize, &bool)| wanted.then(|| rule(backward, index).into());
            Ok(backward.wanted.iter().enumerate().map(gradient).collect())
        };
        let edges: Edges = inputs.iter().map(|input| input.edge.clone()).collect();
        let edge = Some(Edge::new(Kind::Op(Box::new(each)), edges, result.shape(), result.dtype(), saved));
        Ok(Self::from_state(HandleKind::Owner, CellState { edge, ..CellState::new(storage, result.layout) }))
    }

    /// The result of `inputs` of which none requires grad. It remembers any device copy that is the reason.
    pub(super) fn without_history(result: Array, inputs: &[Input]) -> Self {
        let cut = inputs.iter().find_map(|input| input.cut);
        Self::from_state(
            HandleKind::Owner,
            CellState { cut, ..CellState::new(Storage::new(result.value), result.layout) },
        )
    }

    /// An op that `forward` composes from others, with a gradient rule of its own that saves less or is more exact.
    pub(crate) fn composite<const N: usize, C: Into<Contribution>>(
        operands: [&Self; N],
        forward: impl FnOnce() -> Result<Self>,
        uses: Uses,
        rule: impl Fn(&Backward, usize) -> C + Send + Sync + 'static,
    ) -> Result<Self> {
        let inputs = operands.into_iter().map(Input::of).collect::<Result<SmallVec<[_; N]>>>()?;
        let untracked = no_grad();
        let result = forward()?.array()?;
        drop(untracked);
        Self::derived(result, inputs, uses, rule)
    }
}
