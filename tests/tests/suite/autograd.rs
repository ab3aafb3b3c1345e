//! Hooks, retained gradients, user functions, checkpoints and backward on changed weights.

use std::sync::{Arc, Mutex};

use tenure::prelude::*;
use tenure::{Call, ErrorKind, Function, GradOptions, Keep, Result, checkpoint, grad};
use tenure_tests::{assert_close, device, grad_of, values, vector};

fn leaf(elements: &[f32]) -> Tensor {
    vector(elements, &device()).with_grad()
}

#[test]
fn grad_differentiates_again_and_leaves_stored_gradients_alone() -> Result<()> {
    let x = leaf(&[1.0, 2.0]);
    let first =
        grad(&[&x.pow(3).sum_all()], &[&x], GradOptions { create_graph: true, ..Default::default() })?.remove(0);
    assert_close(&first, &[3.0, 12.0]);
    assert!(!x.has_grad()?);
    first.square().sum_all().backward()?;
    assert_close(&grad_of(&x), &[36.0, 288.0]);

    let (unused, loss) = (x.detach().with_grad(), x.sum_all());
    assert_eq!(grad(&[&loss], &[&unused], GradOptions::default()).unwrap_err().kind(), ErrorKind::NoHistory);
    assert_close(&grad(&[&loss], &[&unused], GradOptions { allow_unused: true, ..Default::default() })?[0], &[0.0; 2]);
    Ok(())
}

#[test]
fn a_backward_that_fails_changes_nothing() -> Result<()> {
    let x = leaf(&[0.0, 1.0]);
    let (spent, fresh) = (x.exp().sum_all(), x.square().sum_all());
    spent.backward()?;
    x.zero_grad();
    assert_eq!((&spent + &fresh).backward().unwrap_err().kind(), ErrorKind::GraphFreed);
    assert!(!x.has_grad()?);
    fresh.backward()?;
    assert_close(&grad_of(&x), &[0.0, 2.0]);
    Ok(())
}

#[test]
fn a_view_gets_the_gradient_of_its_own_uses_and_of_its_views() -> Result<()> {
    let x = leaf(&[1.0, 2.0, 3.0, 4.0]);
    let matrix = x.view([2, 2]).t();
    let loss = matrix.select(0, 1).square().sum_all() + matrix.sum_all() + x.sum_all() * 10.0;
    assert_close(
        &grad(&[&loss], &[&matrix], GradOptions { retain_graph: true, ..Default::default() })?[0],
        &[1.0, 1.0, 5.0, 9.0],
    );
    matrix.retain_grad()?;
    loss.backward()?;
    assert_close(&grad_of(&matrix), &[1.0, 1.0, 5.0, 9.0]);
    assert_close(&grad_of(&x), &[11.0, 15.0, 11.0, 19.0]);
    Ok(())
}

#[test]
fn a_retained_gradient_is_that_of_the_latest_values() -> Result<()> {
    let mut hidden = leaf(&[1.0, 2.0]) * 1.0;
    hidden.retain_grad()?;
    hidden.mul_(3.0)?;
    (&hidden * 5.0).sum_all().backward()?;
    assert_close(&grad_of(&hidden), &[5.0, 5.0]);
    Ok(())
}

#[test]
fn hooks_see_and_replace_gradients_until_removed() -> Result<()> {
    let (x, seen) = (leaf(&[1.0, 2.0]), Arc::new(Mutex::new(Vec::new())));
    let (hidden, log) = (&x * 2.0, seen.clone());
    hidden.register_hook(move |gradient| {
        log.lock().unwrap().extend(values(gradient).unwrap());
        None
    })?;
    let negation = hidden.register_hook(|gradient| Some(-gradient))?;
    let loss = hidden.square().sum_all() + hidden.sum_all();
    loss.backward_with(None, true)?;
    assert_eq!(*seen.lock().unwrap(), [5.0, 9.0]);
    assert_close(&grad_of(&x), &[-10.0, -18.0]);
    negation.remove();
    loss.backward_with(None, true)?;
    assert_close(&grad_of(&x), &[0.0, 0.0]);
    x.register_hook(|gradient| Some(gradient.sum_all()))?;
    assert_eq!(loss.backward().unwrap_err().kind(), ErrorKind::Shape);
    Ok(())
}

struct SineAndCosine;

impl Function for SineAndCosine {
    const KEEP: Keep = Keep::Outputs;

    fn forward(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![inputs[0].sin(), inputs[0].cos()])
    }

    fn backward(&self, call: &Call) -> Result<Vec<Option<Tensor>>> {
        assert!(call.input(0).check().is_err(), "the input was not kept");
        Ok(vec![Some(call.grad(0) * call.output(1) - call.grad(1) * call.output(0))])
    }
}

#[test]
fn a_user_function_has_first_and_second_derivatives_whatever_is_written() -> Result<()> {
    let x = leaf(&[0.5, 1.0]);
    let outputs = SineAndCosine.apply(&[&x])?;
    let loss = outputs[0].sum_all();
    outputs[1].data().zero_()?;
    let slope = grad(&[&loss], &[&x], GradOptions { create_graph: true, ..Default::default() })?.remove(0);
    slope.sum_all().backward()?;
    assert_close(&slope, &[0.5, 1.0].map(f64::cos));
    assert_close(&grad_of(&x), &[-0.5, -1.0].map(f64::sin));
    Ok(())
}

#[test]
fn a_checkpoint_keeps_less_and_replays_the_same_numbers_and_weights() -> Result<()> {
    let run = |checkpointed: bool| -> Result<(Vec<f64>, u64)> {
        manual_seed(4);
        let device = device();
        let (layer, mut hidden) = (Linear::new(32, 32, &device), Tensor::randn([512, 32], &device));
        for _ in 0..3 {
            let block = || (0..4).fold(hidden.share(), |x, _| layer.forward(&x).tanh().dropout(0.3));
            hidden = if checkpointed { checkpoint(block) } else { block() };
        }
        let loss = hidden.square().mean_all();
        loss.item::<f32>()?;
        let kept = device.stats().live_bytes;
        layer.weight.data().normal_(0.0, 1.0)?;
        loss.backward()?;
        Ok((values(&grad_of(&layer.weight))?, kept))
    };
    let ((plain, plain_bytes), (replayed, replayed_bytes)) = (run(false)?, run(true)?);
    assert!(
        plain.iter().zip(&replayed).all(|(a, b)| (a - b).abs() < 1e-7) && plain.iter().any(|slope| slope.abs() > 1e-4)
    );
    assert!(replayed_bytes * 4 < plain_bytes, "{replayed_bytes} against {plain_bytes} bytes");
    Ok(())
}

/// With `g = 2 x W^T`, the weight's gradient is `g^T x`, and that of `x` is `g` times the feedback matrix or `W`. The
/// former is what PyTorch gives after `weight.data.copy_(feedback)`.
#[test]
fn backward_reads_changed_weights_only_when_asked_to() -> Result<()> {
    let device = device();
    let matrix = |elements: [f32; 4]| Tensor::from_slice(&elements, [2, 2], &device);
    let run = |current: bool, repoint: bool| -> Result<Tensor> {
        let (x, mut weight) = (matrix([1.0, 2.0, 3.0, 4.0]).with_grad(), matrix([1.0, -1.0, 0.5, 2.0]).with_grad());
        let loss =
            x.linear(&if current { weight.current_in_backward() } else { weight.share() }, None).square().sum_all();
        let feedback = matrix([0.0, 3.0, -2.0, 1.0]);
        if repoint {
            weight.set_data(&feedback)?
        } else {
            weight.data().copy_(&feedback)?
        }
        loss.backward()?;
        Ok(Tensor::cat(&[grad_of(&x), grad_of(&weight)], 0))
    };
    for repoint in [false, true] {
        assert_close(&run(true, repoint)?, &[-18.0, 3.0, -38.0, 13.0, -8.0, -12.0, 66.0, 94.0]);
        assert_close(&run(false, repoint)?, &[2.5, 20.0, 7.5, 40.0, -8.0, -12.0, 66.0, 94.0]);
    }
    Ok(())
}

#[test]
fn a_copy_that_would_hide_a_change_of_weights_is_refused() {
    let weight = leaf(&[1.0; 6]).view([2, 3]).current_in_backward();
    assert_eq!(weight.t().reshape([6]).check().unwrap_err().kind(), ErrorKind::Aliasing);
}

#[test]
fn a_leaf_frozen_after_the_forward_pass_gets_no_gradient_through_views() -> Result<()> {
    let mut weight = leaf(&[1.0; 4]);
    let loss = weight.view([2, 2]).select(0, 0).sum_all();
    weight.requires_grad_(false)?;
    loss.backward()?;
    assert!(!weight.has_grad()?);
    Ok(())
}

#[test]
fn gradients_can_be_taken_many_times_within_a_checkpoint() -> Result<()> {
    let (start, options) = (leaf(&[1.0]), GradOptions { create_graph: true, ..Default::default() });
    let descend = |x: Tensor, _| Ok::<_, tenure::Error>(&x - &grad(&[&x.square()], &[&x], options)?[0] * 0.01);
    checkpoint(|| (0..40).try_fold(start.share(), descend))?.backward()?;
    assert_close(&grad_of(&start), &[0.98f64.powi(40)]);
    Ok(())
}

#[test]
fn the_weight_of_a_ranks_batch_counts_once_even_in_stages() -> Result<()> {
    let device = device();
    let batch = tenure::BatchWeight::giving(tenure::BatchWeight::reserve(1), 0.5, || vector(&[2.0, 4.0], &device));
    let weight = Tensor::ones([2], &device).with_grad();
    let hidden = &weight * &batch;
    let cut = hidden.detach().with_grad();
    cut.sum_all().backward()?;
    hidden.backward_with(Some(&grad_of(&cut)), false)?;
    assert_close(&grad_of(&weight), &[1.0, 2.0]);
    Ok(())
}
