//! Fine-tunes a pretrained GPT-2 on a text, whole or with LoRA, lets it write, and saves it.

mod folder;
mod gpt2;
#[path = "../../crates/tenure/examples/common/precision.rs"]
mod precision;
#[path = "../../crates/tenure/examples/common/progress.rs"]
mod progress;
#[path = "../../crates/tenure/examples/common/text.rs"]
mod text;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use tenure::optim::clip_grad_norm_;
use tenure::prelude::*;
use tokenizers::{DecodeOptions, EncodeOptions, Override, Tokenizer};

use crate::gpt2::Gpt2;
use crate::precision::Precision;

/// The most windows that are kept back for testing.
const TEST_WINDOWS: usize = 8;

/// Fine-tunes GPT-2 on a text file, and tests it on the end of that text.
#[derive(Parser)]
struct Arguments {
    /// A text file.
    #[arg(long)]
    data: PathBuf,
    /// A folder with config.json, tokenizer.json and model.safetensors, or a model on the Hugging Face Hub.
    #[arg(long, default_value = "distilbert/distilgpt2")]
    model: String,
    /// The folder for the tuned model [default: gpt2-output, with a number if that is taken].
    #[arg(long)]
    out: Option<PathBuf>,
    /// Lets --out be a folder that holds a model, which is replaced.
    #[arg(long, requires = "out")]
    overwrite: bool,
    /// Trains only adapters of this rank, which are merged into the saved weights.
    #[arg(long, value_name = "RANK", num_args = 0..=1, default_missing_value = "8")]
    lora: Option<NonZeroUsize>,
    /// Training steps.
    #[arg(long, default_value_t = 30)]
    steps: u32,
    /// Windows of text in a step.
    #[arg(long, default_value = "2")]
    batch: NonZeroUsize,
    /// Tokens in a window.
    #[arg(long, default_value = "64")]
    context: NonZeroUsize,
    /// The highest learning rate [default: 0.0001, or 0.002 with --lora].
    #[arg(long)]
    lr: Option<f64>,
    /// What the model goes on from.
    #[arg(long, default_value = "It is a truth")]
    prompt: String,
    /// The most tokens to write.
    #[arg(long, default_value_t = 30)]
    sample: usize,
    /// The type in which products multiply.
    #[arg(long, value_enum, default_value_t)]
    precision: Precision,
    /// Seeds the batches, the dropout and the sample.
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn encode(tokenizer: &Tokenizer, text: &str) -> Result<Vec<i32>> {
    // A saved tokenizer may ask for either.
    let mut whole = EncodeOptions::default();
    (whole.padding, whole.truncation) = (Override::Off, Override::Off);
    let encodings = tokenizer.encode(text, &whole).wait().map_err(|error| anyhow!("cannot tokenize: {error}"))?;
    Ok(encodings.iter().flat_map(|encoding| encoding.ids()).map(|&id| id as i32).collect())
}

fn train(model: &mut Gpt2, windows: &Tensor, arguments: &Arguments) -> Result<()> {
    let (device, steps, half) = (windows.device()?, u64::from(arguments.steps), arguments.precision == Precision::F16);
    let mut parameters = model.parameters();
    parameters.retain(|parameter| parameter.requires_grad().is_ok_and(|flag| flag));
    let lr = arguments.lr.unwrap_or(if arguments.lora.is_some() { 2e-3 } else { 1e-4 });
    let mut adamw =
        AdamW::new(&parameters, lr)?.with_schedule(Schedule::cosine(steps.max(1), 0.1).with_warm_up(steps / 10))?;
    let (mut scaler, _precision, progress) =
        (GradScaler::new(half, &device), autocast(half), progress::bar(steps as usize)?);
    model.train();
    for _ in 0..steps {
        let starts = Tensor::randint(0..windows.size(0)? as i32, [arguments.batch.get()], &device);
        let loss = model.loss(&windows.index_select(0, &starts))?;
        scaler.backward(&loss)?;
        drop(clip_grad_norm_(&parameters, 1.0, 2.0)?);
        scaler.step(&mut adamw)?;
        adamw.zero_grad();
        progress.set_message(format!("loss {:.3}", loss.item::<f32>()?));
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(())
}

fn test(model: &mut Gpt2, windows: &Tensor, batch: usize) -> Result<f64> {
    let _guard = no_grad();
    model.eval();
    let total = |batch: &Tensor| Ok(f64::from(model.loss(batch)?.item::<f32>()?) * batch.size(0)? as f64);
    Ok(windows.split(batch, 0)?.iter().map(total).sum::<Result<f64>>()? / windows.size(0)? as f64)
}

/// `tokens` and then up to `count` more, each drawn from the forty likeliest.
fn generate(model: &Gpt2, mut tokens: Vec<i32>, count: usize, device: &Device) -> Result<Vec<i32>> {
    let (_guard, mut caches, mut seen) = (no_grad(), model.caches(), 0);
    for _ in 0..count.min(model.config.n_positions - tokens.len()) {
        let input = Tensor::from_slice(&tokens[seen..], [1, tokens.len() - seen], device);
        let logits = model.logits(&model.states(&input, &mut caches)?.select(1, -1));
        let (best, ids) = logits.topk(model.config.vocab_size.min(40), 1, true);
        let next: i32 = ids.gather(1, &best.softmax(1).multinomial(1, false)).item()?;
        if model.config.eos_token_id == Some(next as u32) {
            break;
        }
        seen = tokens.len();
        tokens.push(next);
    }
    Ok(tokens)
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let Arguments { data, context, batch, .. } = &arguments;
    let out = &folder::destination(arguments.out.as_deref(), arguments.overwrite)?;
    let text = text::read(data)?;
    let source = folder::find(&arguments.model)?;
    let (config, tokenizer) = (folder::config(&source)?, folder::tokenizer(&source)?);
    let (tokens, prompt) = (encode(&tokenizer, &text)?, encode(&tokenizer, &arguments.prompt)?);
    let positions = config.n_positions;
    ensure!(context.get() <= positions, "--context is {context}, and the model has {positions} positions");
    ensure!((1..=positions).contains(&prompt.len()), "--prompt must have from 1 to {positions} tokens");
    let window = context.get() + 1;
    ensure!(
        tokens.len() >= 2 * window,
        "{} has {} tokens, and needs {} with this --context",
        data.display(),
        tokens.len(),
        2 * window
    );
    std::fs::create_dir_all(out).with_context(|| format!("cannot make the folder {}", out.display()))?;

    let device = Device::best()?;
    manual_seed(arguments.seed);
    let mut model = Gpt2::new(config, &device);
    model.load_pretrained(&source)?;
    arguments.lora.map_or(Ok(()), |rank| model.add_lora(rank.get()))?;
    let summary = model.summary()?;
    println!(
        "tuning {} of {} weights on {} tokens on {}",
        summary.trainable,
        summary.trainable + summary.frozen,
        tokens.len(),
        device.info().name
    );

    let (train_text, test_text) =
        tokens.split_at(tokens.len() - window * (tokens.len() / 10 / window).clamp(1, TEST_WINDOWS));
    let windows = |text: &[i32], step: usize| Tensor::from_slice(text, [text.len()], &device).unfold(0, window, step);
    let test_windows = windows(test_text, window);
    let before = test(&mut model, &test_windows, batch.get())?;
    println!("before: test_loss={before:.4}");
    train(&mut model, &windows(train_text, 1), &arguments)?;
    model.merge_lora()?;
    let after = test(&mut model, &test_windows, batch.get())?;
    ensure!(after.is_finite(), "training diverged, so nothing was saved; try a lower --lr");
    folder::save(&model, &source, out)?;

    let ids: Vec<_> = generate(&model, prompt, arguments.sample, &device)?.into_iter().map(|id| id as u32).collect();
    let written =
        tokenizer.decode(&ids, &DecodeOptions::default()).map_err(|error| anyhow!("cannot decode: {error}"))?;
    println!("{}\nsaved to {}\ntest_loss={after:.4}", text::printable(written.chars()), out.display());
    Ok(())
}
