//! Steps that make, change or check tensors, rather than compute new ones.

use anyhow::{Context, Result, bail, ensure};
use tenure::optim::{self, AdagradOptions, AdamOptions, Algorithm, Optimizer, RmsPropOptions, SgdOptions};
use tenure::{DType, Device, GradOptions, Tensor};

use super::arguments::{Arguments, Number};
use super::{OptimizerStep, functions};
use crate::values;

fn listed_values(a: &Arguments) -> Result<Vec<f64>> {
    a.get::<Vec<Number>>("values")?.iter().map(Number::value).collect()
}

fn new_tensor(a: &Arguments, device: &Device) -> Result<Tensor> {
    let (values, shape) = (listed_values(a)?.into_iter(), a.get::<Vec<usize>>("shape")?);
    let mut tensor = match a.dtype()? {
        DType::F32 => Tensor::from_vec(values.map(|value| value as f32).collect(), shape, device),
        DType::I32 => Tensor::from_vec(values.map(|value| value as i32).collect(), shape, device),
        _ => Tensor::from_vec(values.map(|value| value != 0.0).collect(), shape, device),
    };
    tensor.requires_grad_(a.get("requires_grad")?)?;
    Ok(tensor)
}

pub fn apply(op: &str, a: &Arguments, devices: &[Device; 2]) -> Result<Vec<Tensor>> {
    match op {
        "tensor" => return Ok(vec![new_tensor(a, &devices[0])?]),
        "to_device" => {
            return Ok(vec![
                a.tensor("input")?.to_device(devices.get(a.get::<usize>("device")?).context("no such device")?),
            ]);
        }
        "grad" => {
            let (retain_graph, create_graph) = (a.get("retain_graph")?, a.get("create_graph")?);
            let options = GradOptions {
                grad_outputs: &a.tensors("grad_outputs")?,
                retain_graph,
                create_graph,
                allow_unused: false,
            };
            return Ok(tenure::grad(&a.tensors("outputs")?, &a.tensors("inputs")?, options)?);
        }
        "grad_of" => {
            let tensor = a.tensor("tensor")?;
            return Ok(vec![tensor.grad()?.map_or_else(|| tensor.zeros_like(), |gradient| gradient.clone())]);
        }
        "clip_grad_norm_" => {
            return Ok(vec![optim::clip_grad_norm_(
                a.tensors("parameters")?,
                a.number("max_norm")?,
                a.number("norm_type")?,
            )?]);
        }
        "backward" => a.tensor("tensor")?.backward_with(a.optional_tensor("grad")?, a.get("retain_graph")?)?,
        "zero_grad" => a.tensors("tensors")?.into_iter().for_each(Tensor::zero_grad),
        _ if op.ends_with('_') || op == "set_data" => write(op, a)?,
        _ => return functions::apply(op, a),
    }
    Ok(Vec::new())
}

fn write(op: &str, a: &Arguments) -> Result<()> {
    let mut x = a.tensor("input")?.share();
    Ok(match op {
        "set_data" => x.set_data(a.tensor("source")?),
        "requires_grad_" => x.requires_grad_(a.get("requires_grad")?),
        "zero_" => x.zero_(),
        "relu_" => x.relu_(),
        "sigmoid_" => x.sigmoid_(),
        "tanh_" => x.tanh_(),
        "add_" => x.add_scaled_(a.tensor("other")?, a.scalar("alpha")?),
        "sub_" => x.sub_(a.tensor("other")? * a.scalar("alpha")?),
        "mul_" => x.mul_(a.tensor("other")?),
        "add_scalar_" => x.add_(a.scalar("other")?),
        "mul_scalar_" => x.mul_(a.scalar("other")?),
        "copy_" => x.copy_(a.tensor("src")?),
        "fill_" => x.fill_(a.number("value")?),
        "clamp_" => x.clamp_(a.optional_number("min")?, a.optional_number("max")?),
        "masked_fill_" => x.masked_fill_(a.tensor("mask")?, a.number("value")?),
        "index_add_" => x.index_add_(a.get("dim")?, a.tensor("index")?, &(a.tensor("source")? * a.scalar("alpha")?)),
        _ => bail!("unknown op"),
    }?)
}

pub fn optimizer(op: &str, a: &Arguments) -> Result<OptimizerStep> {
    fn boxed(a: &Arguments, options: impl Algorithm + 'static) -> Result<OptimizerStep> {
        let mut optimizer = Optimizer::with_options(a.tensors("params")?, a.number("lr")?, options)?.allow_unused();
        Ok(Box::new(move || optimizer.step()))
    }
    fn adam<const DECOUPLED: bool>(a: &Arguments, weight_decay: f64) -> Result<OptimizerStep> {
        let betas = (a.number("beta1")?, a.number("beta2")?);
        boxed(a, AdamOptions::<DECOUPLED> { betas, eps: a.number("eps")?, weight_decay, amsgrad: a.get("amsgrad")? })
    }
    let (weight_decay, number) = (a.number("weight_decay")?, |name| a.number(name));
    match op {
        "adam" => adam::<false>(a, weight_decay),
        "adamw" => adam::<true>(a, weight_decay),
        "sgd" => boxed(
            a,
            SgdOptions {
                momentum: number("momentum")?,
                dampening: number("dampening")?,
                weight_decay,
                nesterov: a.get("nesterov")?,
            },
        ),
        "rmsprop" => boxed(
            a,
            RmsPropOptions {
                alpha: number("alpha")?,
                eps: number("eps")?,
                weight_decay,
                momentum: number("momentum")?,
                centered: a.get("centered")?,
            },
        ),
        _ => boxed(
            a,
            AdagradOptions {
                lr_decay: number("lr_decay")?,
                weight_decay,
                initial_accumulator_value: number("initial_accumulator_value")?,
                eps: number("eps")?,
            },
        ),
    }
}

pub fn expect(op: &str, a: &Arguments) -> Result<()> {
    match op {
        "expect_no_grad" => ensure!(!a.tensor("tensor")?.has_grad()?, "it has a gradient"),
        "expect_shares_storage" => {
            let shares = a.tensor("a")?.shares_storage(a.tensor("b")?)?;
            ensure!(shares == a.get::<bool>("shares")?, "`shares_storage` is {shares}");
        }
        _ => bail!("unknown op"),
    }
    Ok(())
}

/// The format leaves the order of ties in an unstable sort open. This gives the listed indices with each run of ties in
/// ascending order, which is tenure's.
fn with_ties_in_order(listed: Vec<f64>, input: &Tensor, dim: isize) -> Result<Vec<f64>> {
    let (shape, elements) = (input.shape()?, values(input)?);
    let Some(&length) = shape.get(dim.rem_euclid(shape.len().max(1) as isize) as usize) else { return Ok(listed) };
    let step: usize = shape[dim.rem_euclid(shape.len() as isize) as usize + 1..].iter().product();
    let mut ordered = listed.clone();
    for start in (0..listed.len()).filter(|place| (place / step).is_multiple_of(length)) {
        let mut line: Vec<_> = listed[start..].iter().copied().step_by(step).take(length).collect();
        let element = |index: f64| elements.get(start + (index as usize).min(length) * step);
        line.chunk_by_mut(|&a, &b| element(a) == element(b)).for_each(|ties| ties.sort_by(f64::total_cmp));
        ordered[start..].iter_mut().step_by(step).zip(line).for_each(|(place, index)| *place = index);
    }
    Ok(ordered)
}

/// `sorted` is the input and dim of the unstable sort whose indices the tensor is, if it is.
pub fn expect_values(a: &Arguments, sorted: Option<&(Tensor, isize)>) -> Result<()> {
    let tensor = a.tensor("tensor")?;
    let (shape, dtype) = (a.get::<Vec<usize>>("shape")?, a.dtype()?);
    ensure!((tensor.shape()?, tensor.dtype()?) == (shape.clone(), dtype), "{tensor:?} should be {shape:?} of {dtype}");
    for (name, flag) in [("requires_grad", tensor.requires_grad()?), ("is_leaf", tensor.is_leaf()?)] {
        ensure!(a.get::<Option<bool>>(name)?.is_none_or(|wanted| wanted == flag), "`{name}` is {flag}");
    }
    let (found, wanted, rtol, atol) = (values(tensor)?, listed_values(a)?, a.number("rtol")?, a.number("atol")?);
    ensure!(found.len() == wanted.len(), "{} values are listed for shape {shape:?}", wanted.len());
    let wanted = match sorted {
        Some((input, dim)) => with_ties_in_order(wanted, input, *dim)?,
        None => wanted,
    };
    for (position, (got, want)) in found.into_iter().zip(wanted).enumerate() {
        let want = dtype.decode(dtype.encode(want));
        let is_close = want.is_finite() && (got - want).abs() <= atol + rtol * want.abs();
        ensure!(
            is_close || got == want || (got.is_nan() && want.is_nan()),
            "element {position} is {got} and should be {want}"
        );
    }
    Ok(())
}
