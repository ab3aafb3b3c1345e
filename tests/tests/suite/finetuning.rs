//! The model of the `finetune_gpt2` example, at a size that needs no download.

#[path = "../../../examples/finetune_gpt2/gpt2.rs"]
#[allow(dead_code, reason = "only the example generates text")]
mod gpt2;

use gpt2::{Config, Gpt2};
use tenure::prelude::*;
use tenure::testing::assert_close;
use tenure_tests::device;

fn config() -> Config {
    let config =
        r#"{"model_type": "gpt2", "vocab_size": 12, "n_positions": 8, "n_embd": 8, "n_layer": 2, "n_head": 2}"#;
    serde_json::from_str(config).unwrap()
}

#[test]
fn adapters_learn_alone_and_merge_into_a_model_that_generates_from_its_cache() -> anyhow::Result<()> {
    let (device, folder) = (device(), tempfile::tempdir()?);
    manual_seed(0);
    config().check()?;
    let (mut model, tokens) = (Gpt2::new(config(), &device), Tensor::arange(8, &device).unsqueeze(0));
    model.eval();
    let before = model.loss(&tokens)?.item::<f32>()?;
    model.add_lora(2)?;
    assert_eq!((model.summary()?.trainable, model.loss(&tokens)?.item::<f32>()?), (2 * 2 * (8 + 24 + 8 + 8), before));
    let mut adam = Adam::new(model.parameters(), 0.1)?.allow_unused();
    for _ in 0..10 {
        adam.zero_grad();
        model.loss(&tokens)?.backward().and_then(|()| adam.step())?;
    }
    assert!(model.loss(&tokens)?.item::<f32>()? < before - 0.1);

    let (_guard, adapted) = (no_grad(), model.states(&tokens, &mut [])?);
    model.merge_lora()?;
    model.save(folder.path().join("model.safetensors"))?;
    let mut loaded = Gpt2::new(config(), &device);
    loaded.load_pretrained(folder.path())?;
    loaded.eval();
    let mut caches = loaded.caches();
    let pieces = tokens.split_with_sizes(&[5, 1, 2], 1)?;
    let states = pieces.iter().map(|piece| loaded.states(piece, &mut caches)).collect::<anyhow::Result<Vec<_>>>()?;
    assert_close(&Tensor::cat(&states, 1), &adapted);
    Ok(())
}
