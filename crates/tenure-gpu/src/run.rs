//! Runs a graph: finds its plan, takes its buffers, and sends all its dispatches in one pass of one submit.

use std::sync::Arc;

use lru::LruCache;
use rustc_hash::FxBuildHasher;
use tenure_compile::{Plan, Shader, Slot, Target};
use tenure_graph::{Arguments, DType, Graph, Node};

use crate::bindings::{Bindings, UNIFORM_ALIGNMENT};
use crate::disk_cache::DiskCache;
use crate::pipelines::{Parameters, Pipeline, Pipelines};
use crate::queue::Queue;
use crate::{Buffer, DeviceOptions, Gpu, GpuError, Readback, Stats, cooperative};

/// The plan cache is bounded by the nodes of its graphs, since plans differ a thousandfold in size.
const MAX_CACHED_NODES: usize = 1 << 17;

pub(crate) struct Compiled {
    plan: Plan,
    pipelines: Vec<Arc<Pipeline>>,
    /// What each run adds to the device's counts.
    counts: Stats,
}

/// The caches. Their lock is held from allocation to submit, so buffers are used in the order in which they are taken.
pub(crate) struct Runner {
    plans: LruCache<Graph, Arc<Compiled>, FxBuildHasher>,
    cached_nodes: usize,
    pipelines: Pipelines,
    bindings: Bindings,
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
        let plan = Plan::new(graph, target)?;
        gpu.queue.stats.lock().plans_built += 1;
        if self.print_plans {
            print_plan(graph, &plan);
        }
        let pipelines = self.pipelines.get(&gpu.queue, if gpu.model.is_some() { &[] } else { &plan.dispatches })?;
        Ok(Compiled { counts: Stats::of_run(&plan, gpu.model.as_ref()), pipelines, plan })
    }

    pub fn launch(
        &mut self,
        gpu: &Gpu,
        compiled: &Compiled,
        arguments: &Arguments,
        inputs: &[Buffer],
        staged: &[(usize, u64)],
    ) -> Result<Outputs, GpuError> {
        let Compiled { plan, pipelines, counts } = compiled;
        let take = |slot: &Slot| match *slot {
            Slot::Input(input) => Ok(inputs[input].clone()),
            Slot::Scratch(capacity) => self.take(gpu, capacity),
        };
        let slots: Vec<_> = plan.slots.iter().map(take).collect::<Result<_, _>>()?;
        self.forget_retired(gpu);
        let buffers: Vec<_> = plan.outputs.iter().map(|&slot| slots[slot].clone()).collect();
        if gpu.model.is_some() {
            gpu.queue.stats.lock().add_run(counts);
            return Ok(Outputs { buffers, readback: None });
        }
        let staged_bytes = staged.iter().map(|&(_, bytes)| bytes).sum();
        let staging = (staged_bytes > 0).then(|| gpu.staging_buffer(staged_bytes)).transpose()?;

        let (mut immediates, mut uniforms) = (Vec::new(), Vec::new());
        let mut starts = Vec::with_capacity(pipelines.len());
        for (dispatch, pipeline) in plan.dispatches.iter().zip(pipelines) {
            let words = if pipeline.parameters == Parameters::Uniform { &mut uniforms } else { &mut immediates };
            starts.push(words.len());
            words.extend(dispatch.words.iter().map(|word| word.resolve(arguments)));
            uniforms.resize(uniforms.len().next_multiple_of(UNIFORM_ALIGNMENT / size_of::<u32>()), 0);
        }
        self.bindings.upload_uniforms(&gpu.queue, &uniforms)?;
        let steps = plan.dispatches.iter().zip(pipelines);
        let groups =
            steps.clone().map(|(dispatch, pipeline)| self.bindings.group(&gpu.queue, dispatch, pipeline, &slots));
        let groups: Vec<_> = groups.collect::<Result<_, _>>()?;

        let submission = gpu.queue.submit(|encoder| {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for (((dispatch, pipeline), group), start) in steps.zip(&groups).zip(starts) {
                pass.set_pipeline(&pipeline.raw);
                if pipeline.parameters == Parameters::Uniform {
                    pass.set_bind_group(0, group, &[(start * size_of::<u32>()) as u32]);
                } else {
                    pass.set_bind_group(0, group, &[]);
                    if !dispatch.words.is_empty() {
                        pass.set_immediates(0, bytemuck::cast_slice(&immediates[start..][..dispatch.words.len()]));
                    }
                }
                pass.dispatch_workgroups(dispatch.grid[0], dispatch.grid[1], dispatch.grid[2]);
            }
            drop(pass);
            if let Some(staging) = &staging {
                let mut at = 0;
                for &(output, bytes) in staged {
                    encoder.copy_buffer_to_buffer(buffers[output].raw(), 0, staging.raw(), at, bytes);
                    at += bytes;
                }
            }
        })?;

        gpu.queue.stats.lock().add_run(counts);
        Ok(Outputs { buffers, readback: staging.map(|buffer| Readback::new(gpu, buffer, staged_bytes, submission)) })
    }

    /// Takes a buffer, if need be with the memory of the idle ones.
    pub fn take(&mut self, gpu: &Gpu, capacity: u64) -> Result<Buffer, GpuError> {
        gpu.storage.take(capacity).or_else(|_| {
            gpu.storage.release_idle();
            self.forget_retired(gpu);
            gpu.queue.drain()?;
            gpu.storage.take(capacity)
        })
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
        let family = if let Shader::Generated(kernel) = &dispatch.shader { kernel.family() } else { "custom" };
        let slots =
            |writable| dispatch.bindings.iter().filter(move |range| range.writable == writable).map(|range| range.slot);
        let (reads, writes): (Vec<_>, Vec<_>) = (slots(false).collect(), slots(true).collect());
        let (groups, kib, mflop) =
            (dispatch.grid.iter().product::<u32>(), dispatch.cost.bytes >> 10, dispatch.cost.flops / 1_000_000);
        eprintln!("  {family:9} {groups:>6} workgroups {kib:>8} KiB {mflop:>6} MFLOP  {reads:?} -> {writes:?}");
    }
}

/// The results of a graph.
pub struct Outputs {
    /// The buffer of each held node that was computed, in node order. It may be that of an input that was not held.
    pub buffers: Vec<Buffer>,
    /// The staged outputs, one after another.
    pub readback: Option<Readback>,
}

impl Gpu {
    /// Submits `graph`, and does not wait for it. Nothing is changed unless it succeeds.
    ///
    /// `staged` lists outputs, each with a number of bytes, that the same submit copies towards the host.
    pub fn run(
        &self,
        graph: &Graph,
        arguments: &Arguments,
        inputs: &[Buffer],
        staged: &[(usize, u64)],
    ) -> Result<Outputs, GpuError> {
        let mut runner = self.runner.lock();
        let compiled = runner.compiled(self, graph)?;
        runner.launch(self, &compiled, arguments, inputs, staged)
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
