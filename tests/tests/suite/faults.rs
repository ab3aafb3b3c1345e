//! Running out of memory, and losing the device.

use std::collections::BTreeSet;

use tenure::prelude::*;
use tenure::{ErrorKind, Result};
use tenure_tests::{device, noise, rounds, values};

struct Run {
    model: Sequential,
    adam: Adam,
}

impl Run {
    fn new(device: &Device) -> Result<Self> {
        manual_seed(0);
        let model = Sequential::new().then(Linear::new(8, 32, device)).then(BatchNorm::new(32, device));
        let model = model.then(Gelu).then(Linear::new(32, 8, device));
        Ok(Self { adam: Adam::new(model.parameters(), 0.01)?, model })
    }

    fn step(&mut self, batch: usize, reads_loss: bool) -> Result<()> {
        let device = self.model.parameters()[0].device()?;
        let loss =
            self.model.forward(&noise(&[batch, 8], &device)).mse_loss(&noise(&[batch, 8], &device), Reduction::Mean);
        if reads_loss {
            loss.item::<f32>()?;
        }
        self.adam.zero_grad();
        loss.backward().and_then(|()| self.adam.step())
    }

    fn checkpoint(&mut self) -> Checkpoint<'_> {
        Checkpoint::new().module("model", &mut self.model).optimizer("adam", &mut self.adam)
    }

    fn weights(&self) -> Result<Vec<Vec<f64>>> {
        self.model.parameters().iter().map(|named| values(named)).collect()
    }

    fn numbers(&self) -> Result<Vec<Vec<f64>>> {
        self.model.state_dict().iter().map(|named| values(named)).collect()
    }
}

#[test]
fn each_allocation_of_a_step_can_fail_and_a_smaller_batch_goes_on() -> Result<()> {
    let (device, file) = (device(), tempfile::NamedTempFile::new().unwrap());
    for (earlier_steps, reads_loss) in [(0, false), (2, false), (2, true)] {
        let start = || -> Result<Run> {
            device.set_memory_limit(None);
            let mut run = Run::new(&device)?;
            (0..earlier_steps).try_for_each(|_| run.step(4, false))?;
            run.adam.zero_grad();
            device.synchronize().map(|()| run)
        };
        let unbroken = start().and_then(|mut run| run.step(4, false).and_then(|()| run.weights()))?;
        let (mut room, mut ops) = (0, BTreeSet::new());
        loop {
            let mut run = start()?;
            let (before, live) = (run.weights()?, device.stats().live_bytes);
            device.set_memory_limit(Some(live + room));
            let Err(error) = run.step(2048, reads_loss) else { break };
            let text = error.to_string();
            assert!(
                error.kind() == ErrorKind::OutOfMemory
                    && text.contains("largest holders")
                    && text.contains("faults.rs"),
                "{text}"
            );
            ops.insert(error.site().unwrap().op);
            // Just enough for the allocation that failed, so that the next one fails next.
            let numbers: Vec<u64> = error.message().split(' ').filter_map(|word| word.parse().ok()).collect();
            room = numbers[0] + numbers[1] - live;

            let stats = device.stats();
            assert!(stats.live_bytes + stats.pooled_bytes <= live + room);
            device.set_memory_limit(Some(stats.live_bytes + (64 << 10)));
            run.checkpoint().save(&file)?;
            assert_eq!(run.weights()?, before, "{text}");
            run.step(4, false)?;
            assert_eq!(run.weights()?, unbroken, "{text}");
        }
        assert!(ops.contains("from_vec") && ops.contains(if reads_loss { "item" } else { "step" }), "{ops:?}");
    }
    Ok(())
}

#[test]
fn running_statistics_forget_only_the_batch_that_does_not_fit() -> Result<()> {
    let device = device();
    let accumulate = |batches: &[usize]| -> Result<_> {
        let run = Run::new(&device)?;
        device.synchronize()?;
        device.set_memory_limit(Some(device.stats().live_bytes + (256 << 10)));
        let forward = |&batch: &usize| run.model.forward(&Tensor::ones([batch, 8], &device).cumsum(0));
        let last = Vec::from_iter(batches.iter().map(forward)).pop().unwrap();
        let error = values(&last).err().map(|error| error.to_string());
        Ok((values(&run.model.buffers()[0])?, error))
    };
    let ((wanted, none), (found, error)) = (accumulate(&[4, 8])?, accumulate(&[4, 8, 10_000])?);
    assert!(none.is_none() && error.unwrap().contains("running statistics"));
    assert!(found.iter().zip(&wanted).all(|(found, wanted)| (found - wanted).abs() < 1e-6));
    Ok(())
}

#[test]
fn a_step_on_two_devices_and_a_load_change_nothing_if_memory_runs_out() -> Result<()> {
    let (devices, file) = ([device(), device()], tempfile::NamedTempFile::new().unwrap());
    let mut weights = devices.each_ref().map(|device| Param::new(noise(&[1000], device)));
    weights.save(&file)?;
    let mut adam = Adam::new(&weights, 0.1)?;
    weights
        .iter_mut()
        .try_for_each(|weight| weight.detach().mul_(2.0).and_then(|()| weight.square().sum_all().backward()))?;
    let before = [values(&weights[0])?, values(&weights[1])?];
    devices[1].set_memory_limit(Some(devices[1].stats().live_bytes));
    for error in [adam.step().unwrap_err(), weights.load(&file).unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    }
    assert_eq!([values(&weights[0])?, values(&weights[1])?], before);
    Ok(())
}

#[test]
fn the_pool_gives_back_idle_buffers_before_it_fails() -> Result<()> {
    let device = device();
    device.set_memory_limit(Some(1 << 20));
    for kib in [600, 700, 800, 1024] {
        noise(&[kib << 8], &device).check()?;
        assert_eq!(device.stats().pooled_bytes >> 16, (kib as u64).next_multiple_of(64) >> 6);
    }
    assert_eq!(noise(&[1025 << 8], &device).check().unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert!(device.stats().peak_bytes <= 1 << 20);
    Ok(())
}

#[test]
fn a_device_that_is_lost_at_any_moment_gives_errors_and_a_new_one_resumes() -> Result<()> {
    let (file, mut rng) = (tempfile::NamedTempFile::new().unwrap(), fastrand::Rng::with_seed(0));
    let finish =
        |run: &mut Run, done: usize| (done..400).try_for_each(|_| run.step(64, false)).and_then(|()| run.numbers());
    let unbroken = finish(&mut Run::new(&device())?, 0)?;
    for round in 0..rounds(6, 200) {
        let own = device();
        // A device that the program opened has no callback of tenure's.
        let doomed =
            if round % 2 == 0 { own } else { Device::from_wgpu(own.wgpu().clone(), own.wgpu().queue().clone())? };
        let (mut run, mut done) = (Run::new(&doomed)?, 0);
        run.step(64, false)?;
        run.checkpoint().value("done", &mut 1).save(&file)?;
        let error = std::thread::scope(|scope| {
            let (delay, doomed) = (std::time::Duration::from_micros(rng.u64(..20_000)), &doomed);
            scope.spawn(move || {
                std::thread::sleep(delay);
                doomed.wgpu().destroy();
            });
            let step = |mut done: usize| {
                run.step(64, false)?;
                if done < 400 && done.is_multiple_of(3) {
                    run.checkpoint().value("done", &mut done).save(&file)
                } else {
                    Ok(())
                }
            };
            (2..).try_for_each(step).unwrap_err()
        });
        assert_eq!(error.kind(), ErrorKind::Gpu, "{error}");
        assert!(run.numbers().is_err() && run.step(64, true).is_err() && run.checkpoint().save(&file).is_err());

        let mut resumed = Run::new(&device())?;
        resumed.checkpoint().value("done", &mut done).load(&file)?;
        assert_eq!(finish(&mut resumed, done)?, unbroken);
    }
    Ok(())
}
