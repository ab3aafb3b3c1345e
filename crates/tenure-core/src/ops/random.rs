//! Random numbers, made on the device. An element is a function of its index and its draw's key, so a seed gives the
//! same bits however the work is fused or split.

use std::cell::RefCell;
use std::ops::Range;

use tenure_graph::{DType, Pointwise};

use crate::record::{Array, Value, check_shape};
use crate::{Device, Result, Tensor, as_op};

thread_local! {
    static DEFAULT: RefCell<Generator> = RefCell::new(Generator::new(fastrand::u64(..)));
}

/// Seeds this thread's default generator. Until then it has a seed of its own on every run.
pub fn manual_seed(seed: u64) {
    DEFAULT.set(Generator::new(seed));
}

/// Lends this thread's default generator, for instance to save or restore it.
pub fn with_default_generator<T>(action: impl FnOnce(&mut Generator) -> T) -> T {
    // Should `action` itself draw from the default, a stand-in with other numbers serves it.
    let mut generator = DEFAULT.with_borrow_mut(|default| std::mem::replace(default, default.clone().fork()));
    let result = action(&mut generator);
    DEFAULT.set(generator);
    result
}

/// A seeded source of random tensors, on any device.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let draw = || tenure::Generator::new(7).randn([3], &device).to_vec::<f32>();
/// assert_eq!(draw()?, draw()?);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Generator {
    seed: u64,
    draws: u64,
    /// Set apart from the saved state, so that all ranks of a job can resume from the state of one.
    #[serde(skip)]
    stream: u64,
}

impl Generator {
    /// A generator whose draws depend on `seed` alone.
    pub fn new(seed: u64) -> Self {
        Self { seed, draws: 0, stream: 0 }
    }

    /// Makes its draws unrelated to those of an equal generator in another stream. Each starts in stream 0.
    pub fn set_stream(&mut self, stream: u64) {
        self.stream = stream;
    }

    /// Takes the seed and the position of `saved`, and stays in its stream.
    pub fn restore(&mut self, saved: &Self) {
        *self = Self { stream: self.stream, ..*saved };
    }

    /// The key of the next draw, which can also seed something else. Neighbouring seeds start far apart.
    pub fn next_key(&mut self) -> u64 {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        const STREAM_STRIDE: u64 = 0xd1b5_4a32_d192_ed03;
        self.draws = self.draws.wrapping_add(1);
        self.seed
            .wrapping_mul(GOLDEN_RATIO)
            .wrapping_add(self.stream.wrapping_mul(STREAM_STRIDE))
            .wrapping_add(self.draws)
    }

    /// A new generator, seeded by one draw from this one.
    pub fn fork(&mut self) -> Self {
        Self::new(self.next_key())
    }

    fn draw(&mut self, op: Pointwise, dtype: DType, shape: &[usize], device: &Device) -> Result<Tensor> {
        let counter = Array::new(Value::iota(device, check_shape(shape)?), shape);
        let key = self.next_key();
        let [low, high] =
            [key, key >> 32].map(|half| Array::new(Value::constant(device, DType::I32, 1, half as u32), &[]));
        Ok(Tensor::from_array(Array::map(op, dtype, &[&counter, &low, &high])?))
    }

    /// Uniform `f32`s from 0 up to but not including 1.
    #[track_caller]
    pub fn rand(&mut self, shape: impl AsRef<[usize]>, device: &Device) -> Tensor {
        Tensor::op("rand", || self.draw(Pointwise::Uniform, DType::F32, shape.as_ref(), device))
    }

    /// Factors that are 0 with probability `p`, and whose mean is 1.
    pub(super) fn dropout_factors(&mut self, p: f64, shape: &[usize], device: &Device) -> Tensor {
        self.rand(shape, device).lt(p).choose(0.0, 1.0 / (1.0 - p))
    }

    /// Standard normal `f32`s.
    #[track_caller]
    pub fn randn(&mut self, shape: impl AsRef<[usize]>, device: &Device) -> Tensor {
        Tensor::op("randn", || self.draw(Pointwise::Normal, DType::F32, shape.as_ref(), device))
    }

    /// Uniform `i32`s in `range`, which may hold at most `i32::MAX` numbers.
    #[track_caller]
    pub fn randint(&mut self, range: Range<i32>, shape: impl AsRef<[usize]>, device: &Device) -> Tensor {
        Tensor::op("randint", || {
            let count = range.end.checked_sub(range.start).filter(|&count| count > 0);
            let count = count.ok_or_else(|| error!(Argument, "{range:?} must hold from 1 to {} numbers", i32::MAX))?;
            let mut remainder = || {
                Ok::<_, crate::Error>(
                    self.draw(Pointwise::RandomBits, DType::I32, shape.as_ref(), device)?.remainder(count),
                )
            };
            let mut number = remainder()?;
            // The remainders of 31 bits favour small numbers by up to `count / 2^31`. Each further term of a sum
            // modulo `count` cuts that bias to a third at worst, and to far less for a small `count`.
            for _ in 0..[1 << 7, 1 << 19, 1 << 23, 1 << 25, 1 << 27, 1 << 28, 1 << 29]
                .partition_point(|&limit| limit < count)
            {
                number = (number - remainder()?).remainder(count);
            }
            Ok(number + range.start)
        })
    }

    /// The `i32`s from 0 up to but not including `count`, in random order. They are shuffled on the host.
    #[track_caller]
    pub fn randperm(&mut self, count: usize, device: &Device) -> Tensor {
        Tensor::op("randperm", || {
            let mut order: Vec<_> = (0..check_shape(&[count])? as i32).collect();
            fastrand::Rng::with_seed(self.next_key()).shuffle(&mut order);
            Ok(Tensor::from_vec(order, [count], device))
        })
    }
}

impl Tensor {
    /// [`Generator::rand`] from this thread's default generator.
    #[track_caller]
    pub fn rand(shape: impl AsRef<[usize]>, device: &Device) -> Self {
        as_op("rand", || with_default_generator(|generator| generator.rand(shape, device)))
    }

    /// [`Generator::randn`] from this thread's default generator.
    #[track_caller]
    pub fn randn(shape: impl AsRef<[usize]>, device: &Device) -> Self {
        as_op("randn", || with_default_generator(|generator| generator.randn(shape, device)))
    }

    /// [`Generator::randint`] from this thread's default generator.
    #[track_caller]
    pub fn randint(range: Range<i32>, shape: impl AsRef<[usize]>, device: &Device) -> Self {
        as_op("randint", || with_default_generator(|generator| generator.randint(range, shape, device)))
    }

    /// [`Generator::randperm`] from this thread's default generator.
    #[track_caller]
    pub fn randperm(count: usize, device: &Device) -> Self {
        as_op("randperm", || with_default_generator(|generator| generator.randperm(count, device)))
    }

    /// [`Self::rand`] in this tensor's shape and on its device.
    #[track_caller]
    pub fn rand_like(&self) -> Self {
        Self::op("rand_like", || Ok(Self::rand(self.dims()?, &self.device()?)))
    }

    /// [`Self::randn`] in this tensor's shape and on its device.
    #[track_caller]
    pub fn randn_like(&self) -> Self {
        Self::op("randn_like", || Ok(Self::randn(self.dims()?, &self.device()?)))
    }

    /// A copy in which each element is 0 with probability `p`, and the others are divided by `1 - p`.
    #[track_caller]
    pub fn dropout(&self, p: f64) -> Self {
        Self::op("dropout", || {
            ensure!((0.0..=1.0).contains(&p), Argument, "the probability must be from 0 to 1, not {p}");
            let (shape, device) = (self.dims()?, self.device()?);
            let factors = || with_default_generator(|generator| generator.dropout_factors(p, &shape, &device));
            if p == 0.0 { Ok(self.clone()) } else { (self * factors()).narrowed_like(self) }
        })
    }
}
