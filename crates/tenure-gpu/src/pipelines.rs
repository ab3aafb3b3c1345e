//! Compiles shaders and keeps their pipelines.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tenure_compile::{Dispatch, Kernel, Shader};

use crate::GpuError;
use crate::disk_cache::DiskCache;
use crate::queue::Queue;

const MAX_PIPELINES: NonZeroUsize = NonZeroUsize::new(2048).unwrap();

/// How a shader's parameters reach it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Parameters {
    Immediate { bytes: u32 },
    Uniform,
}

pub(crate) struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    pub parameters: Parameters,
}

pub(crate) struct Pipelines {
    generated: LruCache<Kernel, Arc<Pipeline>, FxBuildHasher>,
    custom: Vec<Arc<Pipeline>>,
    custom_ids: FxHashMap<(String, usize), u32>,
    disk: Option<DiskCache>,
    print_shaders: bool,
}

impl Pipelines {
    pub fn new(disk: Option<DiskCache>, print_shaders: bool) -> Self {
        let generated = LruCache::with_hasher(MAX_PIPELINES, FxBuildHasher);
        Self { generated, custom: Vec::new(), custom_ids: FxHashMap::default(), disk, print_shaders }
    }

    /// The pipeline of each dispatch. The new ones are compiled in parallel.
    pub fn get(&mut self, queue: &Queue, dispatches: &[Dispatch]) -> Result<Vec<Arc<Pipeline>>, GpuError> {
        let (mut known, mut missing) = (Vec::with_capacity(dispatches.len()), FxHashMap::default());
        for dispatch in dispatches {
            known.push(match &dispatch.shader {
                Shader::Custom(id) => Ok(self.custom[*id as usize].clone()),
                Shader::Generated(kernel) => self.generated.get(kernel).cloned().ok_or(kernel),
            });
            missing.extend(known.last().and_then(|known| known.as_ref().err()).map(|&kernel| (kernel, dispatch)));
        }
        let mut compiled = FxHashMap::default();
        if !missing.is_empty() {
            let (start, _span) = (Instant::now(), tracing::info_span!("compile", kernels = missing.len()).entered());
            let threads = missing.len().min(std::thread::available_parallelism().map_or(1, NonZeroUsize::get));
            let (jobs, done) = (Mutex::new(missing.into_iter()), Mutex::new(Vec::new()));
            let work = || {
                for (kernel, dispatch) in std::iter::from_fn(|| jobs.lock().next()) {
                    let pipeline = self.compile(queue, kernel, dispatch);
                    done.lock().push(pipeline.map(|pipeline| (kernel, Arc::new(pipeline))));
                }
            };
            // Not a work-stealing pool, whose waiting thread could take up a task that needs the locks that it holds.
            std::thread::scope(|scope| {
                (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
                work();
            });
            compiled = done.into_inner().into_iter().collect::<Result<_, _>>()?;
            compiled.iter().for_each(|(&kernel, pipeline)| _ = self.generated.put(kernel.clone(), pipeline.clone()));
            self.disk.iter_mut().for_each(|disk| disk.note_compile(start.elapsed()));
        }
        Ok(known.into_iter().map(|known| known.unwrap_or_else(|kernel| compiled[kernel].clone())).collect())
    }

    fn compile(&self, queue: &Queue, kernel: &Kernel, dispatch: &Dispatch) -> Result<Pipeline, GpuError> {
        let source = kernel.wgsl();
        if self.print_shaders {
            eprintln!("{source}");
        }
        let bytes = dispatch.words.len() * size_of::<u32>();
        let parameters =
            if kernel.uses_immediates() { Parameters::Immediate { bytes: bytes as u32 } } else { Parameters::Uniform };
        let module = queue.checked(|| unchecked_module(&queue.device, kernel.family(), &source))?;
        let writable = dispatch.bindings.iter().map(|binding| binding.writable);
        queue.checked(|| create(queue, &module, writable, parameters, false, self.disk.as_ref()))
    }

    pub fn custom_source(&self, id: u32) -> &str {
        self.custom_ids.iter().find(|(_, known)| **known == id).map_or("", |((source, _), _)| source)
    }

    /// Compiles a user's shader, with all of wgpu's checks, and gives its number.
    pub fn register(&mut self, queue: &Queue, source: &str, inputs: usize) -> Result<u32, GpuError> {
        let key = (source.to_owned(), inputs);
        if let Some(&id) = self.custom_ids.get(&key) {
            return Ok(id);
        }
        let refused = |error: wgpu::Error| GpuError::Shader(error.to_string());
        let descriptor =
            wgpu::ShaderModuleDescriptor { label: Some("custom"), source: wgpu::ShaderSource::Wgsl(source.into()) };
        // The error of a refused module only says to ask the module for naga's messages.
        let (module, error) = queue.scoped(|| queue.device.create_shader_module(descriptor));
        if let Some(error) = error {
            let messages = pollster::block_on(module.get_compilation_info()).messages;
            return Err(messages.into_iter().next().map_or(refused(error), |first| GpuError::Shader(first.message)));
        }
        let writable = (0..=inputs).map(|binding| binding == inputs);
        let (pipeline, error) =
            queue.scoped(|| create(queue, &module, writable, Parameters::Immediate { bytes: 0 }, true, None));
        error.map(refused).map_or(Ok(()), Err)?;
        self.custom.push(Arc::new(pipeline));
        Ok(*self.custom_ids.entry(key).or_insert(self.custom.len() as u32 - 1))
    }
}

#[allow(unsafe_code, reason = "wgpu's checks would sit in the innermost loops")]
fn unchecked_module(device: &wgpu::Device, label: &str, source: &str) -> wgpu::ShaderModule {
    let descriptor =
        wgpu::ShaderModuleDescriptor { label: Some(label), source: wgpu::ShaderSource::Wgsl(source.into()) };
    // SAFETY: the source is one of tenure's templates. Each guards its own edges, clamps indices that come from data,
    // divides only by sizes that are not zero, and has only loops that count up to a parameter.
    unsafe { device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked()) }
}

fn create(
    queue: &Queue,
    module: &wgpu::ShaderModule,
    writable: impl Iterator<Item = bool>,
    parameters: Parameters,
    zero_initialize_workgroup_memory: bool,
    disk: Option<&DiskCache>,
) -> Pipeline {
    use wgpu::BufferBindingType::{Storage, Uniform};
    let kinds = writable
        .map(|writable| Storage { read_only: !writable })
        .chain((parameters == Parameters::Uniform).then_some(Uniform));
    let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: ty == Uniform, min_binding_size: None },
        count: None,
    };
    let entries: Vec<_> = (0..).zip(kinds).map(entry).collect();
    let device = &queue.device;
    let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
    let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        label: None,
        bind_group_layouts: &[Some(&layout)],
        immediate_size: if let Parameters::Immediate { bytes } = parameters { bytes } else { 0 },
    });
    let raw = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: Some(&pipeline_layout),
        module,
        entry_point: None,
        compilation_options: wgpu::PipelineCompilationOptions { constants: &[], zero_initialize_workgroup_memory },
        cache: disk.map(|disk| &disk.raw),
    });
    queue.stats.lock().pipelines_created += 1;
    Pipeline { raw, layout, parameters }
}
