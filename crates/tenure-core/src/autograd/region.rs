//! The gradients of views and of writes to them, which touch only the elements concerned.

use smallvec::smallvec;
use tenure_graph::{DType, Layout};

use super::node::{Contributions, Kind};
use super::{Backward, Contribution, Edge, Input, Uses};
use crate::record::Array;
use crate::{Result, Tensor};

/// Some elements of a tensor, whatever its strides: those that `window` covers if the tensor is laid out as `frame`.
#[derive(Clone)]
pub(crate) struct Region {
    /// A layout of the whole tensor with no gaps or repeats.
    pub frame: Layout,
    pub window: Layout,
}

impl Region {
    /// These elements of `whole`.
    pub fn of(&self, whole: &Array) -> Result<Array> {
        Ok(Array { value: whole.packed(&self.frame)?.value, layout: self.window.clone().into() })
    }

    fn with_window(&self, window: Layout) -> Self {
        Self { frame: self.frame.clone(), window }
    }

    /// These elements of `whole`, copied out so that they do not keep a later write from being in place.
    fn read(&self, whole: &Tensor) -> Result<Tensor> {
        let (input, region) = (Input::of(whole)?, self.clone());
        let rule = move |backward: &Backward, _| Contribution::Region(region.clone(), backward.grad().share());
        Tensor::derived(self.of(&input.array)?.compact()?, [input], Uses::NOTHING, rule)
    }

    /// `whole` with these elements replaced. The window must not repeat any.
    fn replace(&self, whole: &Tensor, part: &Tensor) -> Result<Tensor> {
        let (whole, part) = (Input::of(whole)?, Input::of(part)?);
        let array = Array { value: self.of(&whole.array)?.written(&part.array)?, layout: self.frame.clone().into() };
        let has_history = whole.edge.is_some() || part.edge.is_some();
        let edge = has_history
            .then(|| Edge::replaced(whole.edge, Some(self.clone()), part.edge, &self.window.shape, array.dtype()));
        Ok(Tensor::with_history(array, edge))
    }

    /// `whole` with these elements replaced, where `None` stands for a tensor all of whose elements will be.
    pub fn fill(&self, whole: Option<Tensor>, part: &Tensor) -> Result<Tensor> {
        let empty = || {
            let room = Array::empty(&part.device()?, part.dtype()?, &self.frame.shape)?;
            Ok::<_, crate::Error>(Tensor::from_array(room.with_layout(self.frame.clone())))
        };
        self.replace(&whole.map_or_else(empty, Ok)?, part)
    }

    /// `total` with `part` added to these elements, where `None` stands for zeros.
    pub fn add(&self, total: Option<Tensor>, part: &Tensor) -> Result<Tensor> {
        let window = &self.window;
        if window.is_broadcast() {
            let once = self.with_window(window.unbroadcast());
            return once.add(total, &part.sum_to(&once.window.shape)?.narrowed_like(part)?);
        }
        if window.may_repeat() {
            return self.add_overlapping(total, part);
        }
        if window.numel() == self.frame.numel() {
            let (input, region) = (Input::of(part)?, self.clone());
            let array = Array { value: input.array.packed(window)?.value, layout: self.frame.clone().into() };
            let whole =
                Tensor::derived(array, [input], Uses::NOTHING, move |backward, _| region.read(backward.grad()))?;
            return Ok(total.map_or(whole.share(), |total| total + whole));
        }
        match total {
            Some(total) => self.replace(&total, &(self.read(&total)? + part)),
            None => self.replace(&part.new_full(&self.frame.shape, 0.0)?, part),
        }
    }

    /// Sliding windows are added one position at a time, along the shortest dim that parts them.
    fn add_overlapping(&self, mut total: Option<Tensor>, part: &Tensor) -> Result<Tensor> {
        let window = &self.window;
        let dims = (0..window.rank()).filter(|&dim| window.shape[dim] > 1);
        let dim = dims.min_by_key(|&dim| (window.select(dim, 0).may_repeat(), window.shape[dim])).unwrap_or(0);
        for index in 0..window.shape[dim] {
            let slice = part.viewed(|layout| layout.select(dim, index))?;
            total = Some(self.with_window(window.select(dim, index)).add(total, &slice)?);
        }
        Ok(total.expect("a window that repeats has elements"))
    }
}

impl Edge {
    /// The history of `old` after a write of `new`, to `region` or to all of it. What is overwritten passes nothing
    /// back.
    pub fn replaced(
        old: Option<Self>,
        region: Option<Region>,
        new: Option<Self>,
        written: &[usize],
        dtype: DType,
    ) -> Self {
        let shape = region.as_ref().map_or(written, |region| &region.frame.shape).to_vec();
        let rule = move |backward: &Backward| -> Result<Contributions> {
            let (grad, wanted) = (backward.grad(), |input: usize| backward.wanted[input]);
            let (to_old, to_new) = match &region {
                None => (wanted(0).then(|| grad.zeros_like()), wanted(1).then(|| grad.share())),
                Some(region) => {
                    // Read first, so that the write which clears these elements is the last use of the gradient.
                    let to_new = wanted(1).then(|| region.read(grad)).transpose()?;
                    (wanted(0).then(|| region.replace(grad, &grad.new_full(&[], 0.0)?)).transpose()?, to_new)
                }
            };
            Ok(smallvec![to_old.map(Into::into), to_new.map(Into::into)])
        };
        Self::new(Kind::Op(Box::new(rule)), smallvec![old, new], &shape, dtype, Vec::new())
    }
}
