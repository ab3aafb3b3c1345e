//! The backward pass. Nodes run from the greatest id down, so each has its whole gradient when its turn comes.
//! Gradients are stored and saved values freed only at the end, so a pass that fails changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use tenure_graph::DType;

use super::node::{Kind, Node};
use super::saved::Replayed;
use super::watch::Action;
use super::{Backward, Contribution, Edge, GradMode, Gradient, Walk, is_grad_enabled};
use crate::record::{BatchWeight, flush_if_keeping_activations, flush_if_large};
use crate::tensor::Cell;
use crate::{Result, Site, Tensor, as_op, autocast, nan};

/// The settings of [`grad`].
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let x = Tensor::scalar(3.0, &device).with_grad();
/// let slope = tenure::grad(&[&x.pow(3)], &[&x], tenure::GradOptions { create_graph: true, ..Default::default() })?;
/// assert_eq!(tenure::grad(&[&slope[0]], &[&x], Default::default())?[0].item::<f32>()?, 18.0);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Default)]
pub struct GradOptions<'a> {
    /// The gradient of each output. If there are none, each output must be one number, whose gradient is 1.
    pub grad_outputs: &'a [&'a Tensor],
    /// Keeps the saved values, so that another pass can use them.
    pub retain_graph: bool,
    /// Gives the results history, so that they can be differentiated in turn. It implies `retain_graph`.
    pub create_graph: bool,
    /// Gives zeros for an input that the outputs do not depend on, rather than an error.
    pub allow_unused: bool,
}

/// The gradient of `outputs` with respect to each of `inputs`. The gradients that tensors keep are left alone.
#[track_caller]
pub fn grad(outputs: &[&Tensor], inputs: &[&Tensor], options: GradOptions) -> Result<Vec<Tensor>> {
    as_op("grad", || {
        let (seeds, count) = (options.grad_outputs, outputs.len());
        ensure!(
            seeds.is_empty() || seeds.len() == count,
            Shape,
            "there are {count} outputs but {} gradients for them",
            seeds.len()
        );
        let roots = outputs.iter().map(|output| output.required_edge()).collect::<Result<Vec<_>>>()?;
        let targets = inputs.iter().map(|input| input.required_edge()).collect::<Result<Vec<_>>>()?;

        let _mode = GradMode::set(options.create_graph);
        let mut pass = Pass { targets: Some(Targets::new(&roots, &targets)), ..Pass::default() };
        for (index, (output, root)) in outputs.iter().zip(roots).enumerate() {
            pass.seed(output, root, seeds.get(index).copied())?;
        }
        pass.run()?;
        let result = |(index, (input, edge)): (usize, (&&Tensor, &Edge))| {
            let found = pass.targets.as_ref().and_then(|targets| targets.found.get(&(edge.node.id, edge.output)));
            ensure!(
                found.is_some() || options.allow_unused,
                NoHistory,
                "the outputs do not depend on input {index}; `allow_unused` gives zeros for it"
            );
            let gradient = found.map_or_else(|| input.zeros_like(), Tensor::clone);
            gradient.check().map(|()| gradient)
        };
        let gradients = inputs.iter().zip(&targets).enumerate().map(result).collect::<Result<_>>()?;
        pass.commit(options.retain_graph || options.create_graph)?;
        Ok(gradients)
    })
}

impl Tensor {
    /// Adds the gradient of this one number to that of every leaf that it depends on, and frees the saved values.
    #[track_caller]
    pub fn backward(&self) -> Result<()> {
        self.backward_with(None, false)
    }

    /// Like [`Self::backward`], from the given gradient of this tensor. `retain_graph` keeps the saved values.
    #[track_caller]
    pub fn backward_with(&self, gradient: Option<&Self>, retain_graph: bool) -> Result<()> {
        as_op("backward", || self.run_backward(gradient, None, retain_graph))
    }

    /// Like [`Self::backward`], but gradients are `scale` times as large on their way, and only there. `GradScaler`
    /// uses this to keep them within the range of `f16`.
    #[track_caller]
    pub fn backward_scaled(&self, scale: &Self) -> Result<()> {
        as_op("backward", || {
            let scale = scale.detach().view(());
            let seed =
                (self.numel()? == 1).then(|| self.dims().map(|shape| scale.expand(shape.as_slice()))).transpose()?;
            self.run_backward(seed.as_ref(), Some(scale.reciprocal()), false)
        })
    }

    fn run_backward(&self, gradient: Option<&Self>, stored_factor: Option<Self>, retain_graph: bool) -> Result<()> {
        let root = self.required_edge()?;
        let _mode = GradMode::set(false);
        let mut pass = Pass { stored_factor, ..Pass::default() };
        let weighted = BatchWeight::seed(self, gradient)?;
        pass.seed(self, root, weighted.as_ref().or(gradient))?;
        pass.run()?;
        pass.commit(retain_graph).inspect(|()| flush_if_keeping_activations())
    }
}

/// What a call of [`grad`] asks for.
struct Targets {
    wanted: FxHashSet<u64>,
    /// The wanted nodes, and all that lead to one.
    relevant: FxHashSet<u64>,
    found: BTreeMap<(u64, usize), Tensor>,
}

impl Targets {
    fn new(roots: &[Edge], targets: &[Edge]) -> Self {
        let wanted: FxHashSet<_> = targets.iter().map(|edge| edge.node.id).collect();
        let floor = wanted.iter().copied().min().unwrap_or(u64::MAX);
        let mut nodes = Walk::default().unseen(roots.iter().map(|edge| edge.node.clone()), floor);
        nodes.sort_unstable_by_key(|node| node.id);
        let mut relevant = wanted.clone();
        for node in nodes {
            if node.earlier().any(|earlier| relevant.contains(&earlier.id)) {
                relevant.insert(node.id);
            }
        }
        Self { wanted, relevant, found: BTreeMap::new() }
    }
}

type Sums = SmallVec<[Option<Gradient>; 1]>;

#[derive(Default)]
struct Pass {
    /// The nodes that a gradient has reached, with the sum so far for each of their results.
    waiting: BTreeMap<u64, (Arc<Node>, Sums)>,
    /// `None` in a pass that stores gradients in tensors.
    targets: Option<Targets>,
    /// What undoes a loss scale.
    stored_factor: Option<Tensor>,
    to_store: Vec<(Arc<Cell>, Gradient)>,
    to_free: Vec<Arc<Node>>,
    replayed: Replayed,
    /// Views that are not watched and come from none that is, so that a long chain is walked once.
    unwatched_chains: FxHashSet<u64>,
}

impl Pass {
    fn seed(&mut self, output: &Tensor, root: Edge, gradient: Option<&Tensor>) -> Result<()> {
        let gradient = match gradient {
            Some(gradient) => gradient.check_gradient_of(root.shape(), &output.device()?).map(|()| gradient.clone())?,
            None if output.numel()? == 1 => output.ones_like(),
            None => {
                return Err(error!(
                    Shape,
                    "a tensor of shape {:?} is not one number; sum it, or give its gradient",
                    root.shape()
                ));
            }
        };
        self.send(&root, gradient.into())
    }

    fn wants(&self, node: &Node) -> bool {
        self.targets.as_ref().map_or_else(|| node.is_enabled(), |targets| targets.relevant.contains(&node.id))
    }

    fn send(&mut self, edge: &Edge, mut contribution: Contribution) -> Result<()> {
        if nan::is_searching() {
            contribution = contribution.map(|part| {
                nan::check(&part, "the gradient that it sends back");
                part
            });
        }
        // Here rather than at the end, so that it is recorded next to the kernel that can take it as an epilogue.
        if let Some(factor) = self.stored_factor.as_ref().filter(|_| edge.node.is_leaf()) {
            // An overflow becomes NaN, which no clipping can hide.
            let unscaled = |part: Tensor| part.isfinite().choose(&part * factor, f64::NAN);
            contribution = contribution.fitted(edge.shape(), DType::F32)?.map(unscaled);
        }
        let start = || (edge.node.clone(), edge.node.shapes.iter().map(|_| None).collect());
        let (_, sums) = self.waiting.entry(edge.node.id).or_insert_with(start);
        sums[edge.output].get_or_insert_default().add(contribution.fitted(edge.shape(), edge.dtype())?, edge.shape())
    }

    fn run(&mut self) -> Result<()> {
        let _span = tracing::debug_span!("backward").entered();
        // Each rule works in the dtypes that its op saved.
        let _own_dtypes = autocast(false);
        while let Some((_, (node, mut sums))) = self.waiting.pop_last() {
            self.notify(&node, &mut sums)?;
            // What backward records for an op is put down to that op's line.
            Site::within(Some(node.site), || self.propagate(&node, sums))?;
            flush_if_large();
        }
        Ok(())
    }

    /// Runs a node's hooks, then hands its gradients to whatever wants them.
    fn notify(&mut self, node: &Node, sums: &mut Sums) -> Result<()> {
        let watchers = node.watchers.lock().clone();
        for watcher in &watchers {
            if let (Action::Hook { function, .. }, Some(sum)) = (&watcher.action, &mut sums[watcher.output]) {
                // A copy, since other nodes may have been sent the same tensor and the hook could write to it.
                let given = sum.densify(&node.shapes[watcher.output])?.clone();
                let changed = Site::within(None, || function(&given)).unwrap_or(given.share());
                changed.check_gradient_of(&node.shapes[watcher.output], &given.device()?)?;
                *sum = changed.to_dtype(node.dtypes[watcher.output]).into();
            }
        }
        if let Some(targets) = &mut self.targets {
            for (output, sum) in sums.iter_mut().enumerate().filter(|_| targets.wanted.contains(&node.id)) {
                if let Some(sum) = sum {
                    targets.found.insert((node.id, output), sum.densify(&node.shapes[output])?.share());
                }
            }
            return Ok(());
        }
        for watcher in &watchers {
            if let (Action::KeepIn(cell), Some(sum)) = (&watcher.action, &mut sums[watcher.output])
                && let Some(cell) = cell.upgrade()
                // A view learns only when asked that its base has been written, and that this is no longer its node.
                && cell.edge(&mut cell.state.lock()).is_some_and(|edge| edge.node.id == node.id)
            {
                let shape = &node.shapes[watcher.output];
                let stored = match &self.stored_factor {
                    _ if node.is_leaf() => std::mem::take(sum).settled()?,
                    Some(factor) => (sum.densify(shape)? * factor).in_dtype(node.dtypes[watcher.output]).into(),
                    None => sum.densify(shape)?.share().into(),
                };
                self.to_store.push((cell, stored));
            }
        }
        Ok(())
    }

    /// Whether a gradient of this view must pass through the views that it was made from.
    fn has_watched_parent(&mut self, view: &Node) -> bool {
        let (mut is_watched, mut unwatched) = (false, Vec::new());
        for (parent, _) in std::iter::successors(view.parent_view(), |(parent, _)| parent.node.parent_view()) {
            let id = parent.node.id;
            is_watched = !parent.node.watchers.lock().is_empty()
                || self.targets.as_ref().is_some_and(|targets| targets.wanted.contains(&id));
            if is_watched || self.unwatched_chains.contains(&id) {
                break;
            }
            unwatched.push(id);
        }
        self.unwatched_chains.extend(unwatched.into_iter().filter(|_| !is_watched));
        is_watched
    }

    fn propagate(&mut self, node: &Arc<Node>, sums: Sums) -> Result<()> {
        if !node.earlier().any(|earlier| self.wants(earlier)) {
            return Ok(());
        }
        let whole = |(sum, shape): (Option<Gradient>, &tenure_graph::Dims)| {
            sum.map(|mut sum| sum.densify(shape).map(Tensor::share)).transpose()
        };
        let grads = sums.into_iter().zip(&node.shapes).map(whole).collect::<Result<SmallVec<[_; 1]>>>()?;
        grads.iter().flatten().for_each(|sum| nan::check(sum, "the sum of the gradients of its result"));
        let rule = match &node.kind {
            Kind::Leaf { .. } => return Ok(()),
            Kind::View { region, parent } => {
                let through =
                    parent.as_deref().filter(|_| self.has_watched_parent(node)).map(|(edge, region)| (edge, region));
                let route = through
                    .or(node.inputs[0].as_ref().map(|base| (base, &**region)))
                    .filter(|(edge, _)| self.wants(&edge.node));
                let mut sends = route.into_iter().zip(grads.into_iter().flatten());
                return sends.try_for_each(|((edge, region), grad)| {
                    self.send(edge, Contribution::Region(region.clone(), grad))
                });
            }
            Kind::Op(rule) => rule,
        };

        let wanted: SmallVec<[_; 4]> =
            node.inputs.iter().map(|edge| edge.as_ref().is_some_and(|edge| self.wants(&edge.node))).collect();
        let contributions = rule(&Backward { node, grads: &grads, saved: self.unpack(node)?, wanted: &wanted })?;
        for (edge, contribution) in node.inputs.iter().zip(contributions) {
            if let (Some(edge), Some(contribution)) = (edge, contribution) {
                self.send(edge, contribution)?;
            }
        }
        Ok(())
    }

    /// A node's saved values as tensors, which have their old histories if this pass is to be differentiated.
    fn unpack(&mut self, node: &Arc<Node>) -> Result<SmallVec<[(usize, Tensor); 2]>> {
        let saved = node.saved.lock();
        let Some(saved) = &*saved else {
            return Err(error!(
                GraphFreed,
                "an earlier backward freed the values that this op saved; give that one `retain_graph`"
            ));
        };
        if !saved.is_empty() {
            self.to_free.push(node.clone());
        }
        let edge = |slot: usize| match slot.checked_sub(node.inputs.len()) {
            _ if !is_grad_enabled() => None,
            Some(output) => Some(Edge { node: node.clone(), output }),
            None => node.inputs[slot].clone(),
        };
        let tensor = |saved: &super::saved::Saved| {
            let array = saved.array(&mut self.replayed)?;
            let edge = edge(saved.slot).filter(|_| array.dtype().is_float());
            Ok((saved.slot, Tensor::with_history(array, edge)))
        };
        saved.iter().map(tensor).collect()
    }

    fn commit(self, retain_graph: bool) -> Result<()> {
        // Threads that share a leaf must not lose each other's sums.
        static STORING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let _storing = STORING.lock();
        let mut sums = Vec::with_capacity(self.to_store.len());
        for (cell, gradient) in self.to_store {
            let state = cell.state.lock();
            let (device, sample) = (state.storage.contents.lock().value.device.clone(), gradient.dense.as_ref());
            let found = sample.unwrap_or_else(|| &gradient.rows[0].rows).device()?;
            ensure!(
                found == device,
                Device,
                "the tensor from {} was moved to {device} after the forward pass on {found}",
                cell.site
            );
            let sum = gradient.added_to(state.gradient.as_deref(), &state.layout.shape)?;
            let old = state.gradient.as_ref().and_then(|old| old.dense.as_ref()).map(Tensor::share);
            drop(state);
            sums.push((cell, sum, old));
        }
        for (cell, sum, old) in sums {
            match (old, &sum.dense) {
                (Some(old), Some(new)) => old.overwrite(&new.array()?)?,
                _ => cell.state.lock().gradient = Some(Box::new(sum)),
            }
        }
        self.to_free.iter().filter(|_| !retain_graph).for_each(|node| *node.saved.lock() = None);
        Ok(())
    }
}
