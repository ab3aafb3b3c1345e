//! Everything that a run needs to go on, in one file. `docs/checkpoints.md` has the format.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tenure_core::{Error, ErrorKind, Generator, Result, Update, as_op, ensure, with_default_generator};

use super::safetensors::{self, Incoming};
use super::weights::{self, LoadOptions};
use super::{checksum, file_error};
use crate::data::Loader;
use crate::nn::{Module, Named};
use crate::optim::{Algorithm, GradScaler, Optimizer};
use crate::team::Team;

const FORMAT: &str = "1";
const FORMAT_KEY: &str = "tenure.format";
const PARTS_KEY: &str = "tenure.parts";
const RANDOM_KEY: &str = "tenure.random";

/// Something with tensors, and facts that fit in JSON.
pub(crate) trait Resumable {
    type Facts: Serialize + DeserializeOwned;

    fn state(&self) -> Result<(Self::Facts, Vec<Named>)>;

    /// Checks `facts` and changes nothing. It gives the tensors to fill, and what to do once all parts have been read.
    fn prepare(&mut self, facts: Self::Facts) -> Result<Resumption<'_>>;

    /// The ranks that each have this part.
    fn team(&self) -> Option<Arc<dyn Team>> {
        None
    }
}

pub(crate) struct Resumption<'a> {
    pub tensors: Vec<Named>,
    pub finish: Box<dyn FnOnce() + 'a>,
}

/// A [`Resumable`] whose facts are JSON.
trait Part {
    fn state(&self) -> Result<(Value, Vec<Named>)>;
    fn prepare(&mut self, facts: Value) -> Result<Resumption<'_>>;

    fn team(&self) -> Option<Arc<dyn Team>> {
        None
    }
}

fn unreadable(error: serde_json::Error) -> Error {
    Error::new(ErrorKind::File, error.to_string())
}

impl<R: Resumable> Part for &mut R {
    fn state(&self) -> Result<(Value, Vec<Named>)> {
        let (facts, tensors) = R::state(self)?;
        Ok((serde_json::to_value(facts).map_err(unreadable)?, tensors))
    }

    fn prepare(&mut self, facts: Value) -> Result<Resumption<'_>> {
        R::prepare(self, serde_json::from_value(facts).map_err(unreadable)?)
    }

    fn team(&self) -> Option<Arc<dyn Team>> {
        R::team(self)
    }
}

struct Tensors(Vec<Named>);

impl Part for Tensors {
    fn state(&self) -> Result<(Value, Vec<Named>)> {
        Ok((Value::Null, self.0.iter().map(Named::from).collect()))
    }

    fn prepare(&mut self, _: Value) -> Result<Resumption<'_>> {
        Ok(Resumption { tensors: self.state()?.1, finish: Box::new(|| {}) })
    }
}

struct Plain<'a, T>(&'a mut T);

impl<T: Serialize + DeserializeOwned> Part for Plain<'_, T> {
    fn state(&self) -> Result<(Value, Vec<Named>)> {
        let facts = serde_json::to_value(&*self.0).map_err(unreadable)?;
        // JSON writes an infinity or a NaN as null, which would be found only when the file is needed.
        T::deserialize(&facts).map_err(|error| {
            Error::new(
                ErrorKind::Argument,
                format!("it would not load again, as with a number that is not finite: {error}"),
            )
        })?;
        Ok((facts, Vec::new()))
    }

    fn prepare(&mut self, facts: Value) -> Result<Resumption<'_>> {
        let value = serde_json::from_value(facts).map_err(unreadable)?;
        Ok(Resumption { tensors: Vec::new(), finish: Box::new(|| *self.0 = value) })
    }
}

/// The parts of a training run, by name, to save to one file or to load from it. This thread's random state is always
/// one of them. Save between steps: a run that is resumed then is bit for bit the unbroken one.
///
/// ```
/// # use tenure_core::Device;
/// # use tenure_nn::{Checkpoint, nn::*, optim::*};
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("run.safetensors");
/// let mut model = Linear::new(4, 2, &Device::best()?);
/// let mut adam = Adam::new(model.parameters(), 1e-3)?;
/// let mut step = 7u64;
/// Checkpoint::new().module("model", &mut model).optimizer("adam", &mut adam).value("step", &mut step).save(&path)?;
/// step = 0;
/// Checkpoint::new().module("model", &mut model).optimizer("adam", &mut adam).value("step", &mut step).load(&path)?;
/// assert_eq!(step, 7);
/// # Ok::<(), tenure_core::Error>(())
/// ```
#[derive(Default)]
#[must_use = "it does nothing until it is saved or loaded"]
pub struct Checkpoint<'a> {
    parts: Vec<(String, Box<dyn Part + 'a>)>,
}

fn prefixed(part: &str, tensors: Vec<Named>) -> impl Iterator<Item = Named> {
    tensors.into_iter().map(move |named| Named { name: format!("{part}.{}", named.name), ..named })
}

impl<'a> Checkpoint<'a> {
    /// No parts yet.
    pub fn new() -> Self {
        Self::default()
    }

    fn with(mut self, name: &str, part: impl Part + 'a) -> Self {
        self.parts.push((name.into(), Box::new(part)));
        self
    }

    /// Adds a module's parameters and buffers.
    pub fn module(self, name: &str, module: &'a mut impl Module) -> Self {
        self.with(name, Tensors(module.state_dict()))
    }

    /// Adds an optimizer's state, learning rates and place in its schedule. Its other settings stay the program's.
    pub fn optimizer<A: Algorithm>(self, name: &str, optimizer: &'a mut Optimizer<A>) -> Self {
        self.with(name, optimizer)
    }

    /// Adds a loss scale.
    pub fn scaler(self, name: &str, scaler: &'a mut GradScaler) -> Self {
        self.with(name, scaler)
    }

    /// Adds a loader's seed and position. After a load, its next epoch is the rest of the one that was under way.
    pub fn loader<S>(self, name: &str, loader: &'a mut Loader<S>) -> Self {
        self.with(name, &mut loader.order)
    }

    /// Adds anything that serde can write as JSON, such as a count of steps or a [`Generator`]. JSON has no
    /// infinity or NaN: one is an error, except that directly within an `Option` it comes back as `None`.
    pub fn value(self, name: &str, value: &'a mut (impl Serialize + DeserializeOwned)) -> Self {
        self.with(name, Plain(value))
    }

    /// Writes the file, which replaces any old one only once it is whole. In a data-parallel job, the first rank writes
    /// it and the others do nothing.
    #[track_caller]
    pub fn save(self, path: impl AsRef<Path>) -> Result<()> {
        as_op("Checkpoint::save", || {
            if self.team().is_some_and(|team| team.rank() > 0) {
                return Ok(());
            }
            let (path, mut facts, mut tensors) = (path.as_ref(), BTreeMap::new(), Vec::new());
            for (name, part) in &self.parts {
                let (own, named) = part.state().map_err(|error| error.within(format!("the part {name:?}")))?;
                ensure!(facts.insert(name, own).is_none(), Argument, "two parts are named {name:?}");
                tensors.extend(prefixed(name, named));
            }
            for Named { name, tensor } in &tensors {
                let fails = |error: Error| error.within(format!("{name:?} could not be loaded again"));
                Update::replacing().set(tensor, tensor.share()).map_err(fails)?;
            }
            let random = with_default_generator(|generator| serde_json::to_string(generator)).map_err(unreadable)?;
            let texts = [
                (FORMAT_KEY, FORMAT.into()),
                (PARTS_KEY, serde_json::to_string(&facts).map_err(unreadable)?),
                (RANDOM_KEY, random),
                (checksum::KEY, checksum::BLANK.into()),
            ];
            safetensors::save(&tensors, HashMap::from(texts.map(|(key, text)| (key.into(), text))), path)
        })
    }

    /// Sets every part from the file, which must have just these parts. If anything does not fit, nothing changes.
    #[track_caller]
    pub fn load(mut self, path: impl AsRef<Path>) -> Result<()> {
        as_op("Checkpoint::load", || {
            let team = self.team();
            team.iter().try_for_each(|team| team.meet_to_load())?;
            let loaded = self.read(path.as_ref());
            let loaded = match &team {
                Some(team) => team.agree_on_file(loaded.as_ref().map(|loaded| loaded.checksum.as_str())).and(loaded)?,
                None => loaded?,
            };
            loaded.update.record()?;
            loaded.finishes.into_iter().for_each(|finish| finish());
            with_default_generator(|generator| generator.restore(&loaded.random));
            // Computed now, so that the next step finds its inputs as the unbroken run did. What fails here fails there.
            loaded.tensors.iter().filter_map(|named| named.device().ok()).for_each(|device| drop(device.flush()));
            Ok(())
        })
    }

    /// The ranks that share a part, if any do.
    fn team(&self) -> Option<Arc<dyn Team>> {
        self.parts.iter().find_map(|(_, part)| part.team())
    }

    fn read(&mut self, path: &Path) -> Result<Loaded<'_>> {
        let file = Incoming::open(path.into())?;
        let refused = |cause: String| file_error("load", path, cause);
        match file.text(FORMAT_KEY) {
            FORMAT => {}
            "" => return Err(refused("it holds weights, not a checkpoint; read it with `Module::load`".into())),
            other => return Err(refused(format!("it has format {other:?}, and this tenure reads format {FORMAT}"))),
        }
        let damaged = |error: serde_json::Error| refused(format!("its metadata is damaged: {error}"));
        let mut facts: BTreeMap<String, Value> = serde_json::from_str(file.text(PARTS_KEY)).map_err(damaged)?;
        let random = serde_json::from_str(file.text(RANDOM_KEY)).map_err(damaged)?;
        let mut wanted: Vec<_> = self.parts.iter().map(|(name, _)| name).collect();
        wanted.sort();
        if !facts.keys().eq(wanted.iter().copied()) {
            return Err(refused(format!("it has the parts {:?}, not {wanted:?}", Vec::from_iter(facts.keys()))));
        }

        let (mut tensors, mut finishes) = (Vec::new(), Vec::new());
        for (name, part) in &mut self.parts {
            let resumption = part.prepare(facts.remove(name).unwrap_or_default());
            let resumption = resumption.map_err(|error| refused(format!("the part {name:?}: {}", error.message())))?;
            tensors.extend(prefixed(name, resumption.tensors));
            finishes.push(resumption.finish);
        }
        let (update, _) = weights::prepare(&tensors, std::slice::from_ref(&file), path, LoadOptions::default())?;
        Ok(Loaded { update, finishes, tensors, random, checksum: file.text(checksum::KEY).into() })
    }
}

/// A file that fits, of which nothing has taken effect yet.
struct Loaded<'a> {
    update: Update,
    finishes: Vec<Box<dyn FnOnce() + 'a>>,
    tensors: Vec<Named>,
    random: Generator,
    checksum: String,
}
