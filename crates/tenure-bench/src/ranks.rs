//! The other processes of a run under `mpirun`. Without the feature `mpi` there are none.

use std::time::Duration;

#[cfg(not(feature = "mpi"))]
pub(crate) use alone::{Ranks, data_parallel};
use tenure::nn::Module;
use tenure::optim::{Algorithm, Optimizer};
use tenure::{Device, Result};
#[cfg(feature = "mpi")]
pub(crate) use together::{Ranks, data_parallel};

use crate::Settings;

#[cfg(feature = "mpi")]
mod together {
    use std::cell::RefCell;

    use tenure::distributed::{DataParallel, World};

    use super::*;
    use crate::Precision;

    thread_local! {
        /// How [`data_parallel`] finds the job, which workloads need not know of.
        static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
    }

    pub(crate) struct Ranks(World);

    impl Ranks {
        pub fn join() -> Result<Self> {
            World::init().inspect(|world| WORLD.set(Some(world.clone()))).map(Self)
        }

        pub fn count(&self) -> usize {
            self.0.size()
        }

        pub fn is_first(&self) -> bool {
            self.0.rank() == 0
        }

        pub fn device(&self) -> Result<Device> {
            self.0.device()
        }

        /// The first rank's `number`.
        pub fn follow_first(&self, number: u32) -> Result<u32> {
            Ok(self.0.gather(number.into())?[0] as u32)
        }

        /// The time so far in readback, reduction and upload.
        pub fn exchange_times(&self) -> [Duration; 3] {
            let stats = self.0.stats();
            [stats.readback, stats.reduce, stats.upload]
        }
    }

    impl Drop for Ranks {
        fn drop(&mut self) {
            WORLD.take();
        }
    }

    pub(crate) fn data_parallel<A: Algorithm>(
        model: &impl Module,
        optimizer: Optimizer<A>,
        settings: Settings,
    ) -> Result<Optimizer<A>> {
        match WORLD.with_borrow(Clone::clone) {
            Some(world) => DataParallel::new(&world).f16_wire(settings.wire == Precision::F16).wrap(model, optimizer),
            None => Ok(optimizer),
        }
    }
}

#[cfg(not(feature = "mpi"))]
mod alone {
    use super::*;

    pub(crate) struct Ranks;

    impl Ranks {
        pub fn join() -> Result<Self> {
            let is_launched = std::env::var_os("OMPI_COMM_WORLD_SIZE").is_some_and(|size| size != "1");
            tenure::ensure!(!is_launched, Distributed, "to run under `mpirun`, build this with the feature `mpi`");
            Ok(Self)
        }

        pub fn count(&self) -> usize {
            1
        }

        pub fn is_first(&self) -> bool {
            true
        }

        pub fn device(&self) -> Result<Device> {
            Device::best()
        }

        pub fn follow_first(&self, number: u32) -> Result<u32> {
            Ok(number)
        }

        pub fn exchange_times(&self) -> [Duration; 3] {
            Default::default()
        }
    }

    pub(crate) fn data_parallel<A: Algorithm>(
        _: &impl Module,
        optimizer: Optimizer<A>,
        _: Settings,
    ) -> Result<Optimizer<A>> {
        Ok(optimizer)
    }
}
