//! The mean of one bucket over the ranks, on the host.
//!
//! Each rank sums one part of the bucket, in `f32` and in the order of the ranks, and all gather the parts. That moves
//! as much as a ring does. `MPI_Allreduce` has no `f16`, and does not promise every rank the same bits.
//!
//! As `f16`, each block of numbers is divided by a scale of its own, so that no gradient is too large or too small.

use half::f16;
use half::slice::HalfFloatSliceExt;
use tenure_core::{DType, Device, Download, Result, Tensor};

use super::link::Link;

/// The numbers that share a scale. Each rank's part of a bucket is whole blocks.
pub(super) const BLOCK: usize = 256;
/// What the largest number of a block becomes.
const LARGEST: f32 = 32768.0;
/// Both it and its reciprocal are ordinary floats.
const LEAST_SCALE: f32 = 1e-36;

/// A bucket on the host. Its memory serves every step.
pub(super) enum Parcel {
    Full(Vec<f32>),
    Half { numbers: Vec<f16>, scales: Vec<f32> },
}

impl Parcel {
    pub fn new(half: bool) -> Self {
        if half { Self::Half { numbers: Vec::new(), scales: Vec::new() } } else { Self::Full(Vec::new()) }
    }

    /// What the device sends of `bucket`.
    pub fn encode(&self, bucket: Tensor) -> Vec<Tensor> {
        let Self::Half { .. } = self else { return vec![bucket] };
        let blocks = bucket.view((-1, BLOCK));
        let scales = (blocks.abs().amax(1, true) / f64::from(LARGEST)).maximum(f64::from(LEAST_SCALE));
        vec![(blocks / &scales).to_dtype(DType::F16), scales]
    }

    /// Makes it `len` numbers long.
    pub fn resize(&mut self, len: usize) {
        match self {
            Self::Full(numbers) => numbers.resize(len, 0.0),
            Self::Half { numbers, scales } => {
                numbers.resize(len, f16::ZERO);
                scales.resize(len / BLOCK, 0.0);
            }
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Full(numbers) => size_of_val(&numbers[..]),
            Self::Half { numbers, scales } => size_of_val(&numbers[..]) + size_of_val(&scales[..]),
        }
    }

    /// Waits for what [`Self::encode`] gave, and has `copy` make each copy out of staging memory.
    pub fn receive(
        &mut self,
        downloads: &mut impl Iterator<Item = Download>,
        mut copy: impl FnMut(&mut [u8], &[u8]),
    ) -> Result<()> {
        let floats = match self {
            Self::Full(numbers) => numbers,
            Self::Half { numbers, scales } => {
                let read = |own: &[f16]| copy(bytemuck::cast_slice_mut(numbers), bytemuck::cast_slice(own));
                downloads.next().map(|download| download.read(read)).transpose()?;
                scales
            }
        };
        let read = |own: &[f32]| copy(bytemuck::cast_slice_mut(floats), bytemuck::cast_slice(own));
        downloads.next().map_or(Ok(()), |download| download.read(read))
    }

    /// Its arrays on `device`, for [`decode`].
    pub fn upload(&self, device: &Device) -> Uploaded {
        match self {
            Self::Full(numbers) => (Tensor::from_slice(numbers, [numbers.len()], device), None),
            Self::Half { numbers, scales } => (
                Tensor::from_slice(numbers, [scales.len(), BLOCK], device),
                Some(Tensor::from_slice(scales, [scales.len(), 1], device)),
            ),
        }
    }
}

/// A bucket's numbers and any scales.
pub(super) type Uploaded = (Tensor, Option<Tensor>);

/// The bucket as a vector of `f32`.
pub(super) fn decode((numbers, scales): Uploaded) -> Tensor {
    scales.map_or(numbers.share(), |scales| (numbers * scales).view(-1))
}

/// Room for the parts that this rank sums.
#[derive(Default)]
pub(super) struct Reducer {
    floats: Vec<f32>,
    halves: Vec<f16>,
}

/// The first `len` elements of `room`, which only ever grows.
fn first<T: Default + Clone>(room: &mut Vec<T>, len: usize) -> &mut [T] {
    room.resize(room.len().max(len), T::default());
    &mut room[..len]
}

impl Reducer {
    pub fn average(&mut self, link: &Link, parcel: &mut Parcel) {
        let share = 1.0 / link.size as f32;
        match parcel {
            Parcel::Full(numbers) => {
                let parts = first(&mut self.floats, numbers.len());
                link.deal(numbers, parts);
                let (mean, others) = parts.split_at_mut(numbers.len() / link.size);
                // As the first rank's number plus the mean difference from it, so that equal numbers keep their bits.
                for (block, mean) in mean.as_chunks_mut::<BLOCK>().0.iter_mut().enumerate() {
                    let own = *mean;
                    for part in others.chunks(numbers.len() / link.size) {
                        for ((mean, &own), &other) in mean.iter_mut().zip(&own).zip(&part[block * BLOCK..]) {
                            *mean += if other == own { 0.0 } else { (other - own) * share };
                        }
                    }
                }
                link.gather_into(mean, numbers);
            }
            Parcel::Half { numbers, scales } => {
                let (parts, part_scales) =
                    (first(&mut self.halves, numbers.len()), first(&mut self.floats, scales.len()));
                link.deal(numbers, parts);
                link.deal(scales, part_scales);
                let blocks = scales.len() / link.size;
                for block in 0..blocks {
                    let (mut mean, mut term) = ([0.0; BLOCK], [0.0; BLOCK]);
                    for at in (block..scales.len()).step_by(blocks) {
                        parts[at * BLOCK..][..BLOCK].convert_to_f32_slice(&mut term);
                        let factor = part_scales[at] * share;
                        mean.iter_mut().zip(&term).for_each(|(mean, term)| *mean += term * factor);
                    }
                    // By their bits, so that a NaN is the largest and spreads.
                    let largest = f32::from_bits(mean.iter().map(|mean| mean.abs().to_bits()).max().unwrap_or(0));
                    part_scales[block] = (largest / LARGEST).clamp(LEAST_SCALE, f32::INFINITY);
                    let factor = part_scales[block].recip();
                    parts[block * BLOCK..][..BLOCK].convert_from_f32_slice(&mean.map(|mean| mean * factor));
                }
                link.gather_into(&parts[..blocks * BLOCK], numbers);
                link.gather_into(&part_scales[..blocks], scales);
            }
        }
    }
}
