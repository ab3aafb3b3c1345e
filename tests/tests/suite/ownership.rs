//! The ownership table, strict scopes, device copies and the memory report.

use tenure::prelude::*;
use tenure::{ErrorKind, HandleKind, Result, strict};
use tenure_tests::{assert_close, device, grad_of, vector};

fn names_line(error: &tenure::Error, line: u32) -> bool {
    error.to_string().contains(&format!("ownership.rs:{line}:"))
}

#[test]
fn questions_about_aliases_have_true_answers() -> Result<()> {
    let x = Tensor::zeros([4, 6], &device());
    let (left, right, detached) = (x.narrow(1, 0, 3), x.narrow(1, 3, 3), x.detach());
    assert!(left.shares_storage(&right)? && !left.overlaps(&right)? && left.overlaps(&x.t())?);
    assert!(!x.slice(1, 0.., 2).overlaps(&x.slice(1, 1.., 2))? && !x.overlaps(&x.clone())?);
    assert!(detached.shares_storage(&x)? && !detached.is_view()? && detached.base()?.is_none());
    assert!(left.t().base()?.unwrap().is(&x) && detached.t().base()?.unwrap().is(&detached));
    assert!(!x.unsqueeze(0).matmul(&x.t()).is_view()? && !x.max_dim(1, false).0.is_view()?);

    assert_eq!((x.version()?, x.last_writer()?), (0, None));
    let (result, line) = (right.share().fill_(1.0), line!());
    let writer = result.and(detached.last_writer())?.unwrap();
    assert_eq!((left.version()?, writer.op, writer.location.line()), (1, "fill_", line));
    Ok(())
}

#[test]
fn the_table_lists_each_live_handle_with_its_kind_and_line() -> Result<()> {
    let device = device();
    let line = line!();
    let x = Tensor::zeros([4], &device);
    let (view, mut alias) = (x.narrow(0, 1, 2), x.data());
    alias.add_(1.0)?;
    let table = device.ownership();
    let [row] = &table.rows[..] else { panic!("{table}") };
    let handles: Vec<_> =
        row.handles.iter().map(|handle| (handle.kind, handle.site.op, handle.site.location.line() - line)).collect();
    assert_eq!(
        handles,
        [(HandleKind::Owner, "zeros", 1), (HandleKind::View, "narrow", 2), (HandleKind::Alias, "data", 2)]
    );
    assert_eq!((row.bytes, row.version, &row.device), (16, 1, &device));
    assert!(table.to_string().contains("last written by `add_`"), "{table}");
    drop((x, alias));
    assert_eq!(view.ownership()?.handles.len(), 1);
    drop(view);
    assert!(device.ownership().rows.is_empty());
    Ok(())
}

#[test]
fn a_strict_scope_names_both_lines() -> Result<()> {
    let device = device();
    let (mut x, weight) = (vector(&[1.0, 2.0], &device), vector(&[3.0, 4.0], &device).with_grad());
    let _strict = strict();
    let (alias, alias_line) = (x.detach(), line!());
    let (error, write_line) = (x.add_(1.0).unwrap_err(), line!());
    assert!(
        error.kind() == ErrorKind::Aliasing && names_line(&error, alias_line) && names_line(&error, write_line),
        "{error}"
    );
    drop(alias);

    let (loss, loss_line) = ((&x * &weight).sum_all(), line!());
    assert!(x.zero_().is_err_and(|error| names_line(&error, loss_line)));
    loss.backward()?;
    x.add_(1.0)?;
    Adam::new([&weight], 0.5)?.step()?;
    assert_close(&(x + weight), &[4.5, 6.5]);
    Ok(())
}

#[test]
fn a_device_copy_has_no_history_and_a_backward_that_ends_there_names_it() -> Result<()> {
    let (first, second) = (device(), device());
    let original = vector(&[1.0, 2.0], &first).with_grad();
    for target in [&first, &second] {
        let (mut copy, line) = ((&original * 1.0).to_device(target), line!());
        assert!(copy.is_leaf()? && !copy.shares_storage(&original)?);
        let error = copy.view([2, 1]).square().relu().sum_all().backward().unwrap_err();
        assert!(error.kind() == ErrorKind::NoHistory && names_line(&error, line), "{error}");
        copy.requires_grad_(true)?;
        copy.square().sum_all().backward()?;
        assert_close(&grad_of(&copy), &[2.0, 4.0]);
    }
    assert!(!original.has_grad()?);
    Ok(())
}

#[test]
fn what_the_rules_leave_open_is_right_or_refused() -> Result<()> {
    let device = device();
    let x = vector(&[1.0, 2.0, 3.0, 4.0], &device).with_grad();
    let hidden = &x * 1.0;
    hidden.chunk(2, 0)?[1].mul_(10.0)?;
    hidden.sum_all().backward()?;
    assert_close(&grad_of(&x), &[1.0, 1.0, 10.0, 10.0]);
    assert_eq!(hidden.unfold(0, 2, 1).zero_().unwrap_err().kind(), ErrorKind::Overlap);

    let guard = no_grad();
    let mut untracked = hidden.narrow(0, 0, 2);
    drop(guard);
    assert!(!untracked.requires_grad()?);
    assert_eq!(untracked.mul_(2.0).unwrap_err().kind(), ErrorKind::Aliasing);

    let mut stale = hidden.narrow(0, 0, 2);
    assert_eq!(stale.set_data(&x).unwrap_err().kind(), ErrorKind::Aliasing);
    hidden.share().set_data(&x.zeros_like())?;
    assert_eq!(stale.mul_(2.0).unwrap_err().kind(), ErrorKind::Aliasing);
    assert_close(&stale, &[1.0, 2.0]);
    assert_eq!(x.share().set_data(&stale).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(hidden.share().requires_grad_(false).unwrap_err().kind(), ErrorKind::Argument);
    Ok(())
}

#[test]
fn a_running_total_keeps_no_activations_and_kept_history_is_reported() -> Result<()> {
    let device = device();
    let (layer, x) = (Linear::new(64, 64, &device), Tensor::randn([256, 64], &device));
    let mut sgd = Sgd::new(layer.parameters(), 0.01)?;
    let (mut total, mut live_bytes) = (Tensor::scalar(0.0, &device), Vec::new());
    for _ in 0..10 {
        let loss = layer.forward(&x).tanh().square().mean_all();
        sgd.zero_grad();
        loss.backward()?;
        total = total + loss;
        sgd.step()?;
        live_bytes.push(device.stats().live_bytes);
    }
    assert_eq!(live_bytes[2], live_bytes[9]);
    drop(total);

    let (mut forgotten, line) = (Tensor::scalar(0.0, &device), line!());
    for _ in 0..10 {
        let loss = layer.forward(&x).tanh().sum_all();
        forgotten = forgotten + loss;
        forgotten.item::<f32>()?;
    }
    let report = device.memory_report();
    let worst = &report.entries[0];
    assert_eq!(
        (worst.made_by.op, worst.made_by.location.line(), worst.kept_by.location.line()),
        ("tanh", line + 2, line + 3),
        "{report}"
    );
    assert_eq!((worst.through_history, worst.bytes, worst.nodes), (true, 10 * 256 * 64 * 4, 10));
    assert_eq!(report.bytes(), device.stats().live_bytes);
    Ok(())
}

#[test]
fn a_view_keeps_the_history_that_its_base_had_at_set_data() -> Result<()> {
    let x = vector(&[1.0, 2.0], &device()).with_grad();
    let mut base = x.clone();
    let view = base.select(0, 0);
    base.mul_(2.0)?;
    base.set_data(&x.zeros_like())?;
    base.mul_(5.0)?;
    view.backward()?;
    assert_close(&grad_of(&x), &[2.0, 0.0]);
    Ok(())
}

#[test]
fn history_cannot_enter_a_base_whose_elements_overlap() {
    let weight = vector(&[1.0, 2.0], &device()).with_grad();
    let repeated = weight.zeros_like().expand([3, 2]).detach();
    assert_eq!(repeated.select(0, 0).copy_(&weight).unwrap_err().kind(), ErrorKind::Overlap);
}

#[test]
fn a_strict_scope_sees_what_ops_save_through_their_own_temporaries() -> Result<()> {
    let device = device();
    let (table, mut index) = (Tensor::ones([3, 2], &device).with_grad(), Tensor::arange(2, &device));
    let mut rows = index.embedding(&table, None);
    rows.sigmoid_()?;
    let _strict = strict();
    assert!(rows.mul_(2.0).is_err() && index.zero_().is_err());
    Ok(())
}
