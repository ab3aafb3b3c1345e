//! Mistakes give errors that name their cause and line, and change nothing.

use tenure::prelude::*;
use tenure::{ErrorKind, Result, einsum};
use tenure_tests::{assert_close, device, values, vector};

#[test]
fn a_shape_mistake_in_a_forward_names_the_op_both_shapes_and_the_line() {
    let device = device();
    let model = Sequential::new().then(Linear::new(4, 8, &device)).then(Relu).then(Linear::new(9, 2, &device));
    let (output, line) = (model.forward(&Tensor::ones([3, 4], &device)), line!());
    let error = (output.softmax(1) * 2.0).sum_all().backward().unwrap_err();
    let text = error.to_string();
    assert_eq!(error.kind(), ErrorKind::Shape);
    for part in ["`linear`", "[3, 8]", "[2, 9]", &format!("errors.rs:{line}:")] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn bad_arguments_are_errors_of_their_kind() {
    let (device, other) = (device(), device());
    let (x, index) = (Tensor::ones([2, 3], &device), Tensor::arange(2, &device));
    let cases = [
        (&x + Tensor::ones([2], &device), ErrorKind::Shape),
        (x.sum(2, false), ErrorKind::Dim),
        (x.sum([0, -2], false), ErrorKind::Dim),
        (x.t().view([6]), ErrorKind::View),
        (x.select(0, isize::MIN), ErrorKind::Index),
        (x.narrow(1, isize::MAX, usize::MAX), ErrorKind::Shape),
        (x.index_select(0, &x.select(1, 0)), ErrorKind::DType),
        (x.choose(1, 2), ErrorKind::DType),
        (&x * Tensor::ones([3], &other), ErrorKind::Device),
        (Tensor::cat(&[&x, &x.to_device(&other)], 0), ErrorKind::Device),
        (&index + 5_000_000_000i64, ErrorKind::Argument),
        (index.full_like(f64::NAN), ErrorKind::Argument),
        (x.gt(0).choose(5_000_000_000i64, 0), ErrorKind::Argument),
        (x.dropout(f64::NAN), ErrorKind::Argument),
        (Tensor::from_slice(&[1.0, 2.0], [3], &device), ErrorKind::Shape),
        (x.narrow(1, 0, 1).mse_loss(&x.select(1, 0), Reduction::Mean), ErrorKind::Shape),
        (einsum("i.j->é", &[&x]), ErrorKind::Argument),
        (index.with_grad(), ErrorKind::DType),
    ];
    for (number, (tensor, kind)) in cases.iter().enumerate() {
        assert_eq!(tensor.check().map_err(|error| error.kind()), Err(*kind), "case {number}");
    }
    assert_eq!(x.to_vec::<i32>().unwrap_err().kind(), ErrorKind::DType);
    assert_eq!(x.item::<f32>().unwrap_err().kind(), ErrorKind::Shape);
}

#[test]
fn an_unknown_adapter_is_an_error_that_lists_the_known_ones() {
    let error = Device::named("no such card").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoAdapter);
    assert!(error.to_string().contains(&Device::adapters()[0].name), "{error}");
}

#[test]
fn with_no_adapter_the_error_says_what_to_install() {
    let mut runner = std::process::Command::new(env!("CARGO_BIN_EXE_tenure-conformance"));
    let output = runner.arg("cases.jsonl").env("WGPU_BACKEND", "noop").output().unwrap();
    assert!(
        !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("mesa-vulkan-drivers"),
        "{output:?}"
    );
}

#[test]
fn an_index_out_of_range_spoils_only_what_depends_on_it() -> Result<()> {
    let device = device();
    let mut table = vector(&[1.0, 2.0, 3.0, 4.0], &device);
    for bad in [4, -1] {
        let index = Tensor::from_slice(&[0, bad], [2], &device);
        let (picked, line) = (table.index_select(0, &index), line!());
        let error = (picked.sum_all() * 0.0).item::<f32>().unwrap_err();
        assert_eq!((error.kind(), error.site().unwrap().location.line()), (ErrorKind::Index, line));
        assert_eq!(table.narrow(0, 0, 2).add_(&picked).unwrap_err().kind(), ErrorKind::Index);
        assert_eq!(table.index_add_(0, &index, &vector(&[9.0, 9.0], &device)).unwrap_err().kind(), ErrorKind::Index);
        assert_close(&table.index_select(0, &index.narrow(0, 0, 1)), &[1.0]);
    }
    assert_close(&table, &[1.0, 2.0, 3.0, 4.0]);
    assert!(Tensor::arange(3, &device).floor_divide(Tensor::arange(3, &device)).to_vec::<i32>().is_err());
    Ok(())
}

#[test]
fn a_step_that_depends_on_a_fault_is_skipped_and_reported() -> Result<()> {
    let device = device();
    let train = |batches: &[[i32; 2]]| -> Result<(Vec<f64>, usize)> {
        manual_seed(1);
        let (table, head) = (Embedding::new(4, 3, &device), Linear::new(3, 2, &device));
        let (mut sgd, mut adam, mut reports) =
            (Sgd::new(table.parameters(), 0.1)?, Adam::new(head.parameters(), 0.1)?, 0);
        for batch in batches {
            sgd.zero_grad();
            adam.zero_grad();
            head.forward(&table.forward(&Tensor::from_slice(batch, [2], &device))).square().sum_all().backward()?;
            let outcomes = [sgd.step(), adam.step(), device.synchronize()];
            reports += usize::from(
                outcomes.iter().any(|outcome| outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Index)),
            );
        }
        Ok(([values(&table.weight)?, values(&head.weight)?].concat(), reports))
    };
    let (clean, faulty) = (train(&[[0, 1], [2, 3]])?, train(&[[0, 1], [1, 4], [2, 3]])?);
    assert_eq!((clean.1, faulty.1), (0, 1));
    assert_eq!(clean.0, faulty.0);
    Ok(())
}

#[test]
fn a_later_step_reports_a_fault_although_nothing_is_read() -> Result<()> {
    let device = device();
    let table = Embedding::new(4, 3, &device);
    let mut adam = Adam::new(table.parameters(), 0.1)?;
    let result = (0..20).try_for_each(|step| {
        adam.zero_grad();
        table.forward(&Tensor::from_slice(&[0, if step == 1 { 9 } else { 1 }], [2], &device)).sum_all().backward()?;
        adam.step()
    });
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Index);
    Ok(())
}
