use std::fmt;

/// The type of a tensor's elements. The order is that of promotion: mixing two gives the greater.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// assert_eq!((Tensor::arange(3, &device) * 0.5).dtype()?, DType::F32);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DType {
    /// True or false.
    Bool,
    /// A 32-bit signed integer, which stands where PyTorch uses `int64`.
    I32,
    /// A 16-bit float. Kernels compute in `f32` and round what they store.
    F16,
    /// A 32-bit float.
    F32,
}

impl DType {
    /// Whether elements of this type can have gradients.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32)
    }

    /// The type in which its elements are summed.
    pub const fn for_sums(self) -> Self {
        if self.is_float() { Self::F32 } else { self }
    }

    /// The bits that stand for `number` in this type. Integers truncate and saturate, and an `f16` takes the bits of
    /// an `f32`.
    pub fn encode(self, number: f64) -> u32 {
        match self {
            Self::Bool => u32::from(number != 0.0),
            Self::I32 => number as i32 as u32,
            Self::F16 | Self::F32 => (number as f32).to_bits(),
        }
    }

    /// The number that `bits` stand for in this type.
    pub fn decode(self, bits: u32) -> f64 {
        match self {
            Self::Bool | Self::I32 => f64::from(bits as i32),
            Self::F16 | Self::F32 => f64::from(f32::from_bits(bits)),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "bool",
            Self::I32 => "i32",
            Self::F16 => "f16",
            Self::F32 => "f32",
        })
    }
}
