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
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let x = Tensor::randn([64, 64], &device);
/// let step: tenure_bench::Step = Box::new(move || {
///     let _product = x.matmul(&x);
///     device.flush().map(|()| None)
/// });
/// # Ok::<(), tenure::Error>(())
/// ```
pub type Step = Box<dyn FnMut() -> Result<Option<Tensor>>>;

/// The type in which products multiply.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let settings = tenure_bench::Settings { precision: tenure_bench::Precision::F16, ..Default::default() };
/// assert_eq!(settings.is_half(&device), device.has_f16());
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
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
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let settings = tenure_bench::Settings { batch: 16, tiny: true, ..Default::default() };
/// let step = (tenure_bench::WORKLOADS[0].build)(&device, settings)?;
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Settings {
    /// Uses the size for software adapters.
    #[arg(long)]
    pub tiny: bool,
    /// The type in which products multiply.
    #[arg(long, value_enum, default_value_t)]
    pub precision: Precision,
    /// The type in which gradients travel between ranks.
    #[arg(long, value_enum, default_value_t, hide = !cfg!(feature = "mpi"))]
    pub wire: Precision,
    /// The samples in a step, on each rank.
    #[arg(skip)]
    pub batch: usize,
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
///
/// ```
/// let small = tenure_bench::Workload { name: "small vae", batch: 8, ..tenure_bench::WORKLOADS[0] };
/// ```
#[derive(Clone, Copy)]
pub struct Workload {
    /// What the command line calls it.
    pub name: &'static str,
    /// What it does.
    pub summary: &'static str,
    /// Its batch size, unless another is asked for.
    pub batch: usize,
    /// That with `--tiny`.
    pub tiny_batch: usize,
    /// Sets it up on a device.
    pub build: fn(&Device, Settings) -> Result<Step>,
}

/// tenure's own workloads.
pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "vae",
        summary: "a 784-400-20 variational autoencoder, batch 128, Adam",
        batch: 128,
        tiny_batch: 128,
        build: vae,
    },
    Workload {
        name: "tagger",
        summary: "a window tagger, batch 1, margin loss, SGD, its prediction read at every step",
        batch: 1,
        tiny_batch: 1,
        build: tagger,
    },
    Workload {
        name: "lstm",
        summary: "an LSTM of 256 on 64 packed sequences (tiny: 8) with new lengths at every step, Adam",
        batch: 64,
        tiny_batch: 8,
        build: lstm::lstm,
    },
    Workload {
        name: "resnet18",
        summary: "ResNet-18 on 3x32x32 images, batch 128 (tiny: 4), SGD with momentum",
        batch: 128,
        tiny_batch: 4,
        build: resnet::resnet18,
    },
    Workload {
        name: "gpt-mini",
        summary: "6 layers of width 384, context 256, batch 64 (tiny: 2 layers, batch 2), AdamW",
        batch: 64,
        tiny_batch: 2,
        build: gpt::gpt_mini,
    },
    Workload {
        name: "gpt2",
        summary: "12 layers of width 768, context 1024, batch 8 (tiny: 1 layer, context 128, batch 1), AdamW",
        batch: 8,
        tiny_batch: 1,
        build: gpt::gpt2,
    },
    Workload {
        name: "matmul",
        summary: "one 4096x4096x4096 product (tiny: 512), no gradient",
        batch: 4096,
        tiny_batch: 512,
        build: matmul,
    },
];

/// The step that descends the `loss` of `model`, in the precision of `settings` and on all ranks.
pub fn training<M: Module + 'static, A: Algorithm + 'static>(
    device: &Device,
    settings: Settings,
    model: M,
    optimizer: Optimizer<A>,
    mut loss: impl FnMut(&M) -> Result<Tensor> + 'static,
) -> Result<Step> {
    let mut optimizer = crate::ranks::data_parallel(&model, optimizer, settings)?;
    let half = settings.is_half(device);
    let mut scaler = GradScaler::new(half, device);
    Ok(Box::new(move || {
        let _precision = autocast(half);
        let loss = loss(&model)?;
        optimizer.zero_grad();
        scaler.backward(&loss)?;
        scaler.step(&mut optimizer)?;
        Ok(Some(loss))
    }))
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
    let images = Tensor::rand([settings.batch, 784], device);
    let adam = Adam::new(model.parameters(), 1e-3)?;
    training(device, settings, model, adam, move |model| {
        let hidden = model.encoder.forward(&images).relu();
        let (mean, log_var) = (model.mean.forward(&hidden), model.log_var.forward(&hidden));
        let latent = &mean + mean.randn_like() * (0.5 * &log_var).exp();
        let divergence = -0.5 * (1.0 + &log_var - &mean * &mean - log_var.exp()).sum_all();
        Ok(model.decoder.forward(&latent).binary_cross_entropy_with_logits(&images, Reduction::Sum) + divergence)
    })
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
    let window = Tensor::randint(0..10_000, [settings.batch, 5], device);
    let [previous, target] = [(); 2].map(|()| Tensor::randint(0..17, [settings.batch], device));
    let sgd = Sgd::new(model.parameters(), 0.01)?;
    let tag = Rc::new(Cell::new(None));
    let prediction = Rc::clone(&tag);
    let mut train = training(device, settings, model, sgd, move |model| {
        let features = Tensor::cat(&[model.words.forward(&window).flatten(1, -1), model.tags.forward(&previous)], 1);
        let scores = model.head.forward(&features);
        prediction.set(Some(scores.argmax(1, false)));
        Ok(scores.multi_margin_loss(&target, Reduction::Mean))
    })?;
    Ok(Box::new(move || {
        let loss = train()?;
        tag.take().map(|tag| tag.to_vec::<i32>()).transpose().map(|_| loss)
    }))
}

fn matmul(device: &Device, settings: Settings) -> Result<Step> {
    let size = if settings.tiny { 512 } else { 4096 };
    let (a, b, device) =
        (settings.noise(&[settings.batch, size], device), settings.noise(&[size, size], device), device.clone());
    Ok(Box::new(move || {
        let product = a.matmul(&b);
        // The product is alive at the flush, so it is really computed.
        product.check().and_then(|()| device.flush()).map(|()| None)
    }))
}
