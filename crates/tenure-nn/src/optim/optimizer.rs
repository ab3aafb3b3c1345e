//! What all optimizers share: their parameters, state, step counts and checks.

use std::collections::{HashMap, HashSet};
use std::ops::RangeBounds;
use std::sync::Arc;

use tenure_core::{DType, Device, Result, Tensor, Update, as_op, ensure, no_grad};

use super::Schedule;
use crate::nn::Named;
use crate::team::Exchange;

/// The settings and formula of an optimizer.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// use tenure::Result;
/// use tenure::optim::{Algorithm, Optimizer, Step};
///
/// #[derive(Default)]
/// struct SignDescent;
///
/// impl Algorithm for SignDescent {
///     type Shared = f64;
///
///     fn name(&self) -> &'static str { "sign descent" }
///     fn check(&self) -> Result<()> { Ok(()) }
///     fn initial_state(&self) -> Vec<f64> { Vec::new() }
///     fn counts_steps(&self) -> bool { false }
///     fn share(&self, lr: f64, _: &Tensor, _: &Device) -> f64 { lr }
///
///     fn apply(&self, lr: &f64, step: Step) -> Result<()> {
///         let new = step.parameter - step.gradient(None)?.sign() * *lr;
///         step.update.set(step.parameter, new)
///     }
/// }
///
/// let weight = Param::new(Tensor::scalar(3.0, &device));
/// weight.square().backward()?;
/// Optimizer::<SignDescent>::new([&weight], 0.5)?.step()?;
/// assert_eq!(weight.item::<f32>()?, 2.5);
/// # Ok::<(), tenure::Error>(())
/// ```
pub trait Algorithm: Default {
    /// The numbers that a step works out once for all its parameters.
    type Shared;

    /// What a checkpoint calls it, so that no formula with other state takes over its state.
    fn name(&self) -> &'static str;

    /// Fails if a setting is out of its range.
    fn check(&self) -> Result<()>;

    /// The first value of each tensor of a parameter's state.
    fn initial_state(&self) -> Vec<f64>;

    /// Whether [`Self::share`] looks at the step's number.
    fn counts_steps(&self) -> bool;

    /// Works out the shared numbers. `number` is an `i32` on the device that counts from 1.
    fn share(&self, lr: f64, number: &Tensor, device: &Device) -> Self::Shared;

    /// Records the new values of one parameter and its state.
    fn apply(&self, shared: &Self::Shared, step: Step) -> Result<()>;
}

/// One parameter's part in a step.
///
/// ```
/// fn heavy_ball(lr: f64, mut step: tenure::optim::Step) -> tenure::Result<()> {
///     let velocity = step.keep(0, &step.state[0] * 0.9 + step.gradient(None)?)?;
///     step.update.set(step.parameter, step.parameter - velocity * lr)
/// }
/// ```
pub struct Step<'a> {
    /// The parameter, which has a gradient.
    pub parameter: &'a Tensor,
    /// Its state, as [`Algorithm::initial_state`] lists it.
    pub state: &'a [Tensor],
    /// Takes the new values.
    pub update: &'a mut Update,
}

impl Step<'_> {
    /// The gradient, plus the parameter times any `weight_decay`.
    pub fn gradient(&self, weight_decay: Option<&Tensor>) -> Result<Tensor> {
        let gradient = self.parameter.grad()?.unwrap_or_else(|| self.parameter.zeros_like());
        Ok(weight_decay.map_or(gradient.share(), |decay| gradient.add_scaled(self.parameter, decay)))
    }

    /// Has one tensor of the state take the values of `new`, and gives them back.
    pub fn keep(&mut self, slot: usize, new: Tensor) -> Result<Tensor> {
        self.update.set(&self.state[slot], new.share()).map(|()| new)
    }
}

/// A setting as a tensor, so that all parameters share one word for it.
pub(super) fn setting(value: f64, device: &Device) -> Tensor {
    Tensor::scalar(value as f32, device)
}

/// A setting at which 0 turns its term off.
pub(super) fn optional_setting(value: f64, device: &Device) -> Option<Tensor> {
    (value != 0.0).then(|| setting(value, device))
}

pub(super) fn check_range(name: &str, value: f64, range: impl RangeBounds<f64> + std::fmt::Debug) -> Result<()> {
    ensure!(
        range.contains(&value) && value.is_finite(),
        Argument,
        "`{name}` must be a finite number in {range:?}, not {value}"
    );
    Ok(())
}

pub(super) struct Slot {
    pub(super) parameter: Named,
    pub(super) group: usize,
    /// Whether no step has been taken since it was added.
    pub(super) is_new: bool,
    /// Made at the parameter's first step.
    pub(super) state: Vec<Tensor>,
    /// The steps that it has taken. The count lives on the device, which may skip a step, and parameters that have
    /// always stepped together share it.
    pub(super) steps: Option<Tensor>,
}

pub(super) struct Group<A> {
    pub(super) algorithm: A,
    /// Before the schedule's factor.
    pub(super) lr: f64,
}

/// Updates parameters from their gradients. See [`Sgd`](super::Sgd), [`Adam`](super::Adam) and the other aliases.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let weight = Param::new(Tensor::scalar(3.0, &device));
/// let mut sgd = Sgd::new([&weight], 0.25)?;
/// sgd.zero_grad();
/// weight.square().backward()?;
/// sgd.step()?;
/// assert_eq!(weight.item::<f32>()?, 1.5);
/// # Ok::<(), tenure::Error>(())
/// ```
pub struct Optimizer<A> {
    pub(super) groups: Vec<Group<A>>,
    pub(super) slots: Vec<Slot>,
    schedule: Schedule,
    pub(super) steps_taken: u64,
    allows_unused: bool,
    pub(crate) exchange: Option<Arc<dyn Exchange>>,
}

impl<A: Algorithm> Optimizer<A> {
    /// An optimizer with default settings. The parameters must be leaves, and one that is listed twice counts once.
    #[track_caller]
    pub fn new(parameters: impl IntoIterator<Item: Into<Named>>, lr: f64) -> Result<Self> {
        Self::with_options(parameters, lr, A::default())
    }

    /// An optimizer with the given settings.
    #[track_caller]
    pub fn with_options(parameters: impl IntoIterator<Item: Into<Named>>, lr: f64, options: A) -> Result<Self> {
        let (groups, slots, schedule) = (Vec::new(), Vec::new(), Schedule::constant());
        let mut optimizer = Self { groups, slots, schedule, steps_taken: 0, allows_unused: false, exchange: None };
        as_op("Optimizer::new", || optimizer.add_group(parameters, lr, options)).map(|_| optimizer)
    }

    /// Adds parameters with a learning rate and settings of their own, and gives their group's number. The first
    /// parameters are group 0, and none may be in two groups.
    #[track_caller]
    pub fn add_group(
        &mut self,
        parameters: impl IntoIterator<Item: Into<Named>>,
        lr: f64,
        options: A,
    ) -> Result<usize> {
        let parameters: Vec<Named> = parameters.into_iter().map(Into::into).collect();
        as_op("add_group", || {
            ensure!(self.exchange.is_none(), Argument, "add all groups before making an optimizer data-parallel");
            check_range("lr", lr, 0.0..)?;
            options.check()?;
            let earlier = self.parameters().map(|parameter| parameter.id()).collect::<Result<HashSet<_>>>()?;
            let (group, mut slots, mut seen) = (self.groups.len(), Vec::new(), HashSet::new());
            for (position, mut parameter) in (self.slots.len()..).zip(parameters) {
                if parameter.name.is_empty() {
                    parameter.name = format!("parameter {position}");
                }
                let (name, id) = (&parameter.name, parameter.id()?);
                ensure!(parameter.is_leaf()?, Argument, "{name} has history, so it is no leaf and gets no gradient");
                ensure!(
                    parameter.dtype()? != DType::F16,
                    DType,
                    "{name} is f16, which would lose small updates; keep it f32, and use `autocast`"
                );
                ensure!(!earlier.contains(&id), Argument, "{name} is already in another group");
                if seen.insert(id) {
                    slots.push(Slot { parameter, group, state: Vec::new(), steps: None, is_new: true });
                }
            }
            ensure!(!slots.is_empty(), Argument, "there are no parameters");
            self.slots.append(&mut slots);
            self.groups.push(Group { algorithm: options, lr });
            Ok(group)
        })
    }

    /// This optimizer with every group's rate multiplied by the schedule's factor, which moves on at each step.
    #[track_caller]
    pub fn with_schedule(self, schedule: Schedule) -> Result<Self> {
        as_op("with_schedule", || schedule.check()).map(|()| Self { schedule, ..self })
    }

    /// Lets the first step pass over parameters with no gradient, as later steps do. Frozen parameters need this.
    #[must_use]
    pub fn allow_unused(self) -> Self {
        Self { allows_unused: true, ..self }
    }

    /// The learning rate of the first group, as it was set.
    pub fn lr(&self) -> f64 {
        self.groups[0].lr
    }

    /// [`Self::lr`] times the schedule's factor for the next step.
    pub fn scheduled_lr(&self) -> f64 {
        self.lr() * self.schedule.factor(self.steps_taken)
    }

    /// Gives every group this learning rate, which any schedule then scales. It compiles and plans nothing.
    #[track_caller]
    pub fn set_lr(&mut self, lr: f64) -> Result<()> {
        as_op("set_lr", || (0..self.groups.len()).try_for_each(|group| self.set_group_lr(group, lr)))
    }

    /// Like [`Self::set_lr`], for one group.
    #[track_caller]
    pub fn set_group_lr(&mut self, group: usize, lr: f64) -> Result<()> {
        as_op("set_group_lr", || {
            ensure!(group < self.groups.len(), Argument, "there is no group {group}, only {}", self.groups.len());
            check_range("lr", lr, 0.0..).map(|()| self.groups[group].lr = lr)
        })
    }

    #[cfg(feature = "mpi")]
    pub(crate) fn has_stepped(&self) -> bool {
        self.steps_taken > 0
    }

    /// The parameters.
    pub fn parameters(&self) -> impl Iterator<Item = &Named> {
        self.slots.iter().map(|slot| &slot.parameter)
    }

    /// Removes the gradient of every parameter.
    pub fn zero_grad(&self) {
        self.parameters().for_each(|parameter| parameter.zero_grad());
    }

    /// Moves the parameters and the state to `device`, with no history. Modules that hold the parameters follow.
    #[track_caller]
    pub fn to_device(&mut self, device: &Device) -> Result<()> {
        let tensors =
            self.slots.iter().flat_map(|slot| slot.state.iter().chain(&slot.steps).chain([&slot.parameter.tensor]));
        as_op("to_device", || Tensor::move_to(&mut tensors.map(Tensor::share).collect::<Vec<_>>(), device))
    }

    /// Updates every parameter that has a gradient, and submits the whole training step without waiting for it.
    ///
    /// The first step fails if a parameter has no gradient, unless [`Self::allow_unused`] was called.
    #[track_caller]
    pub fn step(&mut self) -> Result<()> {
        self.step_with(|_| Ok(Update::default()))
    }

    /// In a data-parallel job, gives every rank the mean gradients now, which `step` and clipping otherwise do by
    /// themselves. Call it on all ranks before looking at gradients in any other way. In one process it does nothing.
    #[track_caller]
    pub fn average_gradients(&self) -> Result<()> {
        as_op("average_gradients", || self.exchange.as_ref().map_or(Ok(()), |exchange| exchange.average()))
    }

    /// A step whose changes come after those that `prepare` works out from the final gradients.
    #[track_caller]
    pub(super) fn step_with(&mut self, prepare: impl Fn(&Self) -> Result<Update>) -> Result<()> {
        as_op("step", || {
            let _span = tracing::debug_span!("step", number = self.steps_taken).entered();
            let Some(exchange) = self.exchange.clone() else { return self.apply(prepare(self)?) };
            let factor = self.schedule.factor(self.steps_taken);
            let rates = self.groups.iter().map(|group| (group.lr * factor).to_bits());
            let settings: Vec<_> = rates.chain([self.steps_taken]).collect();
            exchange.step(&settings, &mut || self.apply(prepare(self)?))
        })
    }

    fn apply(&mut self, mut update: Update) -> Result<()> {
        let _untracked = no_grad();
        let active = self.slots.iter().map(|slot| slot.parameter.has_grad()).collect::<Result<Vec<_>>>()?;
        if !self.allows_unused {
            let unused = self.slots.iter().zip(&active).filter(|(slot, active)| slot.is_new && !**active);
            let names: Vec<_> = unused.map(|(slot, _)| slot.parameter.name.as_str()).collect();
            ensure!(
                names.is_empty(),
                NoHistory,
                "no gradient reached {}; if that is intended, call `allow_unused`",
                names.join(", ")
            );
        }
        for (steps, members) in self.cohorts(&active)? {
            let (number, device) = (&steps + 1, steps.device()?);
            let Group { algorithm, lr } = &self.groups[self.slots[members[0]].group];
            let shared = algorithm.share(lr * self.schedule.factor(self.steps_taken), &number, &device);
            for member in members {
                let Slot { parameter, state, .. } = &mut self.slots[member];
                if state.is_empty() {
                    *state = algorithm.initial_state().into_iter().map(|value| parameter.full_like(value)).collect();
                } else if state[0].device()? != device {
                    Tensor::move_to(state, &device)?;
                }
                algorithm.apply(&shared, Step { parameter, state, update: &mut update })?;
            }
            if algorithm.counts_steps() {
                update.set(&steps, number)?;
            }
        }
        update.commit()?;
        self.slots.iter_mut().for_each(|slot| slot.is_new = false);
        self.steps_taken = self.steps_taken.saturating_add(1);
        Ok(())
    }

    /// The active slots of each group, gathered by a step count that is on their device and that no other slot shares.
    fn cohorts(&mut self, active: &[bool]) -> Result<Vec<(Tensor, Vec<usize>)>> {
        let count_id = |slot: &Slot| (slot.group, slot.steps.as_ref().and_then(|steps| steps.id().ok()));
        let mut groups: Vec<(_, Device, Vec<usize>)> = Vec::new();
        let mut sharers = HashMap::<_, usize>::new();
        for (index, slot) in self.slots.iter().enumerate() {
            let (id, device) = (count_id(slot), slot.parameter.device()?);
            *sharers.entry(id).or_default() += 1;
            match groups.iter_mut().rfind(|group| group.0 == id && group.1 == device) {
                _ if !active[index] => {}
                Some(group) => group.2.push(index),
                None => groups.push((id, device, vec![index])),
            }
        }
        let cohort = |(id, device, members): (_, Device, Vec<usize>)| {
            let steps = match &self.slots[members[0]].steps {
                Some(steps) if sharers[&id] == members.len() && steps.device()? == device => steps.share(),
                Some(steps) => steps.to_device(&device),
                None => Tensor::scalar(0, &device),
            };
            steps.check()?;
            members.iter().for_each(|&member| self.slots[member].steps = Some(steps.share()));
            Ok((steps, members))
        };
        groups.into_iter().map(cohort).collect()
    }
}
