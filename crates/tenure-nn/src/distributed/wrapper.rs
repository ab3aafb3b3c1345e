//! The start of data-parallel training.

use std::collections::HashSet;
use std::sync::Arc;

use tenure_core::{Generator, Result, as_op, with_default_generator};

use super::exchange::Ranks;
use super::{World, disagreement, replicas};
use crate::nn::{Module, Named};
use crate::optim::{Algorithm, Optimizer};
use crate::team::{EXCHANGES, Exchange};

const MAX_BUCKET_BYTES: usize = 128 << 20;

/// Makes an optimizer train one model on all ranks.
///
/// ```
/// # use tenure::prelude::*;
/// use tenure::distributed::{DataParallel, World};
///
/// let world = World::init()?;
/// let model = Linear::new(4, 1, &world.device()?);
/// let mut sgd = DataParallel::new(&world).wrap(&model, Sgd::new(model.parameters(), 0.1)?)?;
/// for batch in Loader::new(Tensor::ones([10, 4], &model.weight.device()?), 4)?.sharded(&world)?.epoch() {
///     sgd.zero_grad();
///     model.forward(&batch?).square().mean_all().backward()?;
///     sgd.step()?;
/// }
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "it does nothing until it wraps an optimizer"]
pub struct DataParallel {
    pub(super) world: World,
    pub(super) half: bool,
    pub(super) bucket_bytes: usize,
}

impl DataParallel {
    /// Gradients travel as `f32`, in buckets of 8 MiB.
    pub fn new(world: &World) -> Self {
        Self { world: world.clone(), half: false, bucket_bytes: 8 << 20 }
    }

    /// Has gradients travel as `f16`, which halves the bytes. Each 256 have their own scale, so none overflows, and they
    /// are summed in `f32`.
    pub fn f16_wire(self, half: bool) -> Self {
        Self { half, ..self }
    }

    /// Sets the size of a bucket as `f32`, up to 128 MiB. Smaller ones overlap more of backward, and take more messages.
    pub fn bucket_bytes(self, bytes: usize) -> Self {
        Self { bucket_bytes: bytes.min(MAX_BUCKET_BYTES), ..self }
    }

    /// Gives every rank the first one's parameters, buffers and random state, and gives back an optimizer that averages
    /// gradients and changed buffers at each step. From here on, each rank draws other random numbers.
    ///
    /// All ranks must call it, before the optimizer's first step. With one rank, it does nothing.
    #[track_caller]
    pub fn wrap<A: Algorithm>(self, model: &impl Module, mut optimizer: Optimizer<A>) -> Result<Optimizer<A>> {
        as_op("DataParallel::wrap", || {
            let world = self.world.clone();
            let Some(mut link) = world.link() else { return Ok(optimizer) };
            let mut parameters: Vec<_> = optimizer.parameters().map(Named::from).collect();
            let mut tensors: Vec<_> = model.parameters().into_iter().chain(model.buffers()).collect();
            replicas::check_alike(&mut link, [&tensors, &parameters])?;
            let known = tensors.iter().map(|named| named.id()).collect::<Result<HashSet<_>>>()?;
            let place = |named: &Named| tensors.iter().position(|other| other.is(named));
            // Backward reaches the last layers first.
            parameters.sort_by_cached_key(|named| std::cmp::Reverse(place(named)));
            tensors.extend(
                parameters.iter().filter(|named| named.id().is_ok_and(|id| !known.contains(&id))).map(Named::from),
            );

            let is_fresh = optimizer.exchange.is_none() && !optimizer.has_stepped();
            let fresh = is_fresh.then_some(()).ok_or_else(|| {
                disagreement("wrap an optimizer once, before its first step and before loading a checkpoint".into())
            });
            link.agree("DataParallel::wrap", fresh)?;
            replicas::broadcast(&mut link, &tensors)?;
            let own = with_default_generator(|generator| serde_json::to_string(generator)).unwrap_or_default();
            let first: Generator =
                serde_json::from_str(&link.broadcast_text(0, own)).map_err(|error| disagreement(error.to_string()))?;
            with_default_generator(|generator| {
                generator.restore(&first);
                generator.set_stream(link.rank as u64);
            });

            let exchange = Ranks::new(self, &mut link, parameters, model.buffers());
            let exchange: Arc<dyn Exchange> = Arc::new(link.agree("DataParallel::wrap", exchange)?);
            let mut exchanges = EXCHANGES.lock();
            exchanges.retain(|known| known.strong_count() > 0);
            exchanges.push(Arc::downgrade(&exchange));
            optimizer.exchange = Some(exchange);
            Ok(optimizer)
        })
    }
}
