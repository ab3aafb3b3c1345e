//! One rank of a test job. It trains for 20 steps and leaves its weights in a folder, unless it is told to go wrong.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Parser;
use tenure::distributed::{DataParallel, Metric, World};
use tenure::optim::{SgdOptions, clip_grad_norm_};
use tenure::prelude::*;
use tenure_tests::noise;

/// What the last rank does differently.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Mishap {
    Model,
    Rate,
    Error,
    Panic,
    Kill,
    Stall,
    Index,
    Overflow,
    Weights,
    Batch,
}

#[derive(Parser)]
struct Arguments {
    folder: PathBuf,
    #[arg(long, default_value_t = 20)]
    steps: u32,
    #[arg(long)]
    f16_wire: bool,
    /// Adds dropout and batch norm, with which the ranks are no longer one process with the whole batch.
    #[arg(long)]
    noisy: bool,
    #[arg(long)]
    ahead: bool,
    #[arg(long)]
    mishap: Option<Mishap>,
}

#[derive(Module)]
struct Model {
    embed: Embedding,
    body: Sequential,
    /// Used only by a batch with token 0 in it, so often by just some of the ranks.
    rare: Param,
    unused: Param,
}

fn main() -> Result<()> {
    let Arguments { folder, steps, f16_wire, noisy, ahead, mishap } = Arguments::parse();
    let world = World::init()?;
    let (device, rank) = (world.device()?, world.rank());
    let has = |own: Mishap| mishap == Some(own) && rank + 1 == world.size();
    // Only the first rank's weights and order may count.
    manual_seed(rank as u64);
    let mut body = Sequential::new().then(Conv1d::new(4, 40, 3, &device));
    if noisy {
        body = body.then(BatchNorm::new(40, &device)).then(Dropout::new(0.2));
    }
    let mut model = Model {
        embed: Embedding::new(30, 8, &device),
        body: body.then(Tanh).then(Flatten).then(Linear::new(240, 8, &device)),
        rare: Param::new(Tensor::randn([8], &device)),
        unused: Param::new(Tensor::randn([if has(Mishap::Model) { 6 } else { 5 }], &device)),
    };
    // Batches of 10, 10 and 3, none of which four ranks share evenly.
    let tokens = (Tensor::arange(23 * 4, &device) * 7).remainder(30).view((23, 4));
    let mut loader = Loader::new((tokens, noise(&[23, 8], &device)), 10)?.sharded(&world)?;
    let options = SgdOptions { momentum: 0.5, weight_decay: 0.01, ..SgdOptions::default() };
    let sgd = Sgd::with_options(model.parameters(), 0.05, options)?.allow_unused();
    let mut sgd = DataParallel::new(&world).f16_wire(f16_wire).bucket_bytes(4096).wrap(&model, sgd)?;
    let (mut scaler, mut done, mut metric) =
        (GradScaler::new(mishap == Some(Mishap::Overflow), &device), 0, Metric::new(&world));
    let path = folder.join("checkpoint");
    macro_rules! checkpoint {
        () => {
            Checkpoint::new()
                .module("model", &mut model)
                .optimizer("sgd", &mut sgd)
                .loader("data", &mut loader)
                .value("done", &mut done)
        };
    }
    if path.exists() {
        checkpoint!().load(&path)?;
    }
    world.barrier()?;

    let (first, mut batches, mut has_skipped) = (done, 0, false);
    while done < steps {
        // Batches keep their weights when they are taken ahead. But a checkpoint then counts them as done.
        let epoch: Box<dyn Iterator<Item = _>> =
            if ahead { Box::new(Vec::from_iter(loader.epoch()).into_iter()) } else { Box::new(loader.epoch()) };
        for batch in epoch {
            let (mut tokens, targets) = batch?;
            let now = |own: Mishap| has(own) && done == 5;
            if now(Mishap::Error) {
                bail!("the cause of the failure");
            } else if now(Mishap::Panic) {
                panic!("the cause of the failure");
            } else if now(Mishap::Kill) {
                std::process::Command::new("kill").args(["-KILL", &std::process::id().to_string()]).status()?;
            } else if now(Mishap::Stall) {
                std::thread::park();
            } else if now(Mishap::Rate) {
                sgd.set_lr(0.06)?;
            } else if now(Mishap::Weights) {
                model.rare.detach().add_(1.0)?;
            } else if now(Mishap::Batch) && !std::mem::replace(&mut has_skipped, true) {
                continue;
            } else if now(Mishap::Index) {
                tokens.add_(30)?;
            }
            let (mut output, is_rare) = (model.body.forward(&model.embed.forward(&tokens)), tokens.eq(0).any(1, true));
            if is_rare.any((), false).item::<bool>()? {
                output = output + is_rare.choose(&model.rare, 0.0);
            }
            let loss = output.mse_loss(&targets, Reduction::Mean);
            metric.add(&loss, targets.size(0)?)?;
            scaler.backward(&(loss * if now(Mishap::Overflow) { f64::INFINITY } else { 1.0 }))?;
            // Two batches make a step, and every other step is clipped.
            batches += 1;
            if batches % 2 == 0 {
                if done % 2 == 0 {
                    drop(clip_grad_norm_(model.parameters(), 0.5, 2.0)?);
                }
                scaler.step(&mut sgd)?;
                sgd.zero_grad();
                done += 1;
                checkpoint!().save(&path)?;
                if mishap == Some(Mishap::Stall) && done == 5 {
                    world.set_timeout(std::time::Duration::from_secs(1));
                }
                if done == steps {
                    break;
                }
            }
        }
    }
    assert_eq!(world.stats().exchanges, if world.size() > 1 { u64::from(done - first) } else { 0 });
    let mut numbers = vec![metric.mean()?, scaler.scale()?.into()];
    for named in model.state_dict() {
        numbers.extend(tenure_tests::values(&named)?);
    }
    let draw = Tensor::rand([], &device).item::<f32>()?;
    Ok(std::fs::write(folder.join(format!("rank-{rank}")), serde_json::to_string(&(numbers, draw))?)?)
}
