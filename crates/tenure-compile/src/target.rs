//! What the planner knows of a device.

use serde::Serialize;
use tenure_graph::DType;

use crate::PlanError;

/// Which kernel variants suit a device.
///
/// ```
/// # use tenure::prelude::*;
/// let kernels = Some(tenure::DeviceClass::Gpu);
/// let device = Device::open(&tenure::DeviceOptions { kernels, ..tenure::DeviceOptions::from_env()? })?;
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DeviceClass {
    /// Many threads, fast workgroup memory and cheap barriers.
    Gpu,
    /// A few CPU cores, each running a workgroup as one SIMD vector.
    Software,
}

/// A device's cooperative matrices, which multiply `f16` into `f32`.
///
/// ```
/// assert!(tenure::Fragments { size: 16, subgroup: 32, vectors: true }.fit(48 << 10));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Fragments {
    /// The rows and columns of one: 8 or 16.
    pub size: usize,
    /// The most threads in a subgroup.
    pub subgroup: usize,
    /// Whether they can be loaded from an array of vectors.
    pub vectors: bool,
}

/// The limits and traits of a device.
///
/// ```
/// # use tenure::prelude::*;
/// let target = tenure::Target { has_f16: true, ..tenure::Target::portable(tenure::DeviceClass::Gpu) };
/// assert_eq!(target.bytes(DType::F16, 10), 20);
/// ```
#[derive(Clone, Debug)]
pub struct Target {
    /// Which kernel variants to use.
    pub class: DeviceClass,
    /// Storage buffers that one dispatch may bind.
    pub max_bindings: usize,
    /// Bytes that one binding may cover.
    pub max_binding_bytes: u64,
    /// Bytes that one buffer may hold.
    pub max_buffer_bytes: u64,
    /// Bytes of parameters that may travel as immediates.
    pub immediate_bytes: usize,
    /// The size of every subgroup, if kernels may use subgroups and all have one size.
    pub subgroup_size: Option<usize>,
    /// Whether buffers can hold `f16`. If not, an `f16` takes a word.
    pub has_f16: bool,
    /// The cooperative matrices to use, if any.
    pub fragments: Option<Fragments>,
    /// Whether several primitives may share a kernel.
    pub fusion: bool,
    /// Whether kernels report any access outside a tensor, and no two results share a buffer in turn.
    pub guarded: bool,
}

/// Buffers and bindings hold whole `vec4`s, so a kernel may round its last few elements up.
const VECTOR_BYTES: u64 = 16;

impl Target {
    /// A device with wgpu's default limits and no optional feature.
    pub fn portable(class: DeviceClass) -> Self {
        Self {
            class,
            max_bindings: 8,
            max_binding_bytes: 128 << 20,
            max_buffer_bytes: 256 << 20,
            immediate_bytes: 0,
            subgroup_size: None,
            has_f16: false,
            fragments: None,
            fusion: true,
            guarded: false,
        }
    }

    /// The size of `len` elements. WGSL cannot store a `bool`, so it takes a word.
    pub fn bytes(&self, dtype: DType, len: usize) -> u64 {
        len as u64 * if dtype == DType::F16 && self.has_f16 { 2 } else { 4 }
    }

    /// The size of the buffer that holds `bytes`, or an error past the device's limit. There are eight sizes to an
    /// octave, so that buffers are reused when shapes change, and at most an eighth is wasted.
    pub fn capacity(&self, bytes: u64) -> Result<u64, PlanError> {
        let largest = self.max_buffer_bytes / VECTOR_BYTES * VECTOR_BYTES;
        let step = (bytes.next_power_of_two() / 16).max(256);
        let capacity = (bytes <= largest).then(|| bytes.max(1).next_multiple_of(step).min(largest));
        capacity.ok_or(PlanError::Buffer { bytes, limit: self.max_buffer_bytes })
    }

    /// The most bytes that one binding covers.
    pub fn binding_bytes(&self) -> u64 {
        self.max_binding_bytes / VECTOR_BYTES * VECTOR_BYTES
    }

    /// How many bytes of an array of `bytes` each of its bindings covers.
    pub(crate) fn page_bytes(&self, bytes: u64) -> u64 {
        let whole = self.binding_bytes();
        if bytes <= whole { whole } else { 1 << whole.ilog2() }
    }

    /// How many bindings an array of `bytes` takes.
    pub(crate) fn pages(&self, bytes: u64) -> usize {
        bytes.div_ceil(self.page_bytes(bytes)) as usize
    }
}
