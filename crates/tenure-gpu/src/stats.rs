use std::time::Duration;

use tenure_compile::{Dispatch, Plan, Slot};

use crate::DeviceModel;

/// Counts since a device was opened, and the memory that it holds now.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// Tensor::rand([100], &device).to_vec::<f32>()?;
/// assert_eq!(device.stats().dispatches, 1);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Batches of commands sent to the queue.
    pub submits: u64,
    /// Kernels launched.
    pub dispatches: u64,
    /// Workgroups launched.
    pub workgroups: u64,
    /// Dispatches that had to wait for those before them.
    pub barriers: u64,
    /// Bytes that kernels read and wrote, with each element counted once for each dispatch.
    pub bytes_moved: u64,
    /// The multiplications and additions of tiled products.
    pub flops: u64,
    /// Those of them that cooperative matrices did.
    pub cooperative_flops: u64,
    /// On a device that only [estimates](crate::DeviceOptions::estimate), the time that its model gives.
    pub estimated: Duration,
    /// Graphs that were planned because no plan for them was cached.
    pub plans_built: u64,
    /// Shaders compiled.
    pub pipelines_created: u64,
    /// Bind groups made because none was cached.
    pub bind_groups_created: u64,
    /// Buffers made because the pool had none.
    pub buffers_created: u64,
    /// Buffers that results and temporaries took, from the pool or new.
    pub buffers_taken: u64,
    /// Time that the thread which asks has spent waiting for any device.
    pub waited: Duration,
    /// Bytes in buffers that something holds.
    pub live_bytes: u64,
    /// Bytes in idle buffers that are kept for reuse.
    pub pooled_bytes: u64,
    /// The most that live and idle buffers have held together.
    pub peak_bytes: u64,
}

impl Stats {
    /// What one run of `plan` adds.
    pub(crate) fn of_run(plan: &Plan, model: Option<&DeviceModel>) -> Self {
        let total = |count: fn(&Dispatch) -> u64| plan.dispatches.iter().map(count).sum();
        Self {
            dispatches: plan.dispatches.len() as u64,
            workgroups: total(|dispatch| dispatch.grid.map(u64::from).iter().product()),
            barriers: plan.barriers().filter(|&waits| waits).count() as u64,
            bytes_moved: total(|dispatch| dispatch.cost.bytes),
            flops: total(|dispatch| dispatch.cost.flops),
            cooperative_flops: total(|dispatch| if dispatch.cost.cooperative { dispatch.cost.flops } else { 0 }),
            estimated: model.map(|model| model.time(plan)).unwrap_or_default(),
            buffers_taken: plan.slots.iter().filter(|slot| matches!(slot, Slot::Scratch(_))).count() as u64,
            ..Self::default()
        }
    }

    pub(crate) fn add_run(&mut self, run: &Self) {
        macro_rules! add {
            ($($count:ident)*) => { $(self.$count += run.$count;)* };
        }
        add!(dispatches workgroups barriers bytes_moved flops cooperative_flops estimated buffers_taken);
    }
}
