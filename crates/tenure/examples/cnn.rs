//! Trains a small convolutional network to classify Fashion-MNIST.

#[path = "common/idx.rs"]
mod idx;
#[path = "common/precision.rs"]
mod precision;
#[path = "common/progress.rs"]
mod progress;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use tenure::prelude::*;

use crate::precision::Precision;

const BATCH: usize = 128;

/// Trains a convolutional network on Fashion-MNIST.
#[derive(Parser)]
struct Arguments {
    /// A folder with Fashion-MNIST's four gzipped IDX files, such as /usr/share/datasets/fashion-mnist.
    #[arg(long)]
    data: PathBuf,
    /// Passes over the training set.
    #[arg(long, default_value_t = 2)]
    epochs: u16,
    /// Writes the trained weights to this safetensors file.
    #[arg(long)]
    save: Option<PathBuf>,
    /// The type in which products multiply.
    #[arg(long, value_enum, default_value_t)]
    precision: Precision,
    /// Seeds the weights and the order of the images.
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn network([rows, columns]: [usize; 2], classes: usize, device: &Device) -> Sequential {
    let stage = |network: Sequential, (inputs, outputs)| {
        let conv = Conv2d::with_options(inputs, outputs, 3, ConvOptions::default().padding(1), device);
        network.then(conv).then(BatchNorm::new(outputs, device)).then(Relu).then(MaxPool2d::new(2))
    };
    let stages = [(1, 16), (16, 32)].into_iter().fold(Sequential::new(), stage);
    stages.then(Flatten).then(Linear::new(32 * (rows / 4) * (columns / 4), classes, device))
}

fn loader(set: &idx::Images, device: &Device) -> Result<Loader<(Tensor, Tensor)>> {
    let images = set.to_tensor(device).unflatten(1, [1, set.size[0], set.size[1]]);
    let labels =
        Tensor::from_vec(set.labels.iter().map(|&label| i32::from(label)).collect(), [set.labels.len()], device);
    Ok(Loader::new((images, labels), BATCH)?)
}

fn main() -> Result<()> {
    let Arguments { data, epochs, save, precision, seed } = Arguments::parse();
    let (train_set, test_set) = idx::read_folder(&data)?;
    ensure!(train_set.size.iter().all(|&size| size >= 4), "the images must be at least 4x4, not {:?}", train_set.size);
    let device = Device::best()?;
    println!("training on {} images on {}", train_set.labels.len(), device.info().name);

    manual_seed(seed);
    let half = precision == Precision::F16;
    let _precision = autocast(half);
    let classes = train_set.labels.iter().max().map_or(0, |&last| usize::from(last) + 1);
    let (mut model, mut batches) = (network(train_set.size, classes, &device), loader(&train_set, &device)?);
    let steps = usize::from(epochs) * batches.batches();
    let mut adam = Adam::new(model.parameters(), 2e-3)?.with_schedule(Schedule::cosine(steps as u64, 0.0))?;
    let mut scaler = GradScaler::new(half, &device);
    let progress = progress::bar(steps)?;
    for epoch in 1..=epochs {
        let mut total = Tensor::scalar(0.0, &device);
        for batch in batches.epoch() {
            let (images, labels) = batch?;
            let loss = model.forward(&images).cross_entropy(&labels, Reduction::Mean);
            adam.zero_grad();
            scaler.backward(&loss)?;
            total = total + loss.detach();
            scaler.step(&mut adam)?;
            progress.inc(1);
        }
        let loss = total.item::<f32>()? / batches.batches() as f32;
        progress.suspend(|| println!("epoch {epoch}: train_loss={loss:.3}"));
    }
    progress.finish_and_clear();
    save.map(|path| model.save(path)).transpose()?;

    model.eval();
    let (_guard, mut right) = (no_grad(), 0);
    for batch in loader(&test_set, &device)?.in_order().epoch() {
        let (images, labels) = batch?;
        right += model.forward(&images).argmax(1, false).eq(labels).sum_all().item::<i32>()?;
    }
    println!("test_accuracy={:.4}", f64::from(right) / test_set.labels.len() as f64);
    Ok(())
}
