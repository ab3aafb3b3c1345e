//! The ownership table as data and as text.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Cell, HandleKind, Tensor, registry};
use crate::{DType, Device, Result, Site};

/// A live tensor, as the ownership table lists it.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let row = Tensor::ones([2, 3], &device).select(0, 1);
/// assert_eq!(row.ownership()?.handles[0].shape, [3]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Handle {
    /// How it came to be on its storage.
    pub kind: HandleKind,
    /// The op and line that made it.
    pub site: Site,
    /// Its shape.
    pub shape: Vec<usize>,
    /// Whether it requires grad.
    pub requires_grad: bool,
}

/// One storage, with who holds it and who wrote it.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let x = Tensor::zeros([2], &device);
/// x.data().add_(1.0)?;
/// assert_eq!(x.ownership()?.version, 1);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StorageRow {
    /// Where its elements are.
    pub device: Device,
    /// Their type.
    pub dtype: DType,
    /// Their size, whether or not they have been computed yet.
    pub bytes: u64,
    /// How often it has been written.
    pub version: u64,
    /// The live tensors on it. Several handles from [`Tensor::share`] count as one.
    pub handles: Vec<Handle>,
    /// The op and line of the last write.
    pub last_writer: Option<Site>,
}

/// Every storage of a device that a live tensor is on.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let x = Tensor::zeros([2], &device);
/// let _view = x.unsqueeze(0);
/// println!("{}", device.ownership());
/// assert_eq!(device.ownership().rows.len(), 1);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct OwnershipTable {
    /// The storages, in the order of the lines that made their tensors.
    pub rows: Vec<StorageRow>,
}

fn rows(cells: impl IntoIterator<Item = Arc<Cell>>) -> Vec<StorageRow> {
    let (mut rows, mut row_of) = (Vec::new(), FxHashMap::default());
    for cell in cells {
        let mut state = cell.state.lock();
        let requires_grad = cell.edge(&mut state).is_some();
        let (row, _keeps_its_address) = row_of.entry(Arc::as_ptr(&state.storage)).or_insert_with(|| {
            let contents = state.storage.contents.lock();
            let (value, version, last_writer) = (&contents.value, contents.version, contents.writer);
            let (device, handles) = (value.device.clone(), Vec::new());
            rows.push(StorageRow { device, dtype: value.dtype, bytes: value.bytes(), version, handles, last_writer });
            (rows.len() - 1, state.storage.clone())
        });
        rows[*row].handles.push(Handle {
            kind: state.kind,
            site: cell.site,
            shape: state.layout.shape.to_vec(),
            requires_grad,
        });
    }
    rows
}

impl Device {
    /// Who holds and who wrote each storage on this device.
    pub fn ownership(&self) -> OwnershipTable {
        OwnershipTable { rows: rows(registry::handles()).into_iter().filter(|row| row.device == *self).collect() }
    }
}

impl Tensor {
    /// The row of the ownership table for this tensor's storage.
    pub fn ownership(&self) -> Result<StorageRow> {
        let cell = self.cell()?;
        let storage = self.storage()?;
        let shares = |other: &Arc<Cell>| Arc::ptr_eq(other, cell) || Arc::ptr_eq(&other.state.lock().storage, &storage);
        Ok(rows(registry::handles().into_iter().filter(shares)).swap_remove(0))
    }
}

impl fmt::Display for StorageRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of {} on {}, version {}", self.bytes, self.dtype, self.device, self.version)?;
        if let Some(writer) = self.last_writer {
            write!(f, ", last written by {writer}")?;
        }
        for Handle { kind, site, shape, requires_grad } in &self.handles {
            let kind = format!("{kind:?}").to_lowercase();
            write!(f, "\n  {kind:5} {shape:?} from {site}{}", if *requires_grad { ", requires grad" } else { "" })?;
        }
        Ok(())
    }
}

impl fmt::Display for OwnershipTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rows.iter().try_for_each(|row| writeln!(f, "{row}"))
    }
}
