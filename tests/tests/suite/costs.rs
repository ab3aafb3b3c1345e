//! Counts of submits, dispatches and buffers. Times belong to the benchmarks.

use tenure::prelude::*;
use tenure::{Result, Stats};
use tenure_bench::{Settings, WORKLOADS};
use tenure_tests::{assert_close, assert_within, device, device_with, grad_of};

/// A device with all its adapter's limits and with fusion, whatever the environment says.
fn fusing_device() -> Device {
    device_with(|options| (options.portable_limits, options.no_fusion) = (false, false))
}

/// How much each count grows over `work` and the flush after it.
fn cost<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> Result<Stats> {
    device.synchronize()?;
    let before = device.stats();
    let _kept = work()?;
    device.flush()?;
    let mut after = device.stats();
    macro_rules! subtract {
        ($($count:ident)*) => { $(after.$count -= before.$count;)* };
    }
    subtract!(submits dispatches workgroups plans_built);
    subtract!(pipelines_created bind_groups_created buffers_created buffers_taken);
    Ok(after)
}

#[test]
fn a_steady_step_is_one_submit_and_creates_nothing() -> Result<()> {
    for (name, most_dispatches) in [("vae", 32), ("tagger", 16)] {
        let device = fusing_device();
        let workload = WORKLOADS.iter().find(|workload| workload.name == name).unwrap();
        let mut step = (workload.build)(&device, Settings { batch: workload.batch, ..Settings::default() })?;
        let mut steps = |count| (0..count).try_for_each(|_| step()?.unwrap().item::<f32>().map(drop));
        steps(8)?;
        let cost = cost(&device, || steps(4))?;
        assert_eq!(cost.submits, 4, "{name}");
        assert!(cost.dispatches <= 4 * most_dispatches, "{name}: {cost:?}");
        assert_eq!(
            [cost.plans_built, cost.pipelines_created, cost.buffers_created, cost.bind_groups_created],
            [0; 4],
            "{name}"
        );
    }
    Ok(())
}

#[test]
fn chains_of_pointwise_ops_and_reductions_fuse_into_one_kernel() -> Result<()> {
    let device = fusing_device();
    let (x, layer) = (Tensor::randn([64, 96], &device), Linear::new(96, 40, &device));
    let chains: [&dyn Fn() -> Tensor; 4] = [
        &|| (x.exp() + 1.0).log() * x.tanh(),
        &|| (&x * 0.5).softmax(1),
        &|| (&x - x.mean(1, true)) * (x.var(1, 0.0, true) + 1e-5).rsqrt(),
        &|| layer.forward(&x).gelu(),
    ];
    for (number, chain) in chains.into_iter().enumerate() {
        let _untracked = no_grad();
        assert_eq!(cost(&device, || Ok(chain()))?.dispatches, 1, "chain {number}");
    }
    assert_eq!(cost(&device, || x.exp().check())?.dispatches, 0, "a dropped result is never computed");
    Ok(())
}

#[test]
fn new_lengths_and_offsets_compile_nothing_new() -> Result<()> {
    let device = fusing_device();
    let data = Tensor::randn([4000, 8], &device);
    let sweep = |lengths: std::ops::Range<usize>| {
        lengths
            .into_iter()
            .try_for_each(|rows| data.narrow(0, rows as isize, rows).softmax(1).to_vec::<f32>().map(drop))
    };
    sweep(2..4)?;
    assert_eq!(cost(&device, || sweep(4..200))?.pipelines_created, 0);
    let again = cost(&device, || sweep(4..200))?;
    assert_eq!([again.plans_built, again.buffers_created], [0, 0]);
    Ok(())
}

#[test]
fn a_write_to_a_tensor_that_nothing_else_holds_takes_no_buffer() -> Result<()> {
    let device = fusing_device();
    let (mut x, y) = (Tensor::rand([64, 64], &device), Tensor::rand([64], &device));
    let whole = cost(&device, || x.mul_(&y).and_then(|()| x.tanh_()))?;
    assert_eq!([whole.dispatches, whole.buffers_taken], [1, 0]);
    let transposed = cost(&device, || x.t().add_(&y))?;
    assert_eq!([transposed.dispatches, transposed.buffers_taken], [1, 0]);
    let copy = x.clone();
    assert_eq!(cost(&device, || x.add_(1))?.buffers_taken, 1, "the clone keeps the old elements");
    assert_close(&(x - copy), &[1.0; 64 * 64]);
    Ok(())
}

#[test]
fn writing_one_row_of_a_large_tensor_costs_what_the_row_does() -> Result<()> {
    let device = fusing_device();
    let table = Tensor::zeros([65_536, 1024], &device);
    table.select(0, 0).fill_(1.0)?;
    for row in [1, 40_000] {
        let cost = cost(&device, || table.select(0, row).add_(2.0))?;
        assert_eq!([cost.dispatches, cost.workgroups, cost.buffers_taken], [1, 1, 0]);
    }
    assert_close(&table.select(1, 7).narrow(0, 39_999, 3), &[0.0, 2.0, 0.0]);
    Ok(())
}

/// Asserts that ten times the steps cost at most eleven times the workgroups and memory.
fn assert_linear(program: impl Fn(usize, &Device) -> Result<Tensor>) -> Result<()> {
    let run = |steps| {
        let device = device();
        cost(&device, || program(steps, &device))
    };
    let (short, long) = (run(200)?, run(2000)?);
    assert!(
        long.workgroups <= 11 * short.workgroups && long.peak_bytes <= 11 * short.peak_bytes,
        "{short:?} against {long:?}"
    );
    Ok(())
}

#[test]
fn a_recurrence_through_one_buffer_is_linear_in_its_length() -> Result<()> {
    [false, true].into_iter().try_for_each(|checkpointed| {
        assert_linear(|steps, device| {
            let (factor, buffer) = (Tensor::ones([512], device).with_grad(), Tensor::zeros([steps, 512], device));
            buffer.select(0, 0).fill_(1.0)?;
            for step in 1..steps as isize {
                let next = || (buffer.select(0, step - 1) * &factor).relu();
                buffer.select(0, step).copy_(&if checkpointed { tenure::checkpoint(next) } else { next() })?;
            }
            buffer.sum_all().item::<f32>()?;
            buffer.sum_all().backward()?;
            assert_within(&grad_of(&factor), &[(steps * (steps - 1) / 2) as f64; 512], 1e-4, "gradient");
            Ok(buffer)
        })
    })
}

#[test]
fn the_gradient_of_many_slices_is_linear_in_their_number() -> Result<()> {
    assert_linear(|steps, device| {
        let whole = Tensor::rand([steps, 512], device).with_grad();
        let total = whole.unbind(0)?.iter().fold(Tensor::zeros([512], device), |total, row| total + row.square());
        total.sum_all().backward()?;
        assert_close(&(grad_of(&whole) - &whole * 2.0).abs().amax((), false), &[0.0]);
        Ok(whole)
    })
}

#[test]
fn plain_sgd_touches_only_the_rows_that_were_looked_up() -> Result<()> {
    let device = fusing_device();
    let table = Embedding::new(50_000, 64, &device);
    let (mut sgd, before) = (Sgd::new(table.parameters(), 0.5)?, table.weight.detach().select(0, 7).clone());
    let index = Tensor::from_slice(&[7, 9, 7], [3], &device);
    let cost = cost(&device, || table.forward(&index).sum_all().backward().and_then(|()| sgd.step()))?;
    assert!(cost.workgroups < 20 && cost.peak_bytes < 2 * 50_000 * 64 * 4, "{cost:?}");
    assert_close(&(before - table.weight.select(0, 7)), &[1.0; 64]);
    Ok(())
}

#[test]
fn graphs_that_never_see_backward_leave_nothing_behind() -> Result<()> {
    let device = device();
    let (layer, x) = (Linear::new(16, 16, &device), Tensor::rand([4, 16], &device));
    device.flush()?;
    let before = device.stats().live_bytes;
    (0..200).try_for_each(|_| layer.forward(&x).tanh().sum_all().item::<f32>().map(drop))?;
    assert_eq!((device.stats().live_bytes, device.memory_report().nodes()), (before, 0));
    Ok(())
}

#[test]
fn work_on_a_second_device_does_not_pile_up_while_the_first_is_flushed() -> Result<()> {
    let (first, second) = (device(), device());
    let (mut total, ones) = (Tensor::zeros([1], &second), vec![1.0f32; 1 << 20]);
    for _ in 0..80 {
        total.add_(Tensor::from_slice(&ones, [ones.len()], &second).select(0, 0))?;
        first.flush()?;
    }
    assert!(second.stats().peak_bytes < 300 << 20, "{:?}", second.stats());
    assert_close(&total, &[80.0]);
    Ok(())
}

#[test]
fn accumulating_gradients_while_reading_each_loss_keeps_no_old_activations() -> Result<()> {
    let peak = |batches: usize| -> Result<u64> {
        let device = device();
        let scale = Tensor::scalar(0.5, &device).with_grad();
        for _ in 0..batches {
            let loss = (Tensor::rand([1 << 21], &device) * &scale).tanh().sum_all();
            loss.item::<f32>()?;
            loss.backward()?;
        }
        device.synchronize().map(|()| device.stats().peak_bytes)
    };
    let (few, many) = (peak(2)?, peak(8)?);
    assert!(many < few + (1 << 20), "{few} against {many} bytes");
    Ok(())
}

#[test]
fn accumulated_gradients_leave_for_the_host_while_backward_still_runs() -> Result<()> {
    let device = fusing_device();
    let model = (0..4).fold(Sequential::new(), |model, _| model.then(Linear::new(16, 16, &device).without_bias()));
    let profile = device.profile(|| {
        (0..2).try_for_each(|_| model.forward(&Tensor::randn([8, 16], &device)).sum_all().backward())?;
        let bucket =
            |weight: &tenure::nn::Named| Tensor::cat(&[grad_of(weight).view(-1), Tensor::zeros([4], &device)], 0);
        tenure::Download::start(&device, || Ok(model.parameters().iter().map(bucket).collect()))?.1()
    })?;
    let trace = profile.trace_json();
    assert!(trace[trace.find("`cat`").unwrap()..].matches("\"matmul_").count() >= 4, "{profile:#}");
    Ok(())
}
