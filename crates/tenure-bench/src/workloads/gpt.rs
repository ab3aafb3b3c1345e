use tenure::Result;
use tenure::prelude::*;

use super::{Settings, Step, training};

/// One block of a GPT: causal self-attention and a feed-forward layer, each after a norm.
#[derive(Module)]
pub struct GptBlock {
    heads: usize,
    qkv: Sequential,
    out: Linear,
    mlp: Sequential,
}

impl GptBlock {
    /// A block for tokens of `width`.
    pub fn new(width: usize, heads: usize, device: &Device) -> Self {
        let widening = |times| {
            Sequential::new().then(LayerNorm::new([width], device)).then(Linear::new(width, times * width, device))
        };
        Self {
            heads,
            qkv: widening(3),
            out: Linear::new(width, width, device),
            mlp: widening(4).then(Gelu).then(Linear::new(4 * width, width, device)),
        }
    }
}

impl Layer for GptBlock {
    fn forward(&self, input: &Tensor) -> Tensor {
        let qkv = self.qkv.forward(input).unflatten(2, (3, self.heads, -1)).permute([2, 0, 3, 1, 4]);
        let [q, k, v] = [0, 1, 2].map(|part| qkv.select(0, part));
        let heads = q.scaled_dot_product_attention(&k, &v, AttentionOptions { is_causal: true, ..Default::default() });
        let attended = input + self.out.forward(&heads.transpose(1, 2).flatten(2, -1));
        self.mlp.forward(&attended) + attended
    }
}

#[derive(Module)]
struct Gpt {
    embed: Embedding,
    position: Embedding,
    body: Sequential,
}

struct Size {
    layers: usize,
    heads: usize,
    width: usize,
    context: usize,
    vocabulary: usize,
}

fn gpt(Size { layers, heads, width, context, vocabulary }: Size, device: &Device, settings: Settings) -> Result<Step> {
    let blocks = (0..layers).fold(Sequential::new(), |body, _| body.then(GptBlock::new(width, heads, device)));
    let model = Gpt {
        embed: Embedding::new(vocabulary, width, device),
        position: Embedding::new(context, width, device),
        body: blocks.then(LayerNorm::new([width], device)).then(Linear::new(width, vocabulary, device).without_bias()),
    };
    let [tokens, targets] = [(); 2].map(|()| Tensor::randint(0..vocabulary as i32, [settings.batch, context], device));
    let adamw = AdamW::new(model.parameters(), 3e-4)?;
    training(device, settings, model, adamw, move |model| {
        let logits = model.body.forward(&(model.embed.forward(&tokens) + &model.position.weight));
        Ok(logits.flatten(0, 1).cross_entropy(&targets.flatten(0, 1), Reduction::Mean))
    })
}

pub fn gpt_mini(device: &Device, settings: Settings) -> Result<Step> {
    let full = Size { layers: 6, heads: 6, width: 384, context: 256, vocabulary: 65 };
    gpt(if settings.tiny { Size { layers: 2, ..full } } else { full }, device, settings)
}

pub fn gpt2(device: &Device, settings: Settings) -> Result<Step> {
    let full = Size { layers: 12, heads: 12, width: 768, context: 1024, vocabulary: 50_304 };
    gpt(if settings.tiny { Size { layers: 1, context: 128, ..full } } else { full }, device, settings)
}
