//! Memory over a long run, and time over a long chain. It prints figures, and fails if either grows too fast.

use std::time::Instant;

use tenure::Result;
use tenure::data::Sequence;
use tenure::prelude::*;

const STEPS: usize = 100_000;
const REPORTS: usize = 10;

#[derive(Module)]
struct Tagger {
    embed: Embedding,
    rnn: Gru,
    norm: BatchNorm,
    head: Linear,
}

/// Trains on sequences of ever new lengths, which makes far more plans than the cache keeps. It gives the MiB of the host
/// and of the device at each tenth.
fn long_run(device: &Device) -> Result<Vec<[f64; 2]>> {
    manual_seed(0);
    let (embed, rnn) = (Embedding::new(50, 8, device), Gru::new(8, 8, device));
    let model = Tagger { embed, rnn, norm: BatchNorm::new(8, device), head: Linear::new(8, 50, device) };
    let samples: Vec<_> =
        (0..1003).map(|n| Sequence((0..2 + n * 7 % 23).map(|token| (n + token) % 50).collect::<Vec<i32>>())).collect();
    let loaders = (4..=12).map(|batch| Loader::from_dataset(samples.clone(), batch, device));
    let mut loaders = loaders.collect::<Result<Vec<_>>>()?;
    let epochs = (0..loaders.len()).cycle().flat_map(|which| loaders[which].epoch());
    let (mut adam, mut readings) = (Adam::new(model.parameters(), 1e-3)?, Vec::new());
    for (step, batch) in (1..=STEPS).zip(epochs) {
        let tokens = batch?;
        let states = model.rnn.forward(&tokens.map(|tokens| model.embed.forward(tokens)), None).0;
        adam.zero_grad();
        model
            .head
            .forward(&model.norm.forward(states.values()))
            .cross_entropy(tokens.values(), Reduction::Mean)
            .backward()?;
        adam.step()?;
        if step.is_multiple_of(STEPS / REPORTS) {
            let (stats, resident) =
                (device.stats(), memory_stats::memory_stats().expect("the system tells").physical_mem);
            let [host, held] =
                [resident as u64, stats.live_bytes + stats.pooled_bytes].map(|bytes| bytes as f64 / f64::from(1 << 20));
            println!(
                "step {step:>6}: host {host:.1} MiB, device {held:.2} MiB, {} plans, {} kernels, {} bind groups",
                stats.plans_built, stats.pipelines_created, stats.bind_groups_created
            );
            readings.push([host, held]);
        }
    }
    Ok(readings)
}

/// The seconds to record, run, differentiate and drop a chain of `length` ops, at best.
fn chain(length: usize, device: &Device) -> Result<f64> {
    let once = |_| {
        let (start, leaf) = (Instant::now(), Tensor::ones([4], device).with_grad());
        let end = (0..length / 2).fold(leaf.share(), |x, _| (x + 1.0) * 0.5).sum_all();
        end.backward().and_then(|()| device.synchronize())?;
        drop((end, leaf));
        Ok(start.elapsed().as_secs_f64())
    };
    (0..3).map(once).try_fold(f64::INFINITY, |best, time: Result<f64>| Ok(best.min(time?)))
}

fn main() -> Result<()> {
    let device = Device::best()?;
    let readings = long_run(&device)?;
    let ([host, held], [last_host, last_held]) = (readings[REPORTS / 2 - 1], readings[REPORTS - 1]);
    assert!(last_host <= host * 1.05 && last_held <= held * 1.1, "memory grew over the second half");

    let time = move || Ok::<_, tenure::Error>([chain(100_000, &device)?, chain(1_000_000, &device)?]);
    let [short, long] = std::thread::Builder::new().stack_size(2 << 20).spawn(time).unwrap().join().unwrap()?;
    println!(
        "a chain of 100,000 ops takes {short:.2} s and one of a million {long:.2} s, {:.1} times as long",
        long / short
    );
    assert!(long < 13.0 * short, "time grew faster than the chain");
    Ok(())
}
