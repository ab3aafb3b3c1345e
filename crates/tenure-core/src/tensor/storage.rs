//! A row of the ownership table.

use std::sync::Arc;

use parking_lot::Mutex;
use tenure_graph::DType;

use crate::record::Value;
use crate::{Result, Site};

/// The elements that some tensors share. A write points it at a new value, so every alias sees the write and no saved
/// value does.
pub(crate) struct Storage {
    pub dtype: DType,
    pub contents: Mutex<Contents>,
}

pub(crate) struct Contents {
    pub value: Value,
    /// The number of writes so far.
    pub version: u64,
    pub writer: Option<Site>,
    /// The write lease that is out, if any.
    pub lease: Option<Site>,
}

impl Storage {
    pub fn new(value: Value) -> Arc<Self> {
        Arc::new(Self {
            dtype: value.dtype,
            contents: Mutex::new(Contents { value, version: 0, writer: None, lease: None }),
        })
    }
}

impl Contents {
    /// The value, unless a user's pass may be writing its buffer.
    pub fn readable(&self) -> Result<&Value> {
        match self.lease {
            Some(lease) => Err(error!(Aliasing, "this storage is lent for writing by {lease}; drop that lease first")),
            None => Ok(&self.value),
        }
    }

    /// Records a write by the running op.
    pub fn replace(&mut self, value: Value) {
        (self.value, self.version, self.writer) = (value, self.version + 1, Some(Site::current()));
    }
}
