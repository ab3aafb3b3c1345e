use tenure::Result;
use tenure::prelude::*;

use super::{Settings, Step, training};

const STEPS: usize = 64;
const TAGS: usize = 17;

#[derive(Module)]
struct Tagger {
    embed: Embedding,
    rnn: Lstm,
    head: Linear,
}

pub fn lstm(device: &Device, settings: Settings) -> Result<Step> {
    let model = Tagger {
        embed: Embedding::new(10_000, 128, device),
        rnn: Lstm::new(128, 256, device),
        head: Linear::new(256, TAGS, device),
    };
    let batch = settings.batch;
    let tokens = Tensor::randint(0..10_000, [batch, STEPS], device);
    let targets = Tensor::randint(0..TAGS as i32, [batch * STEPS], device);
    let mut rng = fastrand::Rng::with_seed(0);
    let adam = Adam::new(model.parameters(), 1e-3)?;
    training(device, settings, model, adam, move |model| {
        let lengths: Vec<_> = (0..batch).map(|_| rng.usize(8..=STEPS)).collect();
        let packed = PackedSequence::from_padded(&model.embed.forward(&tokens), &lengths, true)?;
        let scores = model.head.forward(model.rnn.forward(&packed, None).0.values());
        Ok(scores.cross_entropy(&targets.narrow(0, 0, lengths.iter().sum()), Reduction::Mean))
    })
}
