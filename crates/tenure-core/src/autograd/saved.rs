//! What a node keeps for its backward.

use std::sync::{Arc, Weak};

use tenure_graph::Layout;

use super::node::Node;
use super::{Input, Region};
use crate::Result;
use crate::record::{Array, Replay, Value};
use crate::tensor::{Cell, Storage};

/// Where an operand's elements came from.
#[derive(Clone)]
pub(crate) struct Provenance {
    pub storage: Weak<Storage>,
    pub version: u64,
}

/// How to find the elements of an operand from [`current_in_backward`](crate::Tensor::current_in_backward).
#[derive(Clone)]
pub(crate) struct Current {
    pub storage: Arc<Storage>,
    pub layout: Arc<Layout>,
    /// Weak, since the base's history may come to hold this.
    pub base: Weak<Cell>,
    pub region: Region,
}

#[derive(Clone)]
enum Kept {
    Array(Array),
    Current(Box<Current>),
    Replayed { replay: Arc<Replay>, position: usize, layout: Arc<Layout> },
}

#[derive(Clone)]
pub(crate) struct Saved {
    /// The index of an input, or past those, of a result.
    pub slot: usize,
    kept: Kept,
    pub provenance: Option<Provenance>,
}

/// The values of the checkpointed stretch that a backward is passing through.
#[derive(Default)]
pub(crate) struct Replayed(Option<(Arc<Replay>, Vec<Value>)>);

impl Saved {
    pub fn new(slot: usize, array: Array, provenance: Option<Provenance>) -> Self {
        let kept = match Replay::find(&array.value) {
            Some((replay, position)) => Kept::Replayed { replay, position, layout: array.layout },
            None => Kept::Array(array),
        };
        Self { slot, kept, provenance }
    }

    pub fn input(slot: usize, input: &Input) -> Result<Self> {
        if let Some(current) = &input.current {
            return Ok(Self { slot, kept: Kept::Current(current.clone()), provenance: None });
        }
        let was_written = input.provenance.as_ref().is_some_and(|provenance| provenance.version > 0);
        let array = if was_written { input.array.unpinned()? } else { input.array.clone() };
        Ok(Self::new(slot, array, input.provenance.clone()))
    }

    pub fn array(&self, replayed: &mut Replayed) -> Result<Array> {
        match &self.kept {
            Kept::Array(array) => Ok(array.clone()),
            Kept::Current(current) => current.array(),
            Kept::Replayed { replay, position, layout } => {
                let known =
                    replayed.0.take().filter(|(known, values)| Arc::ptr_eq(known, replay) && *position < values.len());
                let (_, values) =
                    replayed.0.insert(known.map_or_else(|| replay.run().map(|values| (replay.clone(), values)), Ok)?);
                Ok(Array { value: values[*position].clone(), layout: layout.clone() })
            }
        }
    }
}

impl Current {
    fn array(&self) -> Result<Array> {
        // Through the base while it lives, since `set_data` may have pointed it elsewhere.
        if let Some(base) = self.base.upgrade() {
            let state = base.state.lock();
            if state.layout.shape == self.region.frame.shape {
                return self.region.of(&state.array()?);
            }
        }
        Ok(Array { value: self.storage.contents.lock().readable()?.clone(), layout: self.layout.clone() })
    }
}

impl Node {
    /// Whether it saved the elements that `storage` holds now.
    pub fn saved_from(&self, storage: &Arc<Storage>) -> bool {
        let contents = storage.contents.lock();
        let (version, value) = (contents.version, contents.value.clone());
        drop(contents);
        let is_from = |saved: &Saved| match (
            saved.provenance.as_ref().filter(|from| from.storage.strong_count() > 0),
            &saved.kept,
        ) {
            (Some(from), _) => from.storage.as_ptr() == Arc::as_ptr(storage) && from.version == version,
            // It was saved from one of an op's own temporaries, which may have had the very same value.
            (None, Kept::Array(array)) => array.value.is(&value),
            (None, _) => false,
        };
        self.saved.lock().iter().flatten().any(is_from)
    }

    /// The values that it keeps alive.
    pub fn kept_values(&self) -> Vec<Value> {
        let values = |saved: &Saved| match &saved.kept {
            Kept::Array(array) => vec![array.value.clone()],
            Kept::Current(current) => vec![current.storage.contents.lock().value.clone()],
            Kept::Replayed { replay, .. } => replay.kept(),
        };
        self.saved.lock().iter().flatten().flat_map(values).collect()
    }
}
