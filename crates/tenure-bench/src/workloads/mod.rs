//! The workloads, written as a user would write them. Their inputs are random and already on the device.

mod gpt;
mod lstm;
mod resnet;

use std::cell::Cell;
use std::rc::Rc;

pub use gpt::GptBlock;
pub use resnet::ResNet18;
use tenure::Result;
use tenure::optim::{Algorithm, Optimizer};
use tenure::prelude::*;

/// One step of a workload, which submits its work and gives its loss, if it has one.
pub type Step = Box<dyn FnMut() -> Result<Option<Tensor>>>;

/// The type in which products multiply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// Single precision throughout.
    #[default]
    F32,
    /// Mixed precision with loss scaling, if the adapter has f16.
    F16,
}

impl std::fmt::Display for Precision {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::F16 { "f16" } else { "f32" })
    }
}

/// How to run a workload.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Settings {
    /// Uses the size for software adapters.
    #[arg(long)]
    pub tiny: bool,
    /// The type in which products multiply.
    #[arg(long, value_enum, default_value_t)]
    pub precision: Precision,
}

impl Settings {
    /// Whether products on `device` multiply in f16.
    pub fn is_half(&self, device: &Device) -> bool {
        self.precision == Precision::F16 && device.has_f16()
    }

    /// Normal numbers in the type of the products.
    pub(crate) fn noise(&self, shape: &[usize], device: &Device) -> Tensor {
        Tensor::randn(shape, device).to_dtype(if self.is_half(device) { DType::F16 } else { DType::F32 })
    }
}

/// A program to time.
pub struct Workload {
    /// What the command line calls it.
    pub name: &'static str,
    /// What it does.
    pub summary: &'static str,
    /// Sets it up on a device.
    pub build: fn(&Device, Settings) -> Result<Step>,
}

/// Every workload.
pub const WORKLOADS: &[Workload] = &[
    Workload { name: "vae", summary: "a 784-400-20 variational autoencoder, batch 128, Adam", build: vae },
    Workload {
        name: "tagger",
        summary: "a window tagger, batch 1, margin loss, SGD, its prediction read at every step",
        build: tagger,
    },
    Workload {
        name: "lstm",
        summary: "an LSTM of 256 on 64 packed sequences (tiny: 8) with new lengths at every step, Adam",
        build: lstm::lstm,
    },
    Workload {
        name: "resnet18",
        summary: "ResNet-18 on 3x32x32 images, batch 128 (tiny: 4), SGD with momentum",
        build: resnet::resnet18,
    },
    Workload {
        name: "gpt-mini",
        summary: "6 layers of width 384, context 256, batch 64 (tiny: 2 layers, batch 2), AdamW",
        build: gpt::gpt_mini,
    },
    Workload {
        name: "gpt2",
        summary: "12 layers of width 768, context 1024, batch 8 (tiny: 1 layer, context 128, batch 1), AdamW",
        build: gpt::gpt2,
    },
    Workload { name: "matmul", summary: "one 4096x4096x4096 product (tiny: 512), no gradient", build: matmul },
];

/// The step that descends `loss`.
fn training<A: Algorithm + 'static>(
    device: &Device,
    settings: Settings,
    mut optimizer: Optimizer<A>,
    mut loss: impl FnMut() -> Result<Tensor> + 'static,
) -> Step {
    let half = settings.is_half(device);
    let mut scaler = GradScaler::new(half, device);
    Box::new(move || {
        let _precision = autocast(half);
        let loss = loss()?;
        optimizer.zero_grad();
        scaler.backward(&loss)?;
        scaler.step(&mut optimizer)?;
        Ok(Some(loss))
    })
}

#[derive(Module)]
struct Vae {
    encoder: Linear,
    mean: Linear,
    log_var: Linear,
    decoder: Sequential,
}

fn vae(device: &Device, settings: Settings) -> Result<Step> {
    let model = Vae {
        encoder: Linear::new(784, 400, device),
        mean: Linear::new(400, 20, device),
        log_var: Linear::new(400, 20, device),
        decoder: Sequential::new().then(Linear::new(20, 400, device)).then(Relu).then(Linear::new(400, 784, device)),
    };
    let images = Tensor::rand([128, 784], device);
    Ok(training(device, settings, Adam::new(model.parameters(), 1e-3)?, move || {
        let hidden = model.encoder.forward(&images).relu();
        let (mean, log_var) = (model.mean.forward(&hidden), model.log_var.forward(&hidden));
        let latent = &mean + mean.randn_like() * (0.5 * &log_var).exp();
        let divergence = -0.5 * (1.0 + &log_var - &mean * &mean - log_var.exp()).sum_all();
        Ok(model.decoder.forward(&latent).binary_cross_entropy_with_logits(&images, Reduction::Sum) + divergence)
    }))
}

#[derive(Module)]
struct Tagger {
    words: Embedding,
    tags: Embedding,
    head: Sequential,
}

fn tagger(device: &Device, settings: Settings) -> Result<Step> {
    let model = Tagger {
        words: Embedding::new(10_000, 64, device),
        tags: Embedding::new(17, 16, device),
        head: Sequential::new()
            .then(Linear::new(5 * 64 + 16, 128, device))
            .then(Tanh)
            .then(Linear::new(128, 17, device)),
    };
    let window = Tensor::randint(0..10_000, [1, 5], device);
    let (previous, target) = (Tensor::randint(0..17, [1], device), Tensor::randint(0..17, [1], device));
    let sgd = Sgd::new(model.parameters(), 0.01)?;
    let tag = Rc::new(Cell::new(None));
    let prediction = Rc::clone(&tag);
    let mut train = training(device, settings, sgd, move || {
        let features = Tensor::cat(&[model.words.forward(&window).flatten(1, -1), model.tags.forward(&previous)], 1);
        let scores = model.head.forward(&features);
        prediction.set(Some(scores.argmax(None, false)));
        Ok(scores.multi_margin_loss(&target, Reduction::Mean))
    });
    Ok(Box::new(move || {
        let loss = train()?;
        tag.take().map(|tag| tag.item::<i32>()).transpose().map(|_| loss)
    }))
}

fn matmul(device: &Device, settings: Settings) -> Result<Step> {
    let size = if settings.tiny { 512 } else { 4096 };
    let (a, b, device) = (settings.noise(&[size, size], device), settings.noise(&[size, size], device), device.clone());
    Ok(Box::new(move || {
        let product = a.matmul(&b);
        // The product is alive at the flush, so it is really computed.
        product.check().and_then(|()| device.flush()).map(|()| None)
    }))
}
