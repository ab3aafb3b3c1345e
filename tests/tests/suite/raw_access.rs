//! Leases, devices that the user opened, and ops written in WGSL.

use tenure::prelude::*;
use tenure::{CustomKernel, ErrorKind, Result, wgpu};
use tenure_tests::{assert_close, device, grad_of, vector};

const CUBE: &str = "
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < arrayLength(&x) { y[id.x] = x[id.x] * x[id.x] * x[id.x]; }
}";

/// Copies the first `count` elements of one buffer to another, in a submit of the user's own.
fn copy(device: &Device, from: &wgpu::Buffer, to: &wgpu::Buffer, count: u64) {
    let mut encoder = device.wgpu().create_command_encoder(&Default::default());
    encoder.copy_buffer_to_buffer(from, 0, to, 0, count * 4);
    device.wgpu().queue().submit([encoder.finish()]);
}

#[test]
fn a_write_through_a_lease_is_tracked_and_spoils_nothing() -> Result<()> {
    let device = device();
    let x = vector(&[0.0, 1.0], &device).with_grad();
    let (mut y, mut source) = (x.exp(), vector(&[5.0, 6.0], &device) + 1.0);
    let (loss, clone, view) = (y.sum_all(), y.clone(), y.narrow(0, 1, 1));

    let read = source.lease()?;
    source.zero_()?;
    device.flush()?;
    let (write, line) = (y.lease_mut()?, line!());
    assert_eq!(view.to_vec::<f32>().unwrap_err().kind(), ErrorKind::Aliasing);
    copy(&device, read.buffer(), write.buffer(), 2);
    drop(write);

    assert_close(&view, &[7.0]);
    assert_close(&clone, &[1.0, 1f64.exp()]);
    let writer = y.last_writer()?.unwrap();
    assert_eq!((y.version()?, writer.op, writer.location.line()), (1, "lease_mut", line));
    loss.backward()?;
    assert_close(&grad_of(&x), &[1.0, 1f64.exp()]);
    Ok(())
}

#[test]
fn a_lent_buffer_is_not_copied_without_need_and_never_reused() -> Result<()> {
    let device = device();
    let mut x = vector(&[1.0, 2.0, 3.0], &device);
    let kept = x.lease_mut()?.buffer().clone();
    assert_eq!(*x.lease_mut()?.buffer(), kept);
    let part = x.narrow(0, 1, 2).lease()?;
    assert_eq!((part.offset(), part.shape(), part.strides()), (1, &[2][..], &[1][..]));
    x.add_(1.0)?;
    drop(part);
    assert_close(&x, &[2.0, 3.0, 4.0]);
    let mut later = vector(&[9.0; 3], &device);
    copy(&device, &kept, later.lease_mut()?.buffer(), 3);
    assert_close(&later, &[1.0, 2.0, 3.0]);
    Ok(())
}

#[test]
fn indices_written_through_a_lease_are_checked_again() -> Result<()> {
    let device = device();
    let mut index = Tensor::arange(2, &device);
    device.wgpu().queue().write_buffer(index.lease_mut()?.buffer(), 0, &7i32.to_le_bytes());
    assert_eq!(
        vector(&[1.0, 2.0], &device).index_select(0, &index).to_vec::<f32>().unwrap_err().kind(),
        ErrorKind::Index
    );
    Ok(())
}

#[test]
fn tenure_runs_on_a_device_that_the_user_opened() -> Result<()> {
    // Through a tenure device, since some drivers crash when another thread creates an instance meanwhile.
    let opened = tenure_tests::device_with(|options| options.portable_limits = true);
    let device = Device::from_wgpu(opened.wgpu().clone(), opened.wgpu().queue())?;
    drop(opened);
    let x = vector(&[1.0, 2.0], &device);
    assert_close(&x.unsqueeze(1).matmul(&x.unsqueeze(0)), &[1.0, 2.0, 2.0, 4.0]);
    Ok(())
}

#[test]
fn a_custom_op_runs_in_the_same_submit_and_has_its_gradient() -> Result<()> {
    let device = device();
    let plain = CustomKernel::new(CUBE, 1, &device)?;
    let cube = plain.clone().with_gradient(|call| Ok(vec![Some(call.grad(0) * call.input(0).square() * 3.0)]));
    let x = vector(&[1.0, 2.0, 3.0, 4.0], &device).with_grad();
    let transposed = x.view([2, 2]).t();
    let cubed = cube.run(&[&transposed], [2, 2], DType::F32, [1, 1, 1]);
    cubed.sum_all().backward()?;
    let both = Tensor::cat(&[cubed.flatten(0, 1), grad_of(&x)], 0);
    assert_close(&both, &[1.0, 27.0, 8.0, 64.0, 3.0, 12.0, 27.0, 48.0]);
    assert_eq!(device.stats().submits, 1);

    let longer = plain.run(&[&x], [6], DType::F32, [1, 1, 1]);
    assert_close(&longer, &[1.0, 8.0, 27.0, 64.0, 0.0, 0.0]);
    assert!(longer.sum_all().backward().is_err_and(|error| error.to_string().contains("with_gradient")));
    assert_eq!(plain.run(&[], [1], DType::F32, [1, 1, 1]).check().unwrap_err().kind(), ErrorKind::Argument);
    Ok(())
}

#[test]
fn bad_wgsl_gives_the_compilers_message() {
    let device = device();
    let refusal = |source: &str, inputs| CustomKernel::new(source, inputs, &device).map(drop).unwrap_err();
    let error = refusal(&CUBE.replace("= x[id.x] *", "= nowhere *"), 1);
    assert!(error.kind() == ErrorKind::Shader && error.to_string().contains("nowhere"), "{error}");
    assert_eq!(
        [refusal(CUBE, 2).kind(), refusal("", 0).kind(), refusal(CUBE, 99).kind()],
        [ErrorKind::Shader, ErrorKind::Shader, ErrorKind::Limit]
    );
    assert_close(&vector(&[1.0, 2.0], &device).square(), &[1.0, 4.0]);
}
