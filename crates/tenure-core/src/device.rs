use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tenure_gpu::{DeviceOptions, Gpu, Stats, wgpu};

use crate::record::{self, Capture};
use crate::{Result, as_op};

/// An open GPU, or software adapter. Clones are handles on the same device.
///
/// Each call that opens one gives a separate device, even on the same adapter, and no op mixes devices.
///
/// ```
/// # use tenure::prelude::*;
/// let device = Device::best()?;
/// println!("{} through {}", device.info().name, device.info().backend);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub gpu: Gpu,
    number: usize,
    /// Held while pending values are looked at or computed. This is the one lock under which donation is decided.
    pub capture: Mutex<Capture>,
}

impl Device {
    fn new(gpu: Gpu) -> Self {
        static OPENED: AtomicUsize = AtomicUsize::new(0);
        Self(Arc::new(Shared { gpu, number: OPENED.fetch_add(1, Relaxed), capture: Mutex::default() }))
    }

    /// The adapters of this machine, the best first: discrete, integrated, then software.
    pub fn adapters() -> Vec<wgpu::AdapterInfo> {
        tenure_gpu::adapters()
    }

    /// Opens the best adapter that `WGPU_BACKEND`, `WGPU_ADAPTER_NAME` and `WGPU_POWER_PREF` allow.
    pub fn best() -> Result<Self> {
        Self::open(&DeviceOptions::from_env()?)
    }

    /// Opens the best adapter whose name contains `name`, in any case.
    pub fn named(name: &str) -> Result<Self> {
        Self::open(&DeviceOptions { adapter: Some(name.into()), ..DeviceOptions::from_env()? })
    }

    /// Opens one of [`Self::adapters`] by its position, which tells several cards of one name apart.
    pub fn nth(position: usize) -> Result<Self> {
        let count = Self::adapters().len();
        ensure!(position < count || count == 0, NoAdapter, "there is no adapter {position}: this machine has {count}");
        Ok(Self::new(Gpu::open(&DeviceOptions { adapter: None, ..DeviceOptions::from_env()? }, position)?))
    }

    /// Opens a device with the given settings.
    pub fn open(options: &DeviceOptions) -> Result<Self> {
        Ok(Self::new(Gpu::open(options, 0)?))
    }

    /// Runs on a wgpu device that the program already has, within its limits and features. Its error handler and its
    /// device-lost callback stay the program's.
    pub fn from_wgpu(device: wgpu::Device, queue: wgpu::Queue) -> Result<Self> {
        Ok(Self::new(Gpu::new(device, queue, &DeviceOptions::from_env()?)))
    }

    /// The wgpu device, for passes of the program's own. Its `queue()` is the one that tenure submits to.
    pub fn wgpu(&self) -> &wgpu::Device {
        self.gpu().device()
    }

    /// The adapter that the device is on.
    pub fn info(&self) -> &wgpu::AdapterInfo {
        self.gpu().info()
    }

    /// Whether it can store `f16`. If not, [`autocast`](crate::autocast) does nothing, and an `f16` tensor has the same
    /// values but takes four bytes for each.
    pub fn has_f16(&self) -> bool {
        self.gpu().has_f16()
    }

    /// What the device has done and holds.
    pub fn stats(&self) -> Stats {
        self.gpu().stats()
    }

    /// Keeps the buffers of tensors, live and pooled, within `bytes`. Work that needs more fails as it would on a device
    /// of that size. Staging buffers and compiled kernels are not counted.
    pub fn set_memory_limit(&self, bytes: Option<u64>) {
        self.gpu().set_memory_limit(bytes);
    }

    /// Submits all of this thread's pending work that something still holds, and does not wait for it.
    ///
    /// Only timing needs this. A result that is dropped before a flush is never computed.
    #[track_caller]
    pub fn flush(&self) -> Result<()> {
        as_op("flush", || record::flush(self))
    }

    /// Flushes, waits for the device, and reports any fault that made an optimizer step of this thread skip its update.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        as_op("synchronize", || {
            record::flush(self)?;
            self.gpu().synchronize()?;
            record::report_skipped_steps(Some(self))
        })
    }

    pub(crate) fn gpu(&self) -> &Gpu {
        &self.0.gpu
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "device {} ({})", self.0.number, self.info().name)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
