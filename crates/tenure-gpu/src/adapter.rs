//! Finds adapters and opens devices on them.

use std::sync::LazyLock;

use parking_lot::Mutex;
use wgpu::{DeviceType, Features};

use crate::{DeviceOptions, Gpu, GpuError, cooperative};

/// Every adapter, the best first. Some drivers crash when instances or devices are created on several threads at once,
/// or when an instance is dropped while the process ends, so there is one, behind a lock, for good.
static ADAPTERS: LazyLock<Mutex<Vec<wgpu::Adapter>>> = LazyLock::new(|| {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
    // Debug builds would otherwise load the validation layers, which are slow.
    descriptor.flags = wgpu::InstanceFlags::empty().with_env();
    let backends = descriptor.backends;
    let mut adapters = pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends));
    // Windows lists each card under both Vulkan and DirectX.
    let card = |adapter: &wgpu::Adapter, backend| {
        let info = adapter.get_info();
        (info.backend == backend).then_some((info.vendor, info.device))
    };
    let on_vulkan: Vec<_> = adapters.iter().filter_map(|adapter| card(adapter, wgpu::Backend::Vulkan)).collect();
    adapters.retain(|adapter| card(adapter, wgpu::Backend::Dx12).is_none_or(|card| !on_vulkan.contains(&card)));
    let saves_power = wgpu::PowerPreference::from_env() == Some(wgpu::PowerPreference::LowPower);
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::IntegratedGpu if saves_power => 0,
        DeviceType::DiscreteGpu => 1,
        DeviceType::IntegratedGpu => 2,
        DeviceType::VirtualGpu | DeviceType::Other => 3,
        DeviceType::Cpu => 4,
    });
    Mutex::new(adapters)
});

/// The adapters of this machine, the best first.
pub fn adapters() -> Vec<wgpu::AdapterInfo> {
    ADAPTERS.lock().iter().map(wgpu::Adapter::get_info).collect()
}

impl Gpu {
    /// Opens a new device on the `nth` of the adapters that `options` allow.
    pub fn open(options: &DeviceOptions, nth: usize) -> Result<Self, GpuError> {
        let adapters = ADAPTERS.lock();
        if adapters.is_empty() {
            return Err(GpuError::NoAdapter);
        }
        let wanted = options.adapter.clone().unwrap_or_default();
        let mut named =
            adapters.iter().filter(|adapter| adapter.get_info().name.to_lowercase().contains(&wanted.to_lowercase()));
        let Some(adapter) = named.nth(nth) else {
            return Err(GpuError::NoSuchAdapter {
                wanted,
                found: adapters.iter().map(|adapter| adapter.get_info().name).collect(),
            });
        };
        let mut descriptor = wgpu::DeviceDescriptor { label: Some("tenure"), ..Default::default() };
        if !options.portable_limits {
            descriptor.required_limits = adapter.limits();
            descriptor.required_features = adapter.features()
                & (Features::IMMEDIATES
                    | Features::SUBGROUP
                    | Features::SHADER_F16
                    | Features::PIPELINE_CACHE
                    | Features::TIMESTAMP_QUERY);
        } else if options.guarded {
            descriptor.required_limits.max_storage_buffers_per_shader_stage += 1;
        }
        let fragments = cooperative::fragments(adapter).filter(|_| !options.portable_limits && !options.no_cooperative);
        if fragments.is_some() {
            descriptor.required_features |= cooperative::FEATURES;
            #[allow(unsafe_code, reason = "wgpu gives cooperative matrices in no other way")]
            // SAFETY: only tenure's own template uses them, and is checked against the plain one first.
            let accepted = unsafe { wgpu::ExperimentalFeatures::enabled() };
            descriptor.experimental_features = accepted;
        }
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).map_err(GpuError::wgpu)?;
        let gpu = Self::with_fragments(device, queue, options, fragments);
        gpu.queue.watch_for_loss();
        Ok(gpu)
    }
}
