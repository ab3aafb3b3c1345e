//! A model's folder: where it comes from, and what is in it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hf_hub::HFClientSync;
use tenure::prelude::*;
use tokenizers::Tokenizer;

use crate::gpt2::{Config, Gpt2};

/// What goes with the weights.
const COMPANIONS: [&str; 2] = ["config.json", "tokenizer.json"];
const WEIGHTS: &str = "model.safetensors";
const SHARD_INDEX: &str = "model.safetensors.index.json";

/// The folder named `model`, or else that of the hub's model of that name, which is fetched once.
pub fn find(model: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(model.into());
    }
    ensure!(!model.starts_with(['/', '.', '~']), "there is no folder {model:?}");
    let fetch = || -> Result<_> {
        let (owner, name) = hf_hub::split_id(model);
        let repository = HFClientSync::new()?.model(owner, name);
        let download = |file: &str| repository.download_file().filename(file).send();
        COMPANIONS.into_iter().try_for_each(|file| download(file).map(drop))?;
        Ok(download(WEIGHTS)?.with_file_name(""))
    };
    fetch().with_context(|| format!("there is no folder {model:?}, and it cannot be fetched from the Hugging Face Hub"))
}

pub fn tokenizer(folder: &Path) -> Result<Tokenizer> {
    let path = folder.join("tokenizer.json");
    let text = crate::text::read(&path)?;
    tokenizers::from_str(&text).map_err(|error| anyhow!("cannot read {}: {error}", path.display()))
}

pub fn config(folder: &Path) -> Result<Config> {
    let path = folder.join("config.json");
    let text = crate::text::read(&path)?;
    let parse = || {
        serde_json::from_str::<Config>(&text)
            .map_err(anyhow::Error::from)
            .and_then(|config| config.check().map(|()| config))
    };
    parse().with_context(|| format!("cannot use {}", path.display()))
}

/// Where to save, so that no model is replaced unasked.
pub fn destination(wanted: Option<&Path>, overwrite: bool) -> Result<PathBuf> {
    let is_free =
        |folder: &Path| !COMPANIONS.iter().chain(&[WEIGHTS, SHARD_INDEX]).any(|name| folder.join(name).exists());
    let Some(wanted) = wanted else {
        let names =
            ["gpt2-output".into()].into_iter().chain((2..u32::MAX).map(|number| format!("gpt2-output-{number}")));
        return names.map(PathBuf::from).find(|folder| is_free(folder)).context("every name is taken");
    };
    ensure!(
        overwrite || is_free(wanted),
        "{} holds a model's files; to replace them, add --overwrite",
        wanted.display()
    );
    Ok(wanted.into())
}

/// Writes a folder that `transformers` loads, and that this program does.
pub fn save(model: &Gpt2, source: &Path, out: &Path) -> Result<()> {
    model.save(out.join(WEIGHTS))?;
    // An old index would be read in the place of the new weights.
    if out.join(SHARD_INDEX).exists() {
        std::fs::remove_file(out.join(SHARD_INDEX))
            .with_context(|| format!("cannot remove {SHARD_INDEX} from {}", out.display()))?;
    }
    for name in COMPANIONS {
        // Read first, since the two folders may be one.
        let (text, path) = (crate::text::read(&source.join(name))?, out.join(name));
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
