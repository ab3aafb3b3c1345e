//! The test mode for shaders that run unchecked. Everything outside a tensor's own elements is a guard zone, and every
//! buffer starts full of poison, so that a read of something that was never written shows in the result.

use tenure_compile::{Plan, Slot};

use crate::run::Runner;
use crate::{Buffer, Gpu, GpuError};

/// A NaN as an `f32` and as two `f16`s, and far out of range as an index.
const POISON: u32 = 0x7fc0_7fc0;

impl Gpu {
    pub(crate) fn poison(&self, buffer: &Buffer) -> Result<(), GpuError> {
        self.queue.write(buffer.raw(), bytemuck::cast_slice(&vec![POISON; buffer.raw().size() as usize / 4]))
    }

    pub(crate) fn alarm(&self, runner: &mut Runner) -> Result<Buffer, GpuError> {
        let alarm = runner.storage(self, self.capacity(Slot::ALARM_BYTES)?)?;
        self.queue.write(alarm.raw(), &[0; Slot::ALARM_BYTES as usize]).map(|()| alarm)
    }

    /// Waits for `plan`, and fails if one of its kernels strayed.
    pub(crate) fn check_alarm(&self, runner: &mut Runner, plan: &Plan, slots: &[Buffer]) -> Result<(), GpuError> {
        for (_, alarm) in plan.slots.iter().zip(slots).filter(|(slot, _)| **slot == Slot::Alarm) {
            let words = self.start_download(runner, alarm, 0..Slot::ALARM_BYTES)?.read(<[u32]>::to_vec)?;
            if let Some(dispatch) = (words[0] as usize).checked_sub(1) {
                let family = plan.dispatches.get(dispatch).map_or("unknown", |dispatch| dispatch.shader.family());
                return Err(GpuError::OutOfBounds { family, dispatch, index: words[1], length: words[2] });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tenure_graph::{Arguments, DType, Graph, Layout, Op, Pointwise};

    use crate::{DeviceOptions, Gpu, GpuError, Request};

    #[test]
    fn a_read_one_past_the_end_is_reported_and_new_buffers_hold_poison() {
        let gpu = Gpu::open(&DeviceOptions { guarded: true, ..DeviceOptions::default() }, 0).unwrap();
        let inputs = [gpu.upload(bytemuck::cast_slice(&[1f32; 7])).unwrap()];
        let negate = |offset: usize| {
            let (mut graph, mut arguments) = (Graph::default(), Arguments::default());
            graph.push((Op::Input, DType::F32, 7), true, [], &mut arguments);
            let view = Layout::from_dims([(5, 1)], offset);
            graph.push((Op::Map(Pointwise::Neg), DType::F32, 5), true, [(0, &view)], &mut arguments);
            gpu.run(&graph, &Request::new(&arguments, &inputs))
        };
        let (outputs, mut words) = (negate(2).unwrap(), Vec::new());
        gpu.download(&outputs.buffers[0], 16..24, |piece| words.extend_from_slice(piece)).unwrap();
        assert_eq!(words, [(-1f32).to_bits(), super::POISON]);
        assert!(matches!(negate(3), Err(GpuError::OutOfBounds { family: "map", index: 7, length: 7, .. })));
    }
}
