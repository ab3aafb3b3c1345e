//! Runs a plan: takes its buffers, and sends its dispatches in one pass of as few submits as may be.

use std::ops::Range;

use smallvec::SmallVec;
use tenure_compile::{Plan, Slot};
use tenure_graph::Arguments;

use crate::bindings::UNIFORM_ALIGNMENT;
use crate::pipelines::Parameters;
use crate::run::{Compiled, Runner};
use crate::timing::{MAX_TIMED_DISPATCHES, Stopwatch};
use crate::{Buffer, Gpu, GpuError, Readback, Timing, Transfer};

/// What one run of a graph is given, and what it is to send back.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The graph's constants and offsets.
    pub arguments: &'a Arguments,
    /// The buffer of each input node.
    pub inputs: &'a [Buffer],
    /// Small outputs, each with a number of bytes, that are copied towards the host together at the end.
    pub staged: &'a [(usize, u64)],
    /// Outputs, likewise, that each end a submit and set out for the host as soon as they are computed.
    pub early: &'a [(usize, u64)],
    /// Whether to time each dispatch.
    pub timed: bool,
}

impl<'a> Request<'a> {
    /// A run that sends nothing back.
    pub fn new(arguments: &'a Arguments, inputs: &'a [Buffer]) -> Self {
        Self { arguments, inputs, staged: &[], early: &[], timed: false }
    }
}

/// The results of a graph.
#[derive(Default)]
pub struct Outputs {
    /// The buffer of each held node that was computed, in node order. It may be that of an input that was not held.
    pub buffers: Vec<Buffer>,
    /// The staged outputs, one after another.
    pub readback: Option<Readback>,
    /// The early outputs. A device that only estimates gives none.
    pub early: Vec<Option<Transfer>>,
    /// The plan and its times, if they were asked for.
    pub timing: Option<Timing>,
}

/// The dispatches of one run, with their bind groups and parameters.
struct Commands<'a> {
    compiled: &'a Compiled,
    groups: Vec<wgpu::BindGroup>,
    immediates: Vec<u32>,
    /// Where each dispatch's words start, among the immediates or in the uniform buffer.
    starts: Vec<usize>,
}

impl Commands<'_> {
    fn encode(&self, mut pass: wgpu::ComputePass, positions: Range<usize>) {
        for position in positions {
            let (dispatch, pipeline) = (&self.compiled.plan.dispatches[position], &self.compiled.pipelines[position]);
            let (group, start) = (&self.groups[position], self.starts[position]);
            pass.set_pipeline(&pipeline.raw);
            if pipeline.parameters == Parameters::Uniform {
                pass.set_bind_group(0, group, &[(start * size_of::<u32>()) as u32]);
            } else {
                pass.set_bind_group(0, group, &[]);
                if !dispatch.words.is_empty() {
                    pass.set_immediates(0, bytemuck::cast_slice(&self.immediates[start..][..dispatch.words.len()]));
                }
            }
            pass.dispatch_workgroups(dispatch.grid[0], dispatch.grid[1], dispatch.grid[2]);
        }
    }
}

/// How many dispatches have run when each of the `early` outputs is complete.
fn completions(plan: &Plan, early: &[(usize, u64)]) -> Vec<usize> {
    if early.is_empty() {
        return Vec::new();
    }
    let mut written = vec![plan.dispatches.len(); plan.slots.len()];
    for (position, dispatch) in plan.dispatches.iter().enumerate() {
        dispatch.slots(true).for_each(|slot| written[slot] = position + 1);
    }
    early.iter().map(|&(output, _)| written[plan.outputs[output]]).collect()
}

/// The bytes of each buffer that `plan` takes, with the last node of the first kernel that writes it.
fn needs(plan: &Plan) -> Vec<(usize, u64)> {
    let mut makers = vec![None; plan.slots.len()];
    for dispatch in plan.dispatches.iter().rev() {
        dispatch.slots(true).for_each(|slot| makers[slot] = dispatch.nodes.last().copied());
    }
    let need = |(slot, maker): (&Slot, Option<usize>)| match *slot {
        Slot::Scratch(capacity) => Some((maker?, capacity)),
        _ => None,
    };
    plan.slots.iter().zip(makers).filter_map(need).collect()
}

impl Runner {
    pub fn launch(&mut self, gpu: &Gpu, compiled: &Compiled, request: &Request) -> Result<Outputs, GpuError> {
        let plan = &compiled.plan;
        let _span = tracing::debug_span!("submit", dispatches = plan.dispatches.len()).entered();
        let take = |slot: &Slot| match *slot {
            Slot::Input(input) => Ok(request.inputs[input].clone()),
            Slot::Scratch(capacity) => self.storage(gpu, capacity),
            Slot::Alarm => gpu.alarm(self),
        };
        let slots: Vec<_> = match plan.slots.iter().map(take).collect() {
            Err(GpuError::OutOfMemory { wanted, live, limit, .. }) => {
                return Err(GpuError::OutOfMemory { wanted, live, limit, needs: needs(plan) });
            }
            taken => taken?,
        };
        self.forget_retired(gpu);
        let mut outputs = Outputs {
            buffers: plan.outputs.iter().map(|&slot| slots[slot].clone()).collect(),
            early: request.early.iter().map(|_| None).collect(),
            timing: request.timed.then(|| Timing::new(gpu, plan.clone())),
            readback: None,
        };
        if gpu.model.is_none() {
            let commands = self.commands(gpu, compiled, request.arguments, &slots)?;
            self.submit(gpu, &commands, request, &mut outputs)?;
            if gpu.target.guarded {
                gpu.check_alarm(self, plan, &slots)?;
            }
        } else {
            gpu.queue.stats.lock().submits += compiled.submit_ends.len() as u64;
        }
        gpu.queue.stats.lock().add_run(&compiled.counts);
        Ok(outputs)
    }

    fn commands<'a>(
        &mut self,
        gpu: &Gpu,
        compiled: &'a Compiled,
        arguments: &Arguments,
        slots: &[Buffer],
    ) -> Result<Commands<'a>, GpuError> {
        let steps = compiled.plan.dispatches.iter().zip(&compiled.pipelines);
        let (mut immediates, mut uniforms, mut starts) = (Vec::new(), Vec::new(), Vec::with_capacity(steps.len()));
        for (position, (dispatch, pipeline)) in steps.clone().enumerate() {
            let words = if pipeline.parameters == Parameters::Uniform { &mut uniforms } else { &mut immediates };
            starts.push(words.len());
            words.extend(dispatch.words.iter().map(|word| word.resolve(arguments, position)));
            uniforms.resize(uniforms.len().next_multiple_of(UNIFORM_ALIGNMENT / size_of::<u32>()), 0);
        }
        self.bindings.upload_uniforms(&gpu.queue, &uniforms)?;
        let groups = steps.map(|(dispatch, pipeline)| self.bindings.group(&gpu.queue, dispatch, pipeline, slots));
        Ok(Commands { compiled, groups: groups.collect::<Result<_, _>>()?, immediates, starts })
    }

    /// Everything is allocated before the first submit, since that may overwrite inputs.
    fn submit(
        &mut self,
        gpu: &Gpu,
        commands: &Commands,
        request: &Request,
        outputs: &mut Outputs,
    ) -> Result<(), GpuError> {
        let Compiled { plan, submit_ends, .. } = commands.compiled;
        let (count, completions) = (plan.dispatches.len(), completions(plan, request.early));
        let timed = request.timed && gpu.has_timestamps();
        let mut ends: SmallVec<[usize; 4]> = submit_ends.iter().chain(&completions).copied().collect();
        if timed {
            ends.extend((MAX_TIMED_DISPATCHES..count).step_by(MAX_TIMED_DISPATCHES));
        }
        ends.sort_unstable();
        ends.dedup();
        let parts = || [0].iter().chain(&ends).zip(&ends).map(|(&start, &end)| start..end);

        let staged_bytes = request.staged.iter().map(|&(_, bytes)| bytes).sum();
        let mut staging = (staged_bytes > 0).then(|| self.staging(gpu, staged_bytes)).transpose()?;
        let early = request.early.iter().map(|&(_, bytes)| self.staging(gpu, bytes)).collect::<Result<Vec<_>, _>>()?;
        let watches =
            parts().filter(|part| timed && !part.is_empty()).map(|part| Stopwatch::new(gpu, self, part.len()));
        let mut watches = watches.collect::<Result<Vec<_>, _>>()?.into_iter();

        for part in parts() {
            let (watch, staging) = (watches.next(), staging.take_if(|_| part.end == count));
            let complete = (0..early.len()).filter(|&place| completions[place] == part.end);
            let submission = gpu.queue.submit_part(part.start > 0, |encoder| {
                match &watch {
                    None => commands.encode(encoder.begin_compute_pass(&Default::default()), part.clone()),
                    Some(watch) => {
                        watch.time(encoder, |pass, nth| commands.encode(pass, part.start + nth..part.start + nth + 1))
                    }
                }
                let mut copy = |(output, bytes): (usize, u64), to: &Buffer, at: u64| {
                    encoder.copy_buffer_to_buffer(outputs.buffers[output].raw(), 0, to.raw(), at, bytes);
                    at + bytes
                };
                complete.clone().for_each(|place| _ = copy(request.early[place], &early[place], 0));
                if let Some(staging) = &staging {
                    request.staged.iter().fold(0, |at, &output| copy(output, staging, at));
                }
            })?;
            let transfer = |buffer, bytes| Transfer::new(gpu, buffer, bytes, submission.clone());
            for place in complete {
                outputs.early[place] = Some(transfer(early[place].clone(), request.early[place].1));
            }
            outputs.readback = staging.map(|buffer| Readback::new(transfer(buffer, staged_bytes)));
            if let Some((timing, watch)) = outputs.timing.as_mut().zip(watch) {
                timing.stamps.push(transfer(watch.staging, watch.resolved.size()));
            }
        }
        Ok(())
    }
}
