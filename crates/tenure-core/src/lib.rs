//! Tensors, the ownership table, the recorder and autograd. Programs use these through the `tenure` crate.
//!
//! Three things are kept apart. A *value* (`record`) never changes. A *storage* (`tensor`) points at a new value on
//! each write. A [`Tensor`] is a handle on a storage, a layout and a place in the autograd graph (`autograd`), whose
//! nodes save values and never storages.

#[macro_use]
mod error;

mod autocast;
mod autograd;
mod device;
mod nan;
mod ops;
mod profile;
mod record;
mod sequence;
mod shortage;
mod site;
mod tensor;
mod undo;
mod update;

pub use autocast::{Autocast, autocast};
pub use autograd::{
    Call, Function, GradMode, GradOptions, Hook, Keep, checkpoint, enable_grad, grad, is_grad_enabled, no_grad,
};
pub use device::Device;
pub use error::{Error, ErrorKind, Result};
pub use half::f16;
pub use nan::find_nan;
pub use ops::{
    AttentionOptions, BatchNormOptions, BinaryCrossEntropy, ConvOptions, CrossEntropy, CustomKernel, Generator,
    Interpolation, Ints, MultiMargin, Operand, PadMode, Pool, Reduction, Sizes, Source, einsum, manual_seed,
    with_default_generator,
};
pub use profile::{Profile, ProfileRow};
#[doc(hidden)]
pub use record::{BatchWeight, Download, Trace};
pub use sequence::{PackedSequence, RecurrentCell};
pub use site::{Site, as_op};
pub use tensor::{
    Element, Handle, HandleKind, Lease, MemoryEntry, MemoryReport, OwnershipTable, StorageRow, Strict, Tensor,
    WriteLease, strict,
};
pub use tenure_gpu::{DeviceClass, DeviceModel, DeviceOptions, Fragments, Stats, Target, wgpu};
pub use tenure_graph::{DType, Recurrence};
pub use update::Update;
