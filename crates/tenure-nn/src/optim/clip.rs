use std::collections::HashSet;

use tenure_core::{Result, Tensor, as_op, ensure, no_grad};

use super::optimizer::check_range;
use crate::nn::Named;
use crate::team::on_averaged;

/// Scales the gradients of `parameters` down until their joint `norm_type`-norm is at most `max_norm`.
/// It gives the norm that they had.
#[track_caller]
pub fn clip_grad_norm_(
    parameters: impl IntoIterator<Item: Into<Named>>,
    max_norm: f64,
    norm_type: f64,
) -> Result<Tensor> {
    let parameters: Vec<Named> = parameters.into_iter().map(Into::into).collect();
    as_op("clip_grad_norm_", || {
        on_averaged(&parameters, || {
            let _untracked = no_grad();
            check_range("max_norm", max_norm.clamp(f64::MIN, f64::MAX), 0.0..)?;
            ensure!(!parameters.is_empty(), Argument, "there are no parameters");
            let (mut gradients, mut seen) = (Vec::new(), HashSet::new());
            for parameter in &parameters {
                if let Some(gradient) = parameter.grad()?.filter(|_| parameter.id().is_ok_and(|id| seen.insert(id))) {
                    gradients.push(gradient);
                }
            }
            if gradients.is_empty() {
                return Ok(Tensor::scalar(0.0, &parameters[0].device()?));
            }
            let norms: Vec<_> = gradients.iter().map(|gradient| gradient.vector_norm(norm_type, (), false)).collect();
            let norm = Tensor::stack(&norms, 0).vector_norm(norm_type, (), false);
            let scale = (max_norm / (&norm + 1e-6)).clamp(None, 1.0);
            scale.check()?;
            gradients.iter_mut().try_for_each(|gradient| gradient.mul_(&scale))?;
            Ok(norm)
        })
    })
}

/// Brings each element of the gradients of `parameters` within `limit` of 0.
#[track_caller]
pub fn clip_grad_value_(parameters: impl IntoIterator<Item: Into<Named>>, limit: f64) -> Result<()> {
    let parameters: Vec<Named> = parameters.into_iter().map(Into::into).collect();
    as_op("clip_grad_value_", || {
        on_averaged(&parameters, || {
            let _untracked = no_grad();
            check_range("limit", limit, 0.0..)?;
            parameters
                .iter()
                .try_for_each(|parameter| parameter.grad()?.map_or(Ok(()), |mut own| own.clamp_(-limit, limit)))
        })
    })
}
