//! How samples on the host become a batch on the device.

use tenure_core::{Device, Element, PackedSequence, Result, Tensor, ensure};

/// A sample that can be batched.
///
/// | sample | batch |
/// |---|---|
/// | `f32`, `i32`, `bool` | `[batch]` |
/// | a `Vec` of those, all of one length | `[batch, length]` |
/// | [`Shaped`] | `[batch, shape..]` |
/// | [`Sequence`] | a [`PackedSequence`] |
/// | a tuple | a tuple |
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (inputs, labels) = tenure::data::Collate::collate(vec![(vec![1.0, 2.0], 0), (vec![3.0, 4.0], 1)], &device)?;
/// assert_eq!((inputs.shape()?, labels.shape()?), (vec![2, 2], vec![2]));
/// # Ok::<(), tenure::Error>(())
/// ```
pub trait Collate: Sized {
    /// What a batch of these is.
    type Batch: Send + 'static;

    /// Uploads the samples, of which there is at least one.
    fn collate(samples: Vec<Self>, device: &Device) -> Result<Self::Batch>;
}

/// Elements in row-major order, and their shape, as of an image.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let images = vec![tenure::data::Shaped(vec![0.0; 12], vec![3, 2, 2]); 10];
/// assert_eq!(Loader::from_dataset(images, 4, &device)?.epoch().next().unwrap()?.shape()?, [4, 3, 2, 2]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Shaped<T>(pub Vec<T>, pub Vec<usize>);

/// Elements whose number may differ from sample to sample, such as the tokens of a sentence.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let sentences = [vec![1, 2, 3], vec![4]].map(tenure::data::Sequence).to_vec();
/// assert_eq!(Loader::from_dataset(sentences, 2, &device)?.in_order().epoch().next().unwrap()?.lengths(), [3, 1]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Sequence<T>(pub Vec<T>);

impl<T: Element> Collate for Shaped<T> {
    type Batch = Tensor;

    fn collate(samples: Vec<Self>, device: &Device) -> Result<Tensor> {
        let first = samples.first().map_or(&[][..], |sample| &sample.1);
        let mut elements = Vec::with_capacity(samples.iter().map(|sample| sample.0.len()).sum());
        for Self(own, shape) in &samples {
            ensure!(
                shape == first,
                Shape,
                "samples have shapes {first:?} and {shape:?}; for lengths that differ, use `Sequence`"
            );
            let count = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size));
            ensure!(own.len() == count, Shape, "a sample of shape {shape:?} has {} elements", own.len());
            elements.extend_from_slice(own);
        }
        let batch = Tensor::from_vec(elements, [&[samples.len()], first].concat(), device);
        batch.check().map(|()| batch)
    }
}

impl<T: Element> Collate for Vec<T> {
    type Batch = Tensor;

    fn collate(samples: Vec<Self>, device: &Device) -> Result<Tensor> {
        let shaped = |elements: Self| {
            let shape = vec![elements.len()];
            Shaped(elements, shape)
        };
        Shaped::collate(samples.into_iter().map(shaped).collect(), device)
    }
}

impl<T: Element> Collate for Sequence<T> {
    type Batch = PackedSequence;

    fn collate(samples: Vec<Self>, device: &Device) -> Result<PackedSequence> {
        PackedSequence::from_slices(&samples.iter().map(|sample| sample.0.as_slice()).collect::<Vec<_>>(), device)
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Collate for $type {
            type Batch = Tensor;

            fn collate(samples: Vec<Self>, device: &Device) -> Result<Tensor> {
                let batch = Tensor::from_slice(&samples, [samples.len()], device);
                batch.check().map(|()| batch)
            }
        }
    )*};
}

numbers!(f32, i32, bool);

macro_rules! tuples {
    ($(($($type:ident $field:tt),*))*) => {$(
        impl<$($type: Collate),*> Collate for ($($type,)*) {
            type Batch = ($($type::Batch,)*);

            fn collate(samples: Vec<Self>, device: &Device) -> Result<Self::Batch> {
                let columns: ($(Vec<$type>,)*) = samples.into_iter().collect();
                Ok(($($type::collate(columns.$field, device)?,)*))
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
