//! Runs a graph: finds its plan, takes its buffers, and sends all its dispatches in one pass of one submit.

use std::sync::Arc;

use lru::LruCache;
use rustc_hash::FxBuildHasher;
use tenure_compile::{Plan, Shader, Slot};
use tenure_graph::{Arguments, Graph};

use crate::bindings::{Bindings, UNIFORM_ALIGNMENT};
use crate::pipelines::{Parameters, Pipeline, Pipelines};
use crate::{Buffer, Gpu, GpuError, Readback};

/// The plan cache is bounded by the nodes of its graphs, since plans differ a thousandfold in size.
const MAX_CACHED_NODES: usize = 1 << 17;

struct Compiled {
    plan: Plan,
    pipelines: Vec<Arc<Pipeline>>,
}

/// The caches. Their lock is held from allocation to submit, so buffers are used in the order in which they are taken.
pub(crate) struct Runner {
    plans: LruCache<Graph, Arc<Compiled>, FxBuildHasher>,
    cached_nodes: usize,
    pipelines: Pipelines,
    bindings: Bindings,
    print_plans: bool,
}

impl Runner {
    pub fn new(debug: u8) -> Self {
        let (plans, pipelines) = (LruCache::unbounded_with_hasher(FxBuildHasher), Pipelines::new(debug >= 2));
        Self { plans, cached_nodes: 0, pipelines, bindings: Bindings::new(), print_plans: debug >= 1 }
    }

    fn compiled(&mut self, gpu: &Gpu, graph: &Graph) -> Result<Arc<Compiled>, GpuError> {
        if let Some(compiled) = self.plans.get(graph) {
            return Ok(compiled.clone());
        }
        let plan = Plan::new(graph, &gpu.target)?;
        gpu.queue.stats.lock().plans_built += 1;
        if self.print_plans {
            print_plan(graph, &plan);
        }
        let pipelines = plan.dispatches.iter().map(|dispatch| self.pipelines.get(&gpu.queue, dispatch));
        let compiled = Arc::new(Compiled { pipelines: pipelines.collect::<Result<_, _>>()?, plan });
        self.cached_nodes += graph.nodes().len();
        while self.cached_nodes > MAX_CACHED_NODES
            && let Some((evicted, _)) = self.plans.pop_lru()
        {
            self.cached_nodes -= evicted.nodes().len();
        }
        self.plans.put(graph.clone(), compiled.clone());
        Ok(compiled)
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
        eprintln!("  {family:8} {:>6} workgroups  {reads:?} -> {writes:?}", dispatch.grid.iter().product::<u32>());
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
        let Compiled { plan, pipelines } = &*compiled;
        let take = |slot: &Slot| match *slot {
            Slot::Input(input) => Ok(inputs[input].clone()),
            Slot::Scratch(capacity) => runner.take(self, capacity),
        };
        let slots: Vec<_> = plan.slots.iter().map(take).collect::<Result<_, _>>()?;
        runner.forget_retired(self);
        let staged_bytes = staged.iter().map(|&(_, bytes)| bytes).sum();
        let staging = (staged_bytes > 0).then(|| self.staging_buffer(staged_bytes)).transpose()?;

        let (mut immediates, mut uniforms) = (Vec::new(), Vec::new());
        let mut starts = Vec::with_capacity(pipelines.len());
        for (dispatch, pipeline) in plan.dispatches.iter().zip(pipelines) {
            let words = if pipeline.parameters == Parameters::Uniform { &mut uniforms } else { &mut immediates };
            starts.push(words.len());
            words.extend(dispatch.words.iter().map(|word| word.resolve(arguments)));
            uniforms.resize(uniforms.len().next_multiple_of(UNIFORM_ALIGNMENT / size_of::<u32>()), 0);
        }
        runner.bindings.upload_uniforms(&self.queue, &uniforms)?;
        let steps = plan.dispatches.iter().zip(pipelines);
        let groups =
            steps.clone().map(|(dispatch, pipeline)| runner.bindings.group(&self.queue, dispatch, pipeline, &slots));
        let groups: Vec<_> = groups.collect::<Result<_, _>>()?;

        let buffers: Vec<_> = plan.outputs.iter().map(|&slot| slots[slot].clone()).collect();
        let submission = self.queue.submit(|encoder| {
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

        let mut stats = self.queue.stats.lock();
        stats.dispatches += plan.dispatches.len() as u64;
        stats.workgroups +=
            plan.dispatches.iter().map(|dispatch| dispatch.grid.map(u64::from).iter().product::<u64>()).sum::<u64>();
        stats.buffers_taken += (plan.slots.len() - inputs.len()) as u64;
        drop(stats);
        Ok(Outputs { buffers, readback: staging.map(|buffer| Readback::new(self, buffer, staged_bytes, submission)) })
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
