//! GPT-2 under the names and layouts that `transformers` saves, with optional low-rank adapters.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;
use tenure::nn::{KvCache, LoadOptions, Mode};
use tenure::prelude::*;

/// The part of `config.json` that matters here.
#[derive(Deserialize)]
#[serde(default)]
pub struct Config {
    model_type: String,
    pub vocab_size: usize,
    pub n_positions: usize,
    n_embd: usize,
    n_layer: usize,
    n_head: usize,
    n_inner: Option<usize>,
    activation_function: String,
    layer_norm_epsilon: f64,
    embd_pdrop: f64,
    attn_pdrop: f64,
    resid_pdrop: f64,
    scale_attn_weights: bool,
    scale_attn_by_inverse_layer_idx: bool,
    tie_word_embeddings: bool,
    pub eos_token_id: Option<u32>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            model_type: String::new(),
            vocab_size: 50_257,
            n_positions: 1024,
            n_embd: 768,
            n_layer: 12,
            n_head: 12,
            n_inner: None,
            activation_function: "gelu_new".into(),
            layer_norm_epsilon: 1e-5,
            embd_pdrop: 0.1,
            attn_pdrop: 0.1,
            resid_pdrop: 0.1,
            scale_attn_weights: true,
            scale_attn_by_inverse_layer_idx: false,
            tie_word_embeddings: true,
            eos_token_id: Some(50_256),
        }
    }
}

impl Config {
    /// Refuses a model whose weights would load and whose arithmetic is another.
    pub fn check(&self) -> Result<()> {
        ensure!(self.model_type == "gpt2", "its `model_type` is {:?}, not \"gpt2\"", self.model_type);
        let activation = &self.activation_function;
        ensure!(
            ["gelu_new", "gelu_pytorch_tanh"].contains(&activation.as_str()),
            "its activation is {activation:?}, not \"gelu_new\""
        );
        ensure!(
            self.scale_attn_weights && !self.scale_attn_by_inverse_layer_idx,
            "it scales attention in another way than GPT-2"
        );
        ensure!(self.tie_word_embeddings, "its output layer is not tied to its embedding");
        ensure!(self.n_layer <= 1000, "it has {} layers, and the limit is 1000", self.n_layer);
        Ok(())
    }
}

/// A change of low rank to a weight: `down @ up` (Hu et al., 2021).
#[derive(Module)]
struct Lora {
    down: Param,
    up: Param,
}

/// A dense layer whose weight is `[inputs, outputs]`.
#[derive(Module)]
struct Dense {
    weight: Param,
    bias: Param,
    lora: Option<Lora>,
}

impl Dense {
    fn new(inputs: usize, outputs: usize, device: &Device) -> Self {
        let weight = Param::new(Tensor::randn([inputs, outputs], device) * 0.02);
        Self { weight, bias: Param::new(Tensor::zeros([outputs], device)), lora: None }
    }

    fn forward(&self, input: &Tensor) -> Tensor {
        let output = input.linear(&self.weight.t(), Some(&self.bias));
        self.lora.iter().fold(output, |output, Lora { down, up }| output + input.matmul(down).matmul(up))
    }
}

#[derive(Module)]
struct Attention {
    c_attn: Dense,
    c_proj: Dense,
}

#[derive(Module)]
struct Mlp {
    c_fc: Dense,
    c_proj: Dense,
}

#[derive(Module)]
struct Block {
    ln_1: LayerNorm,
    attn: Attention,
    ln_2: LayerNorm,
    mlp: Mlp,
}

#[derive(Module)]
struct Transformer {
    wte: Embedding,
    wpe: Embedding,
    h: Vec<Block>,
    ln_f: LayerNorm,
}

#[derive(Module)]
pub struct Gpt2 {
    transformer: Transformer,
    #[module(skip)]
    pub config: Config,
    mode: Mode,
}

impl Gpt2 {
    /// A model with random weights.
    pub fn new(config: Config, device: &Device) -> Self {
        let (width, inner) = (config.n_embd, config.n_inner.unwrap_or(config.n_embd.saturating_mul(4)));
        let norm = || LayerNorm::new(width, device).with_eps(config.layer_norm_epsilon);
        let block = |_| Block {
            ln_1: norm(),
            attn: Attention {
                c_attn: Dense::new(width, width.saturating_mul(3), device),
                c_proj: Dense::new(width, width, device),
            },
            ln_2: norm(),
            mlp: Mlp { c_fc: Dense::new(width, inner, device), c_proj: Dense::new(inner, width, device) },
        };
        let transformer = Transformer {
            wte: Embedding::new(config.vocab_size, width, device),
            wpe: Embedding::new(config.n_positions, width, device),
            h: (0..config.n_layer).map(block).collect(),
            ln_f: norm(),
        };
        Self { transformer, config, mode: Mode::default() }
    }

    /// Reads the weights in a folder. Some files lack the prefix, and some hold the causal mask or the tied output layer.
    pub fn load_pretrained(&mut self, folder: &Path) -> Result<()> {
        let rename = |name: &str| {
            let is_spare =
                name == "lm_head.weight" || name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias");
            (!is_spare).then(|| format!("transformer.{}", name.trim_start_matches("transformer.")))
        };
        Ok(self.load_with(folder, LoadOptions { rename: Some(&rename), partial: false }).map(drop)?)
    }

    fn adapted_layers(&mut self) -> impl Iterator<Item = &mut Dense> {
        self.transformer.h.iter_mut().flat_map(|block| [&mut block.attn.c_attn, &mut block.attn.c_proj])
    }

    /// Freezes every weight, and gives the attention layers adapters that at first change nothing.
    pub fn add_lora(&mut self, rank: usize) -> Result<()> {
        self.parameters().iter_mut().try_for_each(|parameter| parameter.requires_grad_(false))?;
        for layer in self.adapted_layers() {
            let (inputs, outputs, device) = (layer.weight.size(0)?, layer.weight.size(1)?, layer.weight.device()?);
            let down = Param::new(Tensor::randn([inputs, rank], &device) / (inputs as f64).sqrt());
            layer.lora = Some(Lora { down, up: Param::new(Tensor::zeros([rank, outputs], &device)) });
        }
        Ok(())
    }

    /// Adds any adapters into their weights, which leaves a plain GPT-2.
    pub fn merge_lora(&mut self) -> Result<()> {
        let _guard = no_grad();
        for layer in self.adapted_layers() {
            layer.lora.take().map_or(Ok(()), |Lora { down, up }| layer.weight.add_(down.matmul(&up)))?;
        }
        Ok(())
    }

    /// One empty cache for each block.
    pub fn caches(&self) -> Vec<KvCache> {
        self.transformer.h.iter().map(|_| KvCache::default()).collect()
    }

    /// The final state of each of `[batch, tokens]`, which follow those in any caches.
    pub fn states(&self, tokens: &Tensor, caches: &mut [KvCache]) -> Result<Tensor> {
        let (Transformer { wte, wpe, h, ln_f }, config) = (&self.transformer, &self.config);
        let rate = |p: f64| if self.mode.is_training() { p } else { 0.0 };
        let past = caches.first().map_or(0, KvCache::len);
        let options =
            AttentionOptions { is_causal: true, past, dropout: rate(config.attn_pdrop), ..Default::default() };
        let mut x = (wte.forward(tokens) + wpe.weight.narrow(0, past as isize, tokens.size(1)?))
            .dropout(rate(config.embd_pdrop));
        for (layer, Block { ln_1, attn, ln_2, mlp }) in h.iter().enumerate() {
            let qkv =
                attn.c_attn.forward(&ln_1.forward(&x)).unflatten(2, (3, config.n_head, -1)).permute([2, 0, 3, 1, 4]);
            let [q, k, v] = [0, 1, 2].map(|part| qkv.select(0, part));
            let (k, v) = caches.get_mut(layer).map_or(Ok((k.share(), v.share())), |cache| cache.append(&k, &v))?;
            let heads = q.scaled_dot_product_attention(&k, &v, options).transpose(1, 2).flatten(2, -1);
            x = attn.c_proj.forward(&heads).dropout(rate(config.resid_pdrop)) + x;
            x = mlp.c_proj.forward(&mlp.c_fc.forward(&ln_2.forward(&x)).gelu_tanh()).dropout(rate(config.resid_pdrop))
                + x;
        }
        Ok(ln_f.forward(&x))
    }

    /// The scores of the token that follows each state.
    pub fn logits(&self, states: &Tensor) -> Tensor {
        states.linear(&self.transformer.wte.weight, None)
    }

    /// The mean loss over `[batch, tokens + 1]`, in which each token but the first is predicted.
    pub fn loss(&self, windows: &Tensor) -> Result<Tensor> {
        let logits = self.logits(&self.states(&windows.slice(1, ..-1, 1), &mut [])?);
        Ok(logits.flatten(0, 1).cross_entropy(&windows.slice(1, 1.., 1).flatten(0, 1), Reduction::Mean))
    }
}
