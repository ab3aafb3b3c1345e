//! Finds or makes the plan of a graph, with its pipelines.

use std::sync::Arc;

use lru::LruCache;
use rustc_hash::FxBuildHasher;
use tenure_compile::{Plan, Shader, Target};
use tenure_graph::{DType, Graph, Node};

use crate::bindings::Bindings;
use crate::disk_cache::DiskCache;
use crate::pipelines::{Pipeline, Pipelines};
use crate::pool::Pool;
use crate::queue::Queue;
use crate::{Buffer, DeviceOptions, Gpu, GpuError, Outputs, Request, Stats, cooperative};

/// The plan cache is bounded by the nodes of its graphs, since plans differ a thousandfold in size.
const MAX_CACHED_NODES: usize = 1 << 17;

pub(crate) struct Compiled {
    pub plan: Arc<Plan>,
    pub pipelines: Vec<Arc<Pipeline>>,
    pub submit_ends: Vec<usize>,
    /// What each run adds to the device's counts.
    pub counts: Stats,
}

/// The caches. Their lock is held from allocation to submit, so buffers are used in the order in which they are taken.
pub(crate) struct Runner {
    plans: LruCache<Graph, Arc<Compiled>, FxBuildHasher>,
    cached_nodes: usize,
    pipelines: Pipelines,
    pub bindings: Bindings,
    /// Whether cooperative matrices passed their check, once a plan has wanted them.
    trusts_fragments: Option<bool>,
    print_plans: bool,
}

impl Runner {
    pub fn new(queue: &Queue, options: &DeviceOptions) -> Self {
        let disk = options.cache.as_ref().and_then(|folder| DiskCache::open(queue, folder));
        Self {
            plans: LruCache::unbounded_with_hasher(FxBuildHasher),
            cached_nodes: 0,
            pipelines: Pipelines::new(disk, options.debug >= 2),
            bindings: Bindings::new(),
            trusts_fragments: options.estimate.as_ref().map(|_| true),
            print_plans: options.debug >= 1,
        }
    }

    fn compiled(&mut self, gpu: &Gpu, graph: &Graph) -> Result<Arc<Compiled>, GpuError> {
        if let Some(compiled) = self.plans.get(graph) {
            return Ok(compiled.clone());
        }
        let compiled = Arc::new(self.compile_trusted(gpu, graph)?);
        self.cached_nodes += graph.nodes().len();
        while self.cached_nodes > MAX_CACHED_NODES
            && let Some((evicted, _)) = self.plans.pop_lru()
        {
            self.cached_nodes -= evicted.nodes().len();
        }
        self.plans.put(graph.clone(), compiled.clone());
        Ok(compiled)
    }

    /// Compiles with cooperative matrices, unless they fail their check or the driver refuses one of their kernels.
    fn compile_trusted(&mut self, gpu: &Gpu, graph: &Graph) -> Result<Compiled, GpuError> {
        let is_half_product = |node: &Node| node.op.is_product() && node.dtype == DType::F16;
        if gpu.target.fragments.is_some() && graph.nodes().iter().any(is_half_product) {
            if self.trusts_fragments.is_none() {
                self.trusts_fragments = Some(cooperative::agrees(gpu, self)?);
            }
            match (self.trusts_fragments == Some(true)).then(|| self.compile(gpu, graph, &gpu.target)) {
                None | Some(Err(GpuError::Wgpu(_))) => self.trusts_fragments = Some(false),
                Some(result) => return result,
            }
        }
        self.compile(gpu, graph, &Target { fragments: None, ..gpu.target })
    }

    pub fn compile(&mut self, gpu: &Gpu, graph: &Graph, target: &Target) -> Result<Compiled, GpuError> {
        let span = tracing::debug_span!("plan", nodes = graph.nodes().len());
        let plan = Arc::new(span.in_scope(|| Plan::new(graph, target))?);
        gpu.queue.stats.lock().plans_built += 1;
        if self.print_plans {
            print_plan(graph, &plan);
        }
        let pipelines = self.pipelines.get(&gpu.queue, if gpu.model.is_some() { &[] } else { &plan.dispatches })?;
        Ok(Compiled {
            counts: Stats::of_run(&plan, gpu.model.as_ref()),
            submit_ends: plan.submit_ends(),
            pipelines,
            plan,
        })
    }

    /// Takes a buffer of `pool`, if need be with the memory of all idle ones.
    pub fn take(&mut self, gpu: &Gpu, pool: &Arc<Pool>, capacity: u64) -> Result<Buffer, GpuError> {
        pool.take(capacity).or_else(|_| {
            gpu.storage.release_idle();
            gpu.staging.release_idle();
            self.forget_retired(gpu);
            gpu.queue.drain()?;
            pool.take(capacity)
        })
    }

    /// Takes a buffer for a tensor.
    pub fn storage(&mut self, gpu: &Gpu, capacity: u64) -> Result<Buffer, GpuError> {
        let buffer = self.take(gpu, &gpu.storage, capacity)?;
        if gpu.target.guarded {
            gpu.poison(&buffer)?;
        }
        Ok(buffer)
    }

    /// Takes a buffer that carries `bytes` to the host.
    pub fn staging(&mut self, gpu: &Gpu, bytes: u64) -> Result<Buffer, GpuError> {
        self.take(gpu, &gpu.staging, bytes.next_power_of_two().max(256))
    }

    pub fn forget_retired(&mut self, gpu: &Gpu) {
        self.bindings.forget(gpu.storage.take_retired());
        gpu.staging.take_retired();
    }
}

fn print_plan(graph: &Graph, plan: &Plan) {
    eprintln!(
        "tenure: {} nodes in {} dispatches and {} buffers",
        graph.nodes().len(),
        plan.dispatches.len(),
        plan.slots.len()
    );
    for dispatch in &plan.dispatches {
        let (family, [reads, writes]) =
            (dispatch.shader.family(), [false, true].map(|written| Vec::from_iter(dispatch.slots(written))));
        let (groups, kib, mflop) =
            (dispatch.grid.iter().product::<u32>(), dispatch.cost.bytes >> 10, dispatch.cost.flops / 1_000_000);
        eprintln!("  {family:9} {groups:>6} workgroups {kib:>8} KiB {mflop:>6} MFLOP  {reads:?} -> {writes:?}");
    }
}

impl Gpu {
    /// Submits `graph`, and does not wait for it. Nothing is changed unless it succeeds.
    pub fn run(&self, graph: &Graph, request: &Request) -> Result<Outputs, GpuError> {
        let mut runner = self.runner.lock();
        let compiled = runner.compiled(self, graph)?;
        runner.launch(self, &compiled, request)
    }

    /// The WGSL of a shader in one of this device's plans.
    pub fn source(&self, shader: &Shader) -> String {
        match shader {
            Shader::Generated(kernel) => kernel.wgsl(),
            Shader::Custom(id) => self.runner.lock().pipelines.custom_source(*id).to_owned(),
        }
    }

    /// Compiles a user's shader, which reads `inputs` storage buffers and writes the next, and gives its number.
    pub fn register_shader(&self, source: &str, inputs: usize) -> Result<u32, GpuError> {
        if inputs >= self.target.max_bindings {
            let (needed, limit, bytes) =
                (inputs.saturating_add(1), self.target.max_bindings, self.target.max_binding_bytes);
            return Err(tenure_compile::PlanError::Bindings { needed, limit, bytes }.into());
        }
        self.runner.lock().pipelines.register(&self.queue, source, inputs)
    }

    /// The most bytes that one binding can cover.
    pub fn max_binding_bytes(&self) -> u64 {
        self.target.binding_bytes()
    }
}
