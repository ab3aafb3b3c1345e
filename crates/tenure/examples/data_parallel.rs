//! Trains one classifier on any number of ranks: `mpirun -n 4 target/release/examples/data_parallel`.

#[path = "common/digits.rs"]
mod digits;
#[path = "common/idx.rs"]
mod idx;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use tenure::distributed::{DataParallel, Metric, World};
use tenure::optim::SgdOptions;
use tenure::prelude::*;

/// Trains a classifier of 8x8 digits. Any number of ranks gives the result of one, up to rounding.
#[derive(Parser)]
struct Arguments {
    /// A folder with Fashion-MNIST's four gzipped IDX files, to train on those instead.
    #[arg(long)]
    data: Option<PathBuf>,
    /// Passes over the training set.
    #[arg(long, default_value_t = 10)]
    epochs: u64,
    /// The samples in a step, on all ranks together.
    #[arg(long, default_value_t = 100)]
    batch: usize,
    /// Sends gradients as f16.
    #[arg(long)]
    f16_wire: bool,
    /// Saves to this file after each epoch, and resumes from it if it exists.
    #[arg(long)]
    checkpoint: Option<PathBuf>,
    /// Seeds the weights and the order of the images.
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

type Batches = Loader<(Tensor, Tensor)>;

struct Run {
    model: Sequential,
    sgd: Sgd,
    loader: Batches,
}

impl Run {
    fn checkpoint(&mut self) -> Checkpoint<'_> {
        Checkpoint::new()
            .module("model", &mut self.model)
            .optimizer("sgd", &mut self.sgd)
            .loader("data", &mut self.loader)
    }
}

fn batches(set: &idx::Images, batch: usize, device: &Device) -> Result<Batches> {
    let labels = Tensor::from_vec(set.labels.iter().copied().map(i32::from).collect(), [set.labels.len()], device);
    Ok(Loader::new((set.to_tensor(device), labels), batch)?)
}

fn main() -> Result<()> {
    let Arguments { data, epochs, batch, f16_wire, checkpoint, seed } = Arguments::parse();
    let world = World::init()?;
    let (device, is_first) = (world.device()?, world.rank() == 0);
    let (train_set, test_set) = data.as_deref().map_or_else(digits::digits, idx::read_folder)?;

    manual_seed(seed);
    let pixels = train_set.size[0] * train_set.size[1];
    let model = Sequential::new().then(Linear::new(pixels, 64, &device)).then(Tanh).then(Linear::new(64, 10, &device));
    let sgd = Sgd::with_options(model.parameters(), 0.1, SgdOptions { momentum: 0.9, ..SgdOptions::default() })?;
    let mut run = Run {
        loader: batches(&train_set, batch, &device)?.sharded(&world)?,
        sgd: DataParallel::new(&world).f16_wire(f16_wire).wrap(&model, sgd)?,
        model,
    };
    checkpoint.iter().filter(|path| path.exists()).try_for_each(|path| run.checkpoint().load(path))?;

    while run.loader.epochs_done() < epochs {
        let mut train_loss = Metric::new(&world);
        for batch in run.loader.epoch() {
            let (images, labels) = batch?;
            let loss = run.model.forward(&images).cross_entropy(&labels, Reduction::Mean);
            run.sgd.zero_grad();
            loss.backward()?;
            run.sgd.step()?;
            train_loss.add(&loss, labels.size(0)?)?;
        }
        let train_loss = train_loss.mean()?;
        checkpoint.iter().try_for_each(|path| run.checkpoint().save(path))?;
        if is_first {
            println!("epoch {}: train_loss={train_loss:.4}", run.loader.epochs_done());
        }
    }

    let (_guard, mut test_loss) = (no_grad(), Metric::new(&world));
    for batch in batches(&test_set, batch, &device)?.in_order().sharded(&world)?.epoch() {
        let (images, labels) = batch?;
        test_loss.add(&run.model.forward(&images).cross_entropy(&labels, Reduction::Mean), labels.size(0)?)?;
    }
    let test_loss = test_loss.mean()?;
    if is_first {
        println!("ranks={} test_loss={test_loss:.6}", world.size());
    }
    Ok(())
}
