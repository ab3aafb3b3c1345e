//! Long runs and many threads.

use std::sync::mpsc::channel;

use tenure::prelude::*;
use tenure::{DeviceOptions, Result};
use tenure_tests::{assert_close, device, device_with, grad_of, noise, rounds, values};

/// Trains with batches of changing size, and gives every loss and weight.
fn train(seed: u64, steps: usize, device: &Device, mut after_step: impl FnMut(usize)) -> Result<Vec<f64>> {
    manual_seed(seed);
    let model =
        Sequential::new().then(Embedding::new(20, 8, device)).then(Dropout::new(0.1)).then(Linear::new(8, 20, device));
    let (mut adam, mut rng, mut numbers) =
        (Adam::new(model.parameters(), 0.01)?, fastrand::Rng::with_seed(seed), Vec::new());
    for step in 0..steps {
        let batch = 4 * rng.usize(2..8);
        let tokens = Tensor::from_vec((0..batch).map(|_| rng.i32(0..20)).collect(), [batch], device);
        let loss = model.forward(&tokens).cross_entropy(&tokens, Reduction::Mean);
        adam.zero_grad();
        loss.backward().and_then(|()| adam.step())?;
        numbers.extend(values(&loss)?);
        after_step(step);
    }
    model.parameters().iter().try_for_each(|named| values(named).map(|own| numbers.extend(own)))?;
    Ok(numbers)
}

#[test]
fn changing_shapes_leave_the_device_with_no_more_than_it_had() -> Result<()> {
    let (device, mut held) = (device(), Vec::new());
    train(0, 1000, &device, |step| {
        let stats = device.stats();
        let counts = [stats.peak_bytes, stats.buffers_created, stats.pipelines_created, stats.plans_built];
        held.extend(
            (step % 500 == 499).then(|| (counts, device.memory_report().nodes(), device.ownership().rows.len())),
        );
    })?;
    assert_eq!(held[0], held[1]);
    assert_eq!(device.stats().live_bytes, 0);
    Ok(())
}

#[test]
fn eight_threads_get_their_own_bits_although_a_ninth_panics() -> Result<()> {
    let (device, steps) = (&device(), rounds(30, 2000));
    let together = std::thread::scope(|scope| {
        let threads = [0, 1, 2, 3, 4, 5, 6, 7].map(|seed| scope.spawn(move || train(seed, steps, device, |_| {})));
        for _ in 0..5 {
            let in_backward = scope.spawn(|| {
                let hidden = noise(&[8], device).with_grad().exp();
                hidden.register_hook(|_| panic!("this hook panics on purpose"))?;
                device.profile(|| hidden.sum_all().backward()).map(drop)
            });
            assert!(in_backward.join().is_err());
        }
        threads.map(|thread| thread.join().unwrap())
    });
    for (seed, numbers) in (0..).zip(together) {
        assert_eq!(numbers?, train(seed, steps, device, |_| {})?, "thread {seed}");
    }
    Ok(())
}

#[test]
fn pending_tensors_and_their_histories_cross_threads() -> Result<()> {
    let device = device();
    let (weight, (sender, receiver)) = (noise(&[16], &device).with_grad(), channel());
    std::thread::scope(|scope| {
        for _ in 0..4 {
            let (sender, weight) = (sender.clone(), &weight);
            scope.spawn(move || (0..50).for_each(|_| sender.send((weight * 2.0).sum_all()).unwrap()));
        }
        drop(sender);
        receiver.iter().try_for_each(|loss| loss.backward().and_then(|()| device.flush()))
    })?;
    assert_close(&grad_of(&weight), &[400.0; 16]);
    Ok(())
}

#[test]
fn a_long_chain_runs_differentiates_and_drops_on_a_small_stack() {
    let run = || -> Result<()> {
        let (leaf, length) = (Tensor::scalar(1.0, &device()).with_grad(), rounds(200_000, 1_000_000));
        let chain = || (0..length).fold(leaf.share(), |x, _| x + 1.0);
        let end = chain();
        end.backward()?;
        assert_eq!((end.item::<f32>()?, grad_of(&leaf).item::<f32>()?), (length as f32 + 1.0, 1.0));
        drop((end, chain()));
        let views = (0..length / 10).fold(leaf.share(), |x, _| x.unsqueeze(0).squeeze(0));
        views.backward()?;
        assert_eq!(grad_of(&leaf).item::<f32>()?, 2.0);
        Ok(())
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(run).unwrap().join().unwrap().unwrap();
}

#[test]
fn no_tensor_shows_what_an_earlier_one_held() -> Result<()> {
    // Every buffer then comes with poison in it.
    let device = device_with(|options: &mut DeviceOptions| options.guarded = true);
    let x = Tensor::ones([3], &device).cumsum(0);
    let source = "@group(0) @binding(0) var<storage, read> x: array<f32>;
        @group(0) @binding(1) var<storage, read_write> y: array<f32>;
        @compute @workgroup_size(1) fn main() { y[0] = x[2]; }";
    assert_close(
        &tenure::CustomKernel::new(source, 1, &device)?.run(&[&x], [3], DType::F32, [1, 1, 1]),
        &[3.0, 0.0, 0.0],
    );

    let mut window = Tensor::zeros([64], &device);
    let (from, to) = (x.lease()?, window.lease_mut()?);
    let mut encoder = device.wgpu().create_command_encoder(&Default::default());
    encoder.copy_buffer_to_buffer(from.buffer(), 0, to.buffer(), 0, 256);
    device.wgpu().queue().submit([encoder.finish()]);
    drop(to);
    assert_close(&window, &[&[1.0, 2.0, 3.0], &[0.0; 61][..]].concat());
    Ok(())
}
