use std::path::PathBuf;

use tenure_compile::{DeviceClass, Fragments, Target};

use crate::{DeviceModel, GpuError};

/// More buffers than this in one kernel gain nothing, and cost time to bind.
const MAX_BINDINGS: usize = 32;

/// How to open a device. [`Self::from_env`] gives the fastest; the other settings serve tests and debugging.
///
/// ```
/// # use tenure::prelude::*;
/// let device = Device::open(&tenure::DeviceOptions { portable_limits: true, ..tenure::DeviceOptions::from_env()? })?;
/// assert!(!device.has_f16());
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct DeviceOptions {
    /// Part of the adapter's name, in any case. `None` takes the fastest kind of adapter.
    pub adapter: Option<String>,
    /// Asks for wgpu's default limits and no optional feature, as the least capable device would give.
    pub portable_limits: bool,
    /// Uses the kernel variants of this class, whatever the adapter is.
    pub kernels: Option<DeviceClass>,
    /// Runs every primitive as a kernel of its own.
    pub no_fusion: bool,
    /// Binds at most this many bytes at a time (at least 256), if that is less than the device allows.
    pub max_binding_bytes: Option<u64>,
    /// Does without cooperative matrices.
    pub no_cooperative: bool,
    /// For tests: has kernels report any access outside a tensor, fills each buffer with NaN before it is used, and waits
    /// for each submit.
    pub guarded: bool,
    /// The folder that keeps compiled pipelines between runs, if any.
    pub cache: Option<PathBuf>,
    /// Plans for this other device and counts what it would do, but **computes nothing**: every read gives zeros.
    pub estimate: Option<DeviceModel>,
    /// At 1, prints each new plan to standard error; at 2, each new shader too.
    pub debug: u8,
}

fn setting<T: Copy>(name: &'static str, choices: &[(&'static str, T)]) -> Result<Option<T>, GpuError> {
    let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let choice = choices.iter().find(|(text, _)| value.eq_ignore_ascii_case(text));
    choice.map(|choice| Some(choice.1)).ok_or_else(|| GpuError::Setting {
        name,
        value: value.to_string_lossy().into_owned(),
        allowed: choices.iter().map(|choice| choice.0).collect(),
    })
}

impl DeviceOptions {
    /// The settings in `WGPU_ADAPTER_NAME` and the `TENURE_` variables, with the user's cache folder.
    pub fn from_env() -> Result<Self, GpuError> {
        Ok(Self {
            adapter: std::env::var_os("WGPU_ADAPTER_NAME").map(|name| name.to_string_lossy().into_owned()),
            portable_limits: setting("TENURE_LIMITS", &[("adapter", false), ("default", true)])?.unwrap_or_default(),
            kernels: setting("TENURE_KERNELS", &[("gpu", DeviceClass::Gpu), ("software", DeviceClass::Software)])?,
            no_fusion: setting("TENURE_FUSION", &[("on", false), ("off", true)])?.unwrap_or_default(),
            max_binding_bytes: None,
            no_cooperative: setting("TENURE_COOPERATIVE", &[("on", false), ("off", true)])?.unwrap_or_default(),
            guarded: setting("TENURE_GUARDS", &[("on", true), ("off", false)])?.unwrap_or_default(),
            cache: match std::env::var_os("TENURE_CACHE").filter(|value| !value.is_empty()) {
                Some(value) => (!value.eq_ignore_ascii_case("off")).then(|| value.into()),
                None => dirs::cache_dir().map(|folder| folder.join("tenure")),
            },
            estimate: None,
            debug: setting("TENURE_DEBUG", &[("0", 0), ("1", 1), ("2", 2)])?.unwrap_or_default(),
        })
    }

    pub(crate) fn target(&self, device: &wgpu::Device, fragments: Option<Fragments>) -> Target {
        let limits = device.limits();
        let info = device.adapter_info();
        let is_software = info.device_type == wgpu::DeviceType::Cpu;
        let has_immediates = device.features().contains(wgpu::Features::IMMEDIATES);
        // Metal counts the uniform buffer, the immediates and its own table of sizes among a stage's buffers.
        let bindings = limits.max_storage_buffers_per_shader_stage as usize;
        let bindings = if info.backend == wgpu::Backend::Metal { bindings.min(28) } else { bindings };
        let class = self.kernels.unwrap_or(if is_software { DeviceClass::Software } else { DeviceClass::Gpu });
        Target {
            class,
            max_bindings: bindings.saturating_sub(self.guarded.into()).min(MAX_BINDINGS),
            max_binding_bytes: limits
                .max_storage_buffer_binding_size
                .min(self.max_binding_bytes.unwrap_or(u64::MAX).max(256)),
            max_buffer_bytes: limits.max_buffer_size,
            immediate_bytes: if has_immediates { limits.max_immediate_size as usize } else { 0 },
            subgroup_size: (device.features().contains(wgpu::Features::SUBGROUP)
                && info.subgroup_min_size == info.subgroup_max_size)
                .then_some(info.subgroup_min_size as usize),
            has_f16: device.features().contains(wgpu::Features::SHADER_F16),
            // Software only emulates them.
            fragments: fragments.filter(|_| class == DeviceClass::Gpu),
            fusion: !self.no_fusion,
            guarded: self.guarded,
        }
    }
}
