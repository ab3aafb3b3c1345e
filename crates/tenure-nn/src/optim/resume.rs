//! An optimizer's part of a checkpoint.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tenure_core::{Result, Tensor, ensure};

use super::optimizer::check_range;
use super::{Algorithm, Optimizer};
use crate::files::{Resumable, Resumption};
use crate::nn::Named;
use crate::team::Team;

#[derive(Serialize, Deserialize)]
pub(crate) struct Facts {
    /// [`Algorithm::name`], or where groups differ, several.
    algorithm: String,
    rates: Vec<f64>,
    steps_taken: u64,
    parameters: Vec<ParameterFacts>,
}

#[derive(Serialize, Deserialize)]
struct ParameterFacts {
    name: String,
    group: usize,
    /// `None` until its first step, before which it has no state.
    steps: Option<i32>,
    is_new: bool,
}

fn named(position: usize, state: &[Tensor]) -> impl Iterator<Item = Named> {
    state
        .iter()
        .enumerate()
        .map(move |(slot, tensor)| Named { name: format!("{position}.{slot}"), tensor: tensor.share() })
}

impl<A: Algorithm> Optimizer<A> {
    fn algorithm_name(&self) -> String {
        let mut names: Vec<_> = self.groups.iter().map(|group| group.algorithm.name()).collect();
        names.dedup();
        names.join(", ")
    }
}

impl<A: Algorithm> Resumable for Optimizer<A> {
    type Facts = Facts;

    fn state(&self) -> Result<(Facts, Vec<Named>)> {
        let (mut parameters, mut tensors) = (Vec::new(), Vec::new());
        for (position, slot) in self.slots.iter().enumerate() {
            let has_state = slot.state.len() == self.groups[slot.group].algorithm.initial_state().len();
            let steps = slot.steps.as_ref().filter(|_| has_state).map(Tensor::item).transpose()?;
            parameters.push(ParameterFacts {
                name: slot.parameter.name.clone(),
                group: slot.group,
                steps,
                is_new: slot.is_new,
            });
            tensors.extend(named(position, &slot.state));
        }
        let rates = self.groups.iter().map(|group| group.lr).collect();
        Ok((Facts { algorithm: self.algorithm_name(), rates, steps_taken: self.steps_taken, parameters }, tensors))
    }

    fn team(&self) -> Option<Arc<dyn Team>> {
        self.exchange.as_ref().map(|exchange| exchange.team())
    }

    fn prepare(&mut self, facts: Facts) -> Result<Resumption<'_>> {
        let algorithm = self.algorithm_name();
        ensure!(
            facts.algorithm == algorithm,
            Argument,
            "it is the state of {:?}, not of {algorithm:?}",
            facts.algorithm
        );
        let (saved, own) = ([facts.parameters.len(), facts.rates.len()], [self.slots.len(), self.groups.len()]);
        ensure!(
            saved == own,
            Argument,
            "it has {} parameters in {} groups, not {} in {}",
            saved[0],
            saved[1],
            own[0],
            own[1]
        );
        facts.rates.iter().try_for_each(|&lr| check_range("lr", lr, 0.0..))?;
        let (mut tensors, mut states, mut counts) = (Vec::new(), Vec::new(), HashMap::new());
        for (position, (slot, saved)) in self.slots.iter().zip(&facts.parameters).enumerate() {
            let (name, group, device) = (&slot.parameter.name, slot.group, slot.parameter.device()?);
            ensure!(
                (&saved.name, saved.group) == (name, group),
                Argument,
                "it has {:?} of group {} in the place of {name:?} of group {group}",
                saved.name,
                saved.group
            );
            ensure!(saved.steps.is_none_or(|steps| steps >= 0), Argument, "{name:?} has taken fewer than no steps");
            let initial = saved.steps.map(|_| self.groups[group].algorithm.initial_state()).unwrap_or_default();
            let state: Vec<_> = initial.into_iter().map(|value| slot.parameter.full_like(value)).collect();
            tensors.extend(named(position, &state));
            // Parameters that have taken the same steps share one count, which is computed as it was before.
            let count =
                |steps: i32| counts.entry((group, steps)).or_insert_with(|| Tensor::scalar(steps, &device) + 0).share();
            states.push((state, saved.steps.map(count), saved.is_new));
        }
        let finish = move || {
            self.slots.iter_mut().zip(states).for_each(|(slot, new)| (slot.state, slot.steps, slot.is_new) = new);
            self.groups.iter_mut().zip(facts.rates).for_each(|(group, lr)| group.lr = lr);
            self.steps_taken = facts.steps_taken;
        };
        Ok(Resumption { tensors, finish: Box::new(finish) })
    }
}
