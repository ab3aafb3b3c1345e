//! How much a rank's part of a batch counts for, when the ranks' parts differ in size.
//!
//! The weight travels with the data. Whatever is computed from a batch has it, so a loss has that of its own batch,
//! however many loaders are open and however far ahead they are read.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::site::Override;
use crate::{Result, Tensor};

thread_local! {
    static CURRENT: Cell<BatchWeight> = const { Cell::new(BatchWeight::NONE) };
}

/// A batch's number and its weight. A value that depends on several batches has that of the greatest number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[doc(hidden)]
pub struct BatchWeight {
    number: u64,
    bits: u32,
    /// Whether the value comes from a gradient that has been multiplied by it.
    is_applied: bool,
}

impl BatchWeight {
    const NONE: Self = Self { number: 0, bits: 1f32.to_bits(), is_applied: false };

    /// The first of `count` numbers that are greater than those of all earlier batches.
    pub fn reserve(count: usize) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        NEXT.fetch_add(count as u64, Relaxed)
    }

    /// Gives `weight` to every tensor that `make` makes.
    pub fn giving<T>(number: u64, weight: f32, make: impl FnOnce() -> T) -> T {
        let _current = Override::new(&CURRENT, Self { number, bits: weight.to_bits(), is_applied: false });
        make()
    }

    /// The weight of the latest batch that `tensor` depends on, or 1.
    pub fn of(tensor: &Tensor) -> Result<f32> {
        Ok(f32::from_bits(tensor.array()?.value.batch.bits))
    }

    /// What the backward of `output` starts from, if not from `gradient` as it is. One that an earlier backward gave, as
    /// when a model is differentiated in stages, has its weight already.
    pub(crate) fn seed(output: &Tensor, gradient: Option<&Tensor>) -> Result<Option<Tensor>> {
        let applied = Self { is_applied: true, ..output.array()?.value.batch };
        let weight = f64::from(f32::from_bits(applied.bits));
        let _current = Override::new(&CURRENT, applied);
        Ok(match gradient {
            _ if weight == 1.0 => None,
            Some(gradient) => (gradient.array()?.value.batch != applied).then(|| gradient * weight),
            None => (output.numel()? == 1).then(|| output.full_like(weight)),
        })
    }

    #[inline]
    pub(super) fn current() -> Self {
        CURRENT.get()
    }
}
