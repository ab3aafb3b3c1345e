//! Ops written in WGSL by the user. They are recorded like any other, and run in the same submit.

use std::sync::Arc;

use tenure_graph::{DType, Layout, Op};

use crate::record::{Array, Operands, Value};
use crate::{Call, Device, Function, Result, Tensor, as_op};

type GradientRule = dyn Fn(&Call) -> Result<Vec<Option<Tensor>>> + Send + Sync;

/// A compute shader as an op.
///
/// The shader has one entry point. In group 0 it binds each input as `var<storage, read>`, from binding 0 on, and then
/// the output as `var<storage, read_write>`. Each is a row-major `array<f32>` or `array<i32>` (a bool is an `i32` that
/// is 0 or 1) whose `arrayLength` is its number of elements. The output starts as zeros, and wgpu checks every access.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let source = "
///     @group(0) @binding(0) var<storage, read> x: array<f32>;
///     @group(0) @binding(1) var<storage, read_write> y: array<f32>;
///     @compute @workgroup_size(1) fn main() { y[0] = x[0] + x[1]; }";
/// let sum = tenure::CustomKernel::new(source, 1, &device)?.run(&[&Tensor::ones([2], &device)], [1], DType::F32, [1; 3]);
/// assert_eq!(sum.item::<f32>()?, 2.0);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone)]
pub struct CustomKernel {
    device: Device,
    shader: u32,
    inputs: usize,
    gradient: Option<Arc<GradientRule>>,
}

impl CustomKernel {
    /// Compiles a shader that reads `inputs` tensors. If it is refused, the error is the compiler's message.
    #[track_caller]
    pub fn new(wgsl: &str, inputs: usize, device: &Device) -> Result<Self> {
        as_op("CustomKernel::new", || {
            Ok(Self {
                shader: device.gpu().register_shader(wgsl, inputs)?,
                device: device.clone(),
                inputs,
                gradient: None,
            })
        })
    }

    /// Gives the op a gradient rule, as [`Function::backward`] is one. Without it, a backward through the op fails.
    #[must_use]
    pub fn with_gradient(self, rule: impl Fn(&Call) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static) -> Self {
        Self { gradient: Some(Arc::new(rule)), ..self }
    }

    /// Launches `workgroups` on `inputs`, for an output of the given shape and dtype.
    #[track_caller]
    pub fn run(&self, inputs: &[&Tensor], shape: impl AsRef<[usize]>, dtype: DType, workgroups: [usize; 3]) -> Tensor {
        Tensor::op("CustomKernel::run", || {
            ensure!(
                inputs.len() == self.inputs,
                Argument,
                "the shader reads {} inputs, not {}",
                self.inputs,
                inputs.len()
            );
            ensure!(
                workgroups.iter().all(|&count| count <= u16::MAX.into()),
                Limit,
                "{workgroups:?} has more than 65535 workgroups on an axis"
            );
            let zeros = Array::full(&self.device, dtype, shape.as_ref(), 0.0)?;
            let mut operands: Operands = smallvec::smallvec![zeros.with_layout(Layout::default())];
            for input in inputs {
                operands.push(input.array()?.row_major()?.with_layout(Layout::default()));
            }
            let has_half = operands.iter().any(|array| array.dtype() == DType::F16);
            ensure!(!has_half, DType, "a shader's arrays have 32-bit elements; convert f16 with `to_dtype`");
            let limit = self.device.gpu().max_binding_bytes();
            for bytes in operands.iter().map(|array| array.value.bytes()).filter(|_| zeros.value.len > 0) {
                ensure!(
                    (1..=limit).contains(&bytes),
                    Limit,
                    "a shader can bind from 1 to {limit} bytes of a tensor, not {bytes}"
                );
            }
            let op = Op::Custom { shader: self.shader, grid: workgroups.map(|count| count as u16) };
            let output = Array {
                value: Value::record(&self.device, op, dtype, zeros.value.len, operands)?,
                layout: zeros.layout,
            };
            let launch = Launch {
                output: parking_lot::Mutex::new(Some(Tensor::from_array(output))),
                gradient: self.gradient.clone(),
            };
            Ok(launch.apply(inputs)?.remove(0))
        })
    }
}

/// Gives a recorded launch its history.
struct Launch {
    /// Taken by the forward pass, so that the history does not keep it.
    output: parking_lot::Mutex<Option<Tensor>>,
    gradient: Option<Arc<GradientRule>>,
}

impl Function for Launch {
    fn forward(&self, _: &[&Tensor]) -> Result<Vec<Tensor>> {
        Ok(self.output.lock().take().into_iter().collect())
    }

    fn backward(&self, call: &Call) -> Result<Vec<Option<Tensor>>> {
        let missing = || {
            error!(
                NoHistory,
                "a backward reached a `CustomKernel` that has no gradient rule; give it one with `with_gradient`"
            )
        };
        self.gradient.as_ref().ok_or_else(missing)?(call)
    }
}
