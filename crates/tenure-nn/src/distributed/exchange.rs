//! What an optimizer exchanges at each step.
//!
//! `backward` only records, so nothing is exchanged until something needs the mean: a step, or clipping. The whole
//! backward is then planned with its buckets, each of which leaves the device as soon as it is full.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tenure_core::{Device, Result, Tensor, Update, ensure, no_grad};

use super::buckets::Buckets;
use super::link::Link;
use super::pipeline::Pipeline;
use super::wire::BLOCK;
use super::{DataParallel, disagreement, replicas};
use crate::nn::Named;
use crate::param::memory_order;
use crate::team::{Exchange, Team};

/// One optimizer's exchange.
pub(super) struct Ranks {
    settings: DataParallel,
    parameters: Vec<Named>,
    buffers: Vec<Named>,
    /// The first rank's memory order of each parameter, and then of each buffer.
    orders: Vec<Vec<usize>>,
    /// Whether the ranks' adapters differ, so that one update may round in two ways.
    is_mixed: bool,
    state: Mutex<State>,
}

/// A gradient and its version.
type Versioned = Option<(Tensor, u64)>;

struct State {
    pipeline: Pipeline,
    /// The gradients, if they were averaged since the last step.
    averaged: Option<Vec<Versioned>>,
    /// The version of each buffer when all ranks last had the same.
    versions: Vec<u64>,
    /// That of each parameter after the last step.
    stepped: Vec<u64>,
}

impl Ranks {
    pub fn new(
        settings: DataParallel,
        link: &mut Link,
        parameters: Vec<Named>,
        mut buffers: Vec<Named>,
    ) -> Result<Self> {
        buffers.retain(|buffer| buffer.dtype().is_ok_and(|dtype| dtype.is_float()));
        let mut orders =
            parameters.iter().chain(&buffers).map(|named| memory_order(named)).collect::<Result<Vec<_>>>()?;
        orders.iter_mut().for_each(|order| link.broadcast(0, order));
        let device = parameters[0].device()?;
        let info = device.info();
        let adapter =
            format!("{:?}", (&info.name, &info.driver, &info.driver_info, info.backend, device.wgpu().features()));
        let is_other = link.broadcast_text(0, adapter.clone()) != adapter;
        let is_mixed = link.gather(&[u8::from(is_other)]).contains(&1);
        let state = Mutex::new(State {
            pipeline: Pipeline::new()?,
            averaged: None,
            versions: versions(&buffers)?,
            stepped: versions(&parameters)?,
        });
        Ok(Self { settings, parameters, buffers, orders, is_mixed, state })
    }

    fn gradients(&self) -> Result<Vec<Versioned>> {
        let versioned = |gradient: Tensor| gradient.version().map(|version| (gradient, version));
        self.parameters.iter().map(|named| named.grad()?.map(versioned).transpose()).collect()
    }

    /// Whether the gradients are to be averaged, then whether each parameter has one and each buffer has changed.
    fn flags(&self, state: &State) -> Result<Vec<u8>> {
        let gradients = self.gradients()?;
        let is_same = |pair: (&Versioned, &Versioned)| match pair {
            (Some(old), Some(new)) => old.0.is(&new.0) && old.1 == new.1,
            (old, new) => old.is_none() && new.is_none(),
        };
        let is_due = state.averaged.as_ref().is_none_or(|averaged| !averaged.iter().zip(&gradients).all(is_same));
        let changed = versions(&self.buffers)?.into_iter().zip(&state.versions).map(|(new, &old)| new != old);
        Ok([is_due].into_iter().chain(gradients.iter().map(Option::is_some)).chain(changed).map(u8::from).collect())
    }

    fn average_on(&self, link: &mut Link, state: &mut State) -> Result<()> {
        let (_span, _untracked) = (tracing::debug_span!("exchange").entered(), no_grad());
        let (own, device) =
            link.agree("exchange", self.flags(state).and_then(|flags| Ok((flags, self.parameters[0].device()?))))?;
        // Another optimizer's exchange would have other sizes.
        let count = [
            own.len(),
            self.parameters.iter().map(|named| named.numel().unwrap_or(0)).sum(),
            self.settings.bucket_bytes,
            self.settings.half.into(),
        ];
        ensure!(
            link.gather(&count).chunks(count.len()).all(|other| other == count),
            Distributed,
            "the ranks are stepping different optimizers, or have different `DataParallel` settings"
        );
        let all = link.gather(&own);
        let is_set = |flag: usize| all.chunks(own.len()).any(|flags| flags[flag] != 0);
        if !is_set(0) {
            return Ok(());
        }
        state.averaged = None;
        let tensors = self.parameters.iter().chain(&self.buffers).zip(&self.orders).enumerate();
        let (parameters, buffers): (Vec<_>, Vec<_>) =
            tensors.filter(|&(place, _)| is_set(1 + place)).partition(|&(place, _)| place < self.parameters.len());
        let [parameters, buffers] = [parameters, buffers]
            .map(|list| Vec::from_iter(list.into_iter().map(|(_, (named, order))| (&named.tensor, &order[..]))));
        let means = self.means(link, state, &device, [&parameters, &buffers])?;

        let store = |[gradients, values]: [Vec<Option<Tensor>>; 2]| {
            for ((parameter, _), mean) in parameters.iter().zip(gradients) {
                parameter.share().set_grad(&mean.unwrap_or_else(|| parameter.zeros_like()))?;
            }
            let mut update = Update::replacing();
            for ((buffer, _), mean) in buffers.iter().zip(values) {
                mean.map_or(Ok(()), |mean| update.set(buffer, mean.to_dtype(buffer.dtype()?)))?;
            }
            update.record().and_then(|()| versions(&self.buffers))
        };
        state.versions = link.agree("exchange", store(means))?;
        Ok(())
    }

    /// The means of the gradients of some parameters, and of the values of some buffers. The gradients are taken away,
    /// so that backward can write them straight into the buckets.
    fn means(
        &self,
        link: &mut Link,
        state: &mut State,
        device: &Device,
        lists: [&[(&Tensor, &[usize])]; 2],
    ) -> Result<[Vec<Option<Tensor>>; 2]> {
        let DataParallel { world, half, bucket_bytes } = &self.settings;
        let layout = |list: &[(&Tensor, &[usize])]| {
            Buckets::new(list.iter().copied(), bucket_bytes / size_of::<f32>(), BLOCK * link.size)
        };
        let (gradients, buffers) = (layout(lists[0])?, layout(lists[1])?);
        let formats =
            gradients.lens().iter().map(|&len| (len, *half)).chain(buffers.lens().iter().map(|&len| (len, false)));
        let pack = || {
            let own = lists[0].iter().map(|(parameter, _)| parameter.grad()).collect::<Result<Vec<_>>>()?;
            lists[0].iter().for_each(|(parameter, _)| parameter.zero_grad());
            let mut buckets = gradients.pack(own.into_iter(), device);
            buckets.extend(buffers.pack(lists[1].iter().map(|(buffer, _)| Some(buffer.share())), device));
            Ok(buckets)
        };
        let mut stats = world.stats();
        let means = state.pipeline.average(link, device, &formats.collect::<Vec<_>>(), pack, &mut stats);
        *world.0.stats.lock() = stats;
        let means = means?;
        let (first, second) = means.split_at(gradients.lens().len());
        Ok([gradients.unpack(first).collect(), buffers.unpack(second).collect()])
    }
}

fn versions(tensors: &[Named]) -> Result<Vec<u64>> {
    tensors.iter().map(|named| named.version()).collect()
}

impl Exchange for Ranks {
    fn team(&self) -> Arc<dyn Team> {
        Arc::new(self.settings.world.clone())
    }

    fn has(&self, parameter: &Named) -> bool {
        self.parameters.iter().any(|own| own.is(parameter))
    }

    fn average(&self) -> Result<()> {
        let Some(mut link) = self.settings.world.link() else { return Ok(()) };
        self.average_on(&mut link, &mut self.state.lock())?;
        self.accept()
    }

    fn accept(&self) -> Result<()> {
        self.gradients().map(|gradients| self.state.lock().averaged = Some(gradients))
    }

    fn step(&self, settings: &[u64], step: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let Some(mut link) = self.settings.world.link() else { return step() };
        link.meet("step")?;
        let (state, batches) = (&mut *self.state.lock(), self.settings.world.0.batches.load(Relaxed));
        let all = link.gather(&[[crc32c::crc32c(bytemuck::cast_slice(settings)).into(), batches]]);
        for (part, what) in [
            "have different learning rates, or have taken different numbers of steps",
            "have taken different numbers of batches",
        ]
        .into_iter()
        .enumerate()
        {
            all.iter()
                .position(|other| other[part] != all[0][part])
                .map_or(Ok(()), |other| Err(disagreement(format!("ranks 0 and {other} {what}"))))?;
        }
        self.average_on(&mut link, state)?;
        state.averaged = None;
        if !self.is_mixed {
            replicas::check_rewritten(&mut link, &self.parameters, &state.stepped)?;
        }
        link.agree("step", step())?;
        if self.is_mixed {
            replicas::broadcast(&mut link, &self.parameters)?;
        }
        versions(&self.parameters).map(|versions| state.stepped = versions)
    }
}
