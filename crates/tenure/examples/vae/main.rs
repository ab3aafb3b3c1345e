//! Trains a variational autoencoder, and draws what it learned.

#[path = "../common/digits.rs"]
mod digits;
#[path = "../common/idx.rs"]
mod idx;
mod pictures;
#[path = "../common/precision.rs"]
mod precision;
#[path = "../common/progress.rs"]
mod progress;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use tenure::prelude::*;

use crate::precision::Precision;

const HIDDEN: usize = 400;
const LATENT: usize = 20;
const BATCH: usize = 128;

/// Trains a variational autoencoder on 8x8 digits, or on Fashion-MNIST.
#[derive(Parser)]
struct Arguments {
    /// A folder with Fashion-MNIST's four gzipped IDX files, such as /usr/share/datasets/fashion-mnist.
    #[arg(long)]
    data: Option<PathBuf>,
    /// Passes over the training set [default: 3 with --data, else 60].
    #[arg(long)]
    epochs: Option<u32>,
    /// The folder for the pictures.
    #[arg(long, default_value = "vae-output")]
    out: PathBuf,
    /// The type in which products multiply.
    #[arg(long, value_enum, default_value_t)]
    precision: Precision,
    /// Seeds the weights, the order of the images and the noise.
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Module)]
struct Vae {
    encoder: Linear,
    mean: Linear,
    log_var: Linear,
    decoder: Sequential,
}

impl Vae {
    fn new(pixels: usize, device: &Device) -> Self {
        Self {
            encoder: Linear::new(pixels, HIDDEN, device),
            mean: Linear::new(HIDDEN, LATENT, device),
            log_var: Linear::new(HIDDEN, LATENT, device),
            decoder: Sequential::new()
                .then(Linear::new(LATENT, HIDDEN, device))
                .then(Relu)
                .then(Linear::new(HIDDEN, pixels, device)),
        }
    }

    /// The mean and log-variance of each image's latent.
    fn encode(&self, images: &Tensor) -> (Tensor, Tensor) {
        let hidden = self.encoder.forward(images).relu();
        (self.mean.forward(&hidden), self.log_var.forward(&hidden))
    }

    /// The negative evidence lower bound, summed over the images.
    fn loss(&self, images: &Tensor) -> Tensor {
        let (mean, log_var) = self.encode(images);
        let logits = self.decoder.forward(&(&mean + mean.randn_like() * (0.5 * &log_var).exp()));
        let divergence = -0.5 * (1.0 + &log_var - mean.square() - log_var.exp()).sum_all();
        logits.binary_cross_entropy_with_logits(images, Reduction::Sum) + divergence
    }
}

fn train(model: &Vae, images: Tensor, epochs: u32, half: bool) -> Result<()> {
    let (count, device) = (images.size(0)?, images.device()?);
    let mut adam = Adam::new(model.parameters(), 1e-3)?;
    let mut scaler = GradScaler::new(half, &device);
    let mut loader = Loader::new(images, BATCH)?;
    let progress = progress::bar(epochs as usize * loader.batches())?;
    for epoch in 1..=epochs {
        let mut total = Tensor::scalar(0.0, &device);
        for images in loader.epoch() {
            let loss = model.loss(&images?);
            adam.zero_grad();
            scaler.backward(&loss)?;
            total = total + loss.detach();
            scaler.step(&mut adam)?;
            progress.inc(1);
        }
        let loss = total.item::<f32>()? / count as f32;
        if epoch.is_multiple_of(epochs.div_ceil(10)) {
            progress.suspend(|| println!("epoch {epoch}: train_loss={loss:.2}"));
        }
    }
    progress.finish_and_clear();
    Ok(())
}

fn main() -> Result<()> {
    let Arguments { data, epochs, out, precision, seed } = Arguments::parse();
    let (train_set, test_set) = data.as_deref().map_or_else(digits::digits, idx::read_folder)?;
    std::fs::create_dir_all(&out).with_context(|| format!("cannot make the folder {}", out.display()))?;
    let device = Device::best()?;
    println!("training on {} images on {}", train_set.labels.len(), device.info().name);

    manual_seed(seed);
    let half = precision == Precision::F16;
    let _precision = autocast(half);
    let size = train_set.size;
    let model = Vae::new(size[0] * size[1], &device);
    train(&model, train_set.to_tensor(&device), epochs.unwrap_or(if data.is_some() { 3 } else { 60 }), half)?;

    let _guard = no_grad();
    let images = test_set.to_tensor(&device);
    let (means, _) = model.encode(&images);
    let decode = |latents: &Tensor| model.decoder.forward(latents).sigmoid();
    let (originals, copies) = (images.slice(0, ..48, 1), decode(&means.slice(0, ..48, 1)));
    pictures::save(pictures::grid(&Tensor::stack(&[originals, copies], 1), size)?, &out.join("reconstructions.png"))?;
    pictures::save(pictures::grid(&decode(&Tensor::randn([96, LATENT], &device)), size)?, &out.join("samples.png"))?;
    pictures::save(pictures::plane(&means, &images, &test_set)?, &out.join("latent.png"))?;
    println!("wrote reconstructions.png, samples.png and latent.png to {}", out.display());
    println!("test_loss={:.2}", model.loss(&images).item::<f32>()? / test_set.labels.len() as f32);
    Ok(())
}
