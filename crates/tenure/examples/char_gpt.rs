//! Trains a small transformer to predict the next character of a text, and prints what it then writes.

#[path = "common/precision.rs"]
mod precision;
#[path = "common/progress.rs"]
mod progress;
#[path = "common/text.rs"]
mod text;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use tenure::nn::{KvCache, TransformerEncoderLayer, TransformerOptions};
use tenure::optim::clip_grad_norm_;
use tenure::prelude::*;

use crate::precision::Precision;

const LAYERS: usize = 2;
const HEADS: usize = 4;
const WIDTH: usize = 128;
const CONTEXT: usize = 64;
const BATCH: usize = 16;

/// Trains a character-level GPT on the first nine tenths of a text, and tests it on the rest.
#[derive(Parser)]
struct Arguments {
    /// A text file.
    #[arg(long)]
    data: PathBuf,
    /// Training steps.
    #[arg(long, default_value_t = 800)]
    steps: u32,
    /// The characters to write.
    #[arg(long, default_value_t = 300)]
    sample: usize,
    /// The type in which products multiply.
    #[arg(long, value_enum, default_value_t)]
    precision: Precision,
    /// Seeds the weights, the batches and the sample.
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Module)]
struct Gpt {
    embed: Embedding,
    position: Embedding,
    blocks: [TransformerEncoderLayer; LAYERS],
    norm: LayerNorm,
    head: Linear,
}

impl Gpt {
    fn new(characters: usize, device: &Device) -> Self {
        let options =
            TransformerOptions { feedforward: 4 * WIDTH, dropout: 0.0, activation: Tensor::gelu, norm_first: true };
        Self {
            embed: Embedding::new(characters, WIDTH, device),
            position: Embedding::new(CONTEXT, WIDTH, device),
            blocks: std::array::from_fn(|_| TransformerEncoderLayer::new(WIDTH, HEADS, options, device)),
            norm: LayerNorm::new([WIDTH], device),
            head: Linear::new(WIDTH, characters, device),
        }
    }

    /// The scores of the character after each of `[batch, tokens]`, which follow those in any caches.
    fn forward(&self, tokens: &Tensor, mut caches: Option<&mut [KvCache; LAYERS]>) -> Result<Tensor> {
        let past = caches.as_ref().map_or(0, |caches| caches[0].len());
        let mut hidden = self.embed.forward(tokens) + self.position.weight.narrow(0, past as isize, tokens.size(1)?);
        let causal = AttentionOptions { is_causal: true, ..Default::default() };
        for (layer, block) in self.blocks.iter().enumerate() {
            hidden = match &mut caches {
                Some(caches) => block.forward_cached(&hidden, causal, &mut caches[layer]),
                None => block.forward(&hidden, causal),
            };
        }
        Ok(self.head.forward(&self.norm.forward(&hidden)))
    }

    /// The loss summed over `[batch, tokens + 1]`, in which each character but the first is predicted.
    fn loss(&self, windows: &Tensor) -> Result<Tensor> {
        let scores = self.forward(&windows.slice(1, ..-1, 1), None)?;
        Ok(scores.flatten(0, 1).cross_entropy(&windows.slice(1, 1.., 1).flatten(0, 1), Reduction::Sum))
    }

    /// `tokens` and then `count` more, each drawn from the ten likeliest.
    fn generate(&self, mut tokens: Vec<i32>, count: usize, device: &Device) -> Result<Vec<i32>> {
        let (mut caches, mut unseen) = (<[KvCache; LAYERS]>::default(), tokens.len());
        for _ in 0..count {
            // There are no more positions, so it reads the last half of the context again from position 0.
            if caches[0].len() + unseen > CONTEXT {
                (caches, unseen) = (Default::default(), CONTEXT / 2);
            }
            let input = Tensor::from_slice(&tokens[tokens.len() - unseen..], [1, unseen], device);
            let scores = self.forward(&input, Some(&mut caches))?.select(1, -1);
            let (best, characters) = scores.topk(scores.size(1)?.min(10), 1, true);
            tokens.push(characters.gather(1, &best.softmax(1).multinomial(1, false)).item()?);
            unseen = 1;
        }
        Ok(tokens)
    }
}

fn train(model: &Gpt, text: &Tensor, steps: u32, half: bool) -> Result<()> {
    let (windows, device) = (text.unfold(0, CONTEXT + 1, 1), text.device()?);
    let schedule = Schedule::cosine(steps.into(), 0.05).with_warm_up(u64::from(steps) / 20);
    let mut adamw = AdamW::new(model.parameters(), 5e-3)?.with_schedule(schedule)?;
    let mut scaler = GradScaler::new(half, &device);
    let progress = progress::bar(steps as usize)?;
    for _ in 0..steps {
        let starts = Tensor::randint(0..windows.size(0)? as i32, [BATCH], &device);
        let loss = model.loss(&windows.index_select(0, &starts))? / (BATCH * CONTEXT);
        adamw.zero_grad();
        scaler.backward(&loss)?;
        let norm = clip_grad_norm_(model.parameters(), 1.0, 2.0)?;
        scaler.step(&mut adamw)?;
        progress.set_message(format!("loss {:.3}, gradient norm {:.2}", loss.item::<f32>()?, norm.item::<f32>()?));
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(())
}

/// The mean loss of every character of `text` but the first.
fn test(model: &Gpt, text: &Tensor) -> Result<f64> {
    let predicted = text.size(0)? - 1;
    let mut batches = text.unfold(0, CONTEXT + 1, CONTEXT).split(BATCH, 0)?;
    let rest = predicted % CONTEXT;
    batches.extend((rest > 0).then(|| text.slice(0, -(rest as isize) - 1.., 1).unsqueeze(0)));
    let losses = batches.iter().map(|batch| Ok(f64::from(model.loss(batch)?.item::<f32>()?)));
    Ok(losses.sum::<Result<f64>>()? / predicted as f64)
}

fn main() -> Result<()> {
    let Arguments { data, steps, sample, precision, seed } = Arguments::parse();
    let text = text::read(&data)?;
    let characters = Vec::from_iter(text.chars().collect::<BTreeSet<_>>());
    let tokens: Vec<_> = text.chars().map(|found| characters.partition_point(|&known| known < found) as i32).collect();
    let least = 10 * (CONTEXT + 1);
    ensure!(tokens.len() >= least, "{} has {} characters, and needs {least}", data.display(), tokens.len());
    let (train_text, test_text) = tokens.split_at(tokens.len() - tokens.len() / 10);
    let device = Device::best()?;
    println!("training on {} characters on {}", train_text.len(), device.info().name);

    manual_seed(seed);
    let half = precision == Precision::F16;
    let _precision = autocast(half);
    let mut model = Gpt::new(characters.len(), &device);
    train(&model, &Tensor::from_slice(train_text, [train_text.len()], &device), steps, half)?;

    model.eval();
    let _guard = no_grad();
    let written = model.generate(test_text[..1].to_vec(), sample, &device)?;
    println!("{}", text::printable(written.into_iter().map(|token| characters[token as usize])));
    println!("test_loss={:.4}", test(&model, &Tensor::from_slice(test_text, [test_text.len()], &device))?);
    Ok(())
}
