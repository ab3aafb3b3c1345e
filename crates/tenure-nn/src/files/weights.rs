//! Matches the tensors of files with those of a module.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use tenure_core::{Result, Update};

use super::file_error;
use super::safetensors::{Incoming, MAX_HEADER_BYTES, can_hold};
use crate::nn::Named;

/// The settings of [`Module::load_with`](crate::nn::Module::load_with).
///
/// ```
/// # use tenure_nn::nn::LoadOptions;
/// let backbone = |name: &str| name.strip_prefix("backbone.").map(str::to_owned);
/// let options = LoadOptions { rename: Some(&backbone), partial: true };
/// ```
#[derive(Clone, Copy, Default)]
pub struct LoadOptions<'a> {
    /// Gives the module's name for each name in the file, or `None` to pass over that tensor.
    pub rename: Option<&'a Renaming<'a>>,
    /// Allows missing and extra names. A wrong shape is still an error, and so is a file of which nothing fits.
    pub partial: bool,
}

type Renaming<'a> = dyn Fn(&str) -> Option<String> + 'a;

/// What a partial load left out.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// # let file = tempfile::NamedTempFile::new().unwrap();
/// Linear::new(4, 2, &device).without_bias().save(&file)?;
/// let options = tenure::nn::LoadOptions { partial: true, ..Default::default() };
/// assert_eq!(Linear::new(4, 2, &device).load_with(&file, options)?.missing, ["bias"]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unmatched {
    /// The module's tensors that kept their values.
    pub missing: Vec<String>,
    /// The file's tensors that were not used, after renaming.
    pub extra: Vec<String>,
}

/// The files that `path` stands for: itself, the shards that it lists, or the model in that folder.
fn shards(path: &Path) -> Result<Vec<PathBuf>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, PathBuf>,
    }
    if path.is_dir() {
        let index = path.join("model.safetensors.index.json");
        return if index.is_file() { shards(&index) } else { Ok(vec![path.join("model.safetensors")]) };
    }
    if path.extension().is_none_or(|extension| extension != "json") {
        return Ok(vec![path.into()]);
    }
    let file = super::open(path).map_err(|error| file_error("read", path, error))?;
    let index: Index = serde_json::from_reader(std::io::BufReader::new(file.take(MAX_HEADER_BYTES)))
        .map_err(|error| file_error("read", path, error))?;
    let beside = |name: PathBuf| match name.file_name() == Some(name.as_os_str()) {
        true => Ok(path.with_file_name(name)),
        false => Err(file_error("read", path, format!("the shard {name:?} is not a file beside it"))),
    };
    index.weight_map.into_values().collect::<BTreeSet<_>>().into_iter().map(beside).collect()
}

pub(crate) fn load(tensors: &[Named], path: &Path, options: LoadOptions) -> Result<Unmatched> {
    let files = shards(path)?.into_iter().map(Incoming::open).collect::<Result<Vec<_>>>()?;
    let (update, unmatched) = prepare(tensors, &files, path, options)?;
    update.record().map(|()| unmatched)
}

/// The writes that give `tensors` the values in `files`. A tensor with several names needs just one of them, and of
/// several the last wins, as in PyTorch.
pub(super) fn prepare(
    tensors: &[Named],
    files: &[Incoming],
    path: &Path,
    options: LoadOptions,
) -> Result<(Update, Unmatched)> {
    let _span = tracing::info_span!("load", path = %path.display()).entered();
    let (mut unused, mut problems) = (BTreeMap::new(), Vec::new());
    for file in files {
        for (stored, info) in file.header.tensors() {
            let Some(name) = options.rename.map_or(Some(stored.clone()), |rename| rename(&stored)) else { continue };
            problems.extend(unused.insert(name.clone(), (file, info)).map(|_| format!("{name:?} comes twice")));
        }
    }
    let (mut found, mut covered) = (Vec::new(), HashSet::new());
    for named @ Named { name, tensor } in tensors {
        let Some((file, info)) = unused.remove(name) else { continue };
        let (shape, dtype) = (tensor.shape()?, tensor.dtype()?);
        if info.shape != shape || !can_hold(dtype, info.dtype) {
            problems
                .push(format!("{name:?} is {:?} of {}, but should be {shape:?} of {dtype}", info.shape, info.dtype));
        }
        covered.insert(tensor.id()?);
        found.push((named, file, info));
    }
    let mut unmatched = Unmatched { missing: Vec::new(), extra: unused.into_keys().collect() };
    for Named { name, tensor } in tensors {
        unmatched.missing.extend((!covered.contains(&tensor.id()?)).then(|| name.clone()));
    }
    if !options.partial || found.is_empty() {
        problems.extend(unmatched.missing.iter().map(|name| format!("{name:?} is missing")));
        problems.extend(unmatched.extra.iter().map(|name| format!("{name:?} is not in the module")));
    }
    if !problems.is_empty() {
        return Err(file_error("load", path, format!("it does not fit the module:\n  {}", problems.join("\n  "))));
    }
    files.iter().try_for_each(Incoming::verify)?;
    let mut update = Update::replacing();
    for (Named { name, tensor }, file, info) in found {
        let loaded = file.tensor(name, info, tensor)?.to_dtype(tensor.dtype()?);
        // A lone number would stay a constant, and give the next step other kernels than it would have had.
        update.set(tensor, if loaded.numel()? == 1 { loaded.maximum(&loaded) } else { loaded })?;
    }
    Ok((update, unmatched))
}

pub(crate) fn save(tensors: &[Named], path: &Path) -> Result<()> {
    super::safetensors::save(tensors, Default::default(), path)
}
