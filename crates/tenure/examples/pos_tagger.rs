//! Trains an LSTM on packed sentences to tag each word with its part of speech.

#[path = "common/precision.rs"]
mod precision;
#[path = "common/progress.rs"]
mod progress;
#[path = "common/text.rs"]
mod text;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use tenure::prelude::*;

use crate::precision::Precision;

const BATCH: usize = 64;
/// The commonest words get a row each, after row 0, which stands for all others.
const WORDS: usize = 10_000;

/// Trains a part-of-speech tagger.
#[derive(Parser)]
struct Arguments {
    /// A folder with masc-train.txt and masc-test.txt, which have a sentence of `word_TAG` tokens on each line.
    #[arg(long)]
    data: PathBuf,
    /// Passes over the training set.
    #[arg(long, default_value_t = 1)]
    epochs: u16,
    /// The type in which products multiply.
    #[arg(long, value_enum, default_value_t)]
    precision: Precision,
    /// Seeds the weights and the order of the sentences.
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// Words with their tags.
type Sentence = Vec<[String; 2]>;

fn read_sentences(path: &Path) -> Result<Vec<Sentence>> {
    let mut sentences = Vec::new();
    for (number, line) in (1..).zip(text::read(path)?.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let split = |token: &str| {
            let parts = token.rsplit_once('_').filter(|(_, tag)| !tag.is_empty());
            let parts =
                parts.with_context(|| format!("{}, line {number}: {token:?} is not `word_TAG`", path.display()))?;
            Ok([parts.0.to_owned(), parts.1.to_owned()])
        };
        sentences.push(line.split_whitespace().map(split).collect::<Result<_>>()?);
    }
    ensure!(!sentences.is_empty(), "{} has no sentences", path.display());
    Ok(sentences)
}

/// Numbers from 1 for the commonest words, or tags. Any other is 0.
struct Vocabulary(HashMap<String, i32>);

impl Vocabulary {
    fn new(sentences: &[Sentence], field: usize) -> Self {
        let mut counts = BTreeMap::<_, usize>::new();
        sentences.iter().flatten().for_each(|token| *counts.entry(&token[field]).or_default() += 1);
        let mut ranked: Vec<_> = counts.into_iter().collect();
        ranked.sort_by_key(|&(_, count)| Reverse(count));
        Self(ranked.into_iter().map(|(text, _)| text.clone()).zip(1..WORDS as i32).collect())
    }

    fn pack(&self, sentences: &[Sentence], field: usize, device: &Device) -> tenure::Result<PackedSequence> {
        let number = |token: &[String; 2]| self.0.get(&token[field]).copied().unwrap_or(0);
        let numbers: Vec<Vec<_>> = sentences.iter().map(|sentence| sentence.iter().map(number).collect()).collect();
        PackedSequence::from_slices(&numbers, device)
    }
}

#[derive(Module)]
struct Tagger {
    embed: Embedding,
    lstm: Lstm,
    head: Linear,
}

impl Tagger {
    /// The scores of each word's tags.
    fn forward(&self, words: &PackedSequence) -> PackedSequence {
        let (states, _) = self.lstm.forward(&words.map(|words| self.embed.forward(words)), None);
        states.map(|states| self.head.forward(states))
    }
}

fn main() -> Result<()> {
    let Arguments { data, epochs, precision, seed } = Arguments::parse();
    let (mut train, test) =
        (read_sentences(&data.join("masc-train.txt"))?, read_sentences(&data.join("masc-test.txt"))?);
    let (words, tags) = (Vocabulary::new(&train, 0), Vocabulary::new(&train, 1));
    let device = Device::best()?;
    println!("training on {} sentences with {} tags on {}", train.len(), tags.0.len(), device.info().name);

    manual_seed(seed);
    let half = precision == Precision::F16;
    let _precision = autocast(half);
    let model = Tagger {
        embed: Embedding::new(WORDS, 128, &device),
        lstm: Lstm::new(128, 256, &device),
        head: Linear::new(256, tags.0.len() + 1, &device),
    };
    // Words and tags have the same lengths, so they are packed alike and their values line up.
    let predict = |batch: &[Sentence]| -> Result<_> {
        Ok((model.forward(&words.pack(batch, 0, &device)?), tags.pack(batch, 1, &device)?))
    };
    let steps = usize::from(epochs) * train.len().div_ceil(BATCH);
    let mut adam = Adam::new(model.parameters(), 1e-2)?.with_schedule(Schedule::linear(steps as u64, 0.0))?;
    let mut scaler = GradScaler::new(half, &device);
    let (progress, mut rng) = (progress::bar(steps)?, fastrand::Rng::with_seed(seed));
    for _ in 0..epochs {
        rng.shuffle(&mut train);
        for batch in train.chunks(BATCH) {
            let (scores, truth) = predict(batch)?;
            let loss = scores.values().cross_entropy(truth.values(), Reduction::Mean);
            adam.zero_grad();
            scaler.backward(&loss)?;
            scaler.step(&mut adam)?;
            progress.set_message(format!("loss {:.3}", loss.item::<f32>()?));
            progress.inc(1);
        }
    }
    progress.finish_and_clear();

    let (_guard, mut right) = (no_grad(), 0);
    for batch in test.chunks(BATCH) {
        let (scores, truth) = predict(batch)?;
        right += scores.values().argmax(1, false).eq(truth.values()).sum_all().item::<i32>()?;
    }
    println!("test_accuracy={:.4}", f64::from(right) / test.iter().map(Vec::len).sum::<usize>() as f64);
    Ok(())
}
