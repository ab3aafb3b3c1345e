//! Faults that users of other runtimes reported, each with the other ops that could have it.

use tenure::nn::RecurrentOptions;
use tenure::prelude::*;
use tenure::{DeviceClass, ErrorKind, Interpolation, PadMode, Result, einsum};
use tenure_tests::{assert_close, assert_within, device, device_with, grad_of, noise, values, vector};

const NAN: f32 = f32::NAN;
const INFINITY: f32 = f32::INFINITY;

type Op = fn(&Tensor) -> Tensor;
type Closure<'a> = &'a dyn Fn(&Tensor) -> Tensor;

/// Asserts the result of `op` on a leaf, and the gradient of its sum.
#[track_caller]
fn assert_with_gradient(input: Tensor, op: impl Fn(&Tensor) -> Tensor, result: &[f64], gradient: &[f64]) {
    let input = input.with_grad();
    let output = op(&input);
    output.sum_all().backward().unwrap();
    assert_within(&output, result, 1e-5, "result");
    assert_within(&grad_of(&input), gradient, 1e-5, "gradient");
}

#[track_caller]
fn assert_all(tensor: &Tensor, wanted: f64) {
    assert_eq!(values(tensor).unwrap().into_iter().find(|found| (found - wanted).abs() > 1e-6 || found.is_nan()), None);
}

fn ints(elements: &[i32], device: &Device) -> Tensor {
    Tensor::from_slice(elements, [elements.len()], device)
}

#[test]
fn every_family_reaches_the_end_of_a_grid_past_65535() -> Result<()> {
    // Its workgroups are the smallest, so its grids are the longest.
    let device = device_with(|options| options.kernels = Some(DeviceClass::Software));
    let mut zeros = Tensor::from_vec(vec![0.0; 17_000_000], [17_000_000], &device);
    zeros.add_(1.0)?;
    assert_eq!(zeros.to_vec::<f32>()?.iter().position(|&found| found != 1.0), None);
    let [a, b] = [(); 2].map(|()| Tensor::ones([70_000, 2, 2], &device).with_grad());
    let product = a.matmul(&b);
    product.sum_all().backward()?;
    [product, grad_of(&a), grad_of(&b)].iter().for_each(|tensor| assert_all(tensor, 2.0));
    assert_all(&Tensor::ones([70_000, 4], &device).softmax(1), 0.25);

    let rows = zeros.narrow(0, 0, 600_000 * 3).view((-1, 3));
    assert_all(&rows.softmax(1), 1.0 / 3.0);
    assert_all(&rows.cumsum(1).select(1, 2), 3.0);
    assert_all(&rows.cumsum(1).argsort(1, true).select(1, 0), 2.0);
    assert_all(&rows.index_add(1, &ints(&[1, 1], &device), &rows.narrow(1, 0, 2)).select(1, 1), 3.0);
    let (rnn, tokens) = (Rnn::new(1, 1, &device), zeros.narrow(0, 0, 600_000).view((1, -1, 1)));
    let states = rnn.forward(&tokens, None).0;
    assert_all(&states, values(&states.flatten(0, -1).select(0, 0))?[0]);
    Ok(())
}

#[test]
fn twenty_leaves_join_and_add_with_eight_bindings() -> Result<()> {
    let device = device_with(|options| options.portable_limits = true);
    // Computed, so that each has a buffer and is no constant.
    let leaves: Vec<_> =
        (0..20).map(|n| Tensor::arange(1, &device).to_dtype(DType::F32).add_scaled(n, 1).with_grad()).collect();
    device.flush()?;
    let counting: Vec<_> = (0..20).map(f64::from).collect();
    assert_close(&Tensor::cat(&leaves, 0), &counting);
    assert_close(&Tensor::stack(&leaves, 1), &counting);
    let total = leaves.iter().skip(1).fold(leaves[0].share(), |total, leaf| total + leaf);
    total.sum_all().backward()?;
    assert_close(&total, &[190.0]);
    leaves.iter().for_each(|leaf| assert_close(&grad_of(leaf), &[1.0]));
    Adam::new(&leaves, 0.5)?.step()?;
    assert_close(&(Tensor::cat(&leaves, 0) + 0.5), &counting);
    Ok(())
}

#[test]
fn empty_tensors_pass_through_every_family_and_its_gradient() -> Result<()> {
    let device = device();
    assert_eq!(Tensor::zeros([3], &device).nonzero().shape()?, [0, 1]);
    assert_with_gradient(Tensor::zeros([0, 3], &device), |x| x.sum_all(), &[0.0], &[]);
    assert_with_gradient(Tensor::zeros([2, 0], &device), |x| x.matmul(&Tensor::zeros([0, 3], &device)), &[0.0; 6], &[]);
    let (none, weight) = (ints(&[], &device), noise(&[3, 3], &device).with_grad());
    let ops: [(Closure, &[usize]); 16] = [
        (&|x| x + 1.0, &[0, 3]),
        (&|x| x.linear(&weight, None), &[0, 3]),
        (&|x| x.t().matmul(x), &[3, 3]),
        (&|x| x.softmax(0) + x.log_softmax(1), &[0, 3]),
        (&|x| x.cumsum(0) + x.cumsum(1), &[0, 3]),
        (&|x| x.sort(0, false).0 + x.sort(1, true).0, &[0, 3]),
        (&|x| Tensor::cat(&[x, &weight], 0), &[3, 3]),
        (&|x| x.index_select(0, &none) + none.embedding(&weight, None), &[0, 3]),
        (&|x| weight.index_add(0, &none, x), &[3, 3]),
        (&|x| x.layer_norm([3], None, None, 1e-5).dropout(0.5), &[0, 3]),
        (&|x| x.unsqueeze(1).conv1d(&weight.unsqueeze(1), None, Default::default()), &[0, 3, 1]),
        (&|x| x.unsqueeze(1).max_pool1d(2) + x.unsqueeze(1).avg_pool1d(2), &[0, 1, 1]),
        (&|x| x.unsqueeze(1).interpolate([5], Interpolation::Nearest).pad([1, 1], PadMode::Reflect), &[0, 1, 7]),
        (&|x| x.scaled_dot_product_attention(&weight, &weight, Default::default()), &[0, 3]),
        (&|x| x.cross_entropy(&none, Reduction::Sum), &[]),
        (&|x| einsum("ij,ik->jk", &[x, &x.flip(0).roll(1, 0)]), &[3, 3]),
    ];
    for (number, (op, shape)) in ops.into_iter().enumerate() {
        let x = Tensor::zeros([0, 3], &device).with_grad();
        let result = op(&x);
        assert_eq!((result.shape()?, values(&result)?.len()), (shape.to_vec(), shape.iter().product()), "op {number}");
        result.sum_all().backward()?;
        assert_eq!(grad_of(&x).shape()?, [0, 3], "op {number}");
    }
    assert!(values(&grad_of(&weight))?.iter().all(|slope| [0.0, 2.0].contains(slope)));
    Ok(())
}

#[test]
fn saturating_functions_and_losses_stay_finite_on_large_inputs() -> Result<()> {
    let device = device();
    assert_with_gradient(
        vector(&[-100.0, -44.0, 44.0, 100.0], &device),
        Tensor::tanh,
        &[-1.0, -1.0, 1.0, 1.0],
        &[0.0; 4],
    );
    for gelu in [Tensor::gelu, Tensor::gelu_tanh] {
        let x = vector(&[-100.0, -14.0, 14.0, 100.0], &device);
        assert_with_gradient(x, gelu, &[0.0, 0.0, 14.0, 100.0], &[0.0, 0.0, 1.0, 1.0]);
    }
    let targets = vector(&[0.0, 1.0, 0.0], &device);
    let loss = |x: &Tensor| x.binary_cross_entropy_with_logits(&targets, Reduction::None);
    assert_with_gradient(vector(&[100.0, -100.0, 0.0], &device), loss, &[100.0, 100.0, 2f64.ln()], &[1.0, -1.0, 0.5]);

    let ops: [Op; 12] = [
        Tensor::sigmoid,
        Tensor::silu,
        Tensor::erf,
        Tensor::logsigmoid,
        Tensor::gelu,
        Tensor::gelu_tanh,
        |x| x.elu(1.0),
        |x| x.softplus(1.0, 20.0),
        |x| x.glu(0),
        |x| x.log_softmax(0) + x.logsumexp(0, true),
        |x| x.cross_entropy(&x.argmin(0, false), Reduction::Mean),
        |x| Lstm::new(1, 2, &x.device().unwrap()).forward(&x.view((-1, 1, 1)), None).0,
    ];
    for (number, op) in ops.into_iter().enumerate() {
        let x = vector(&[-1e9, -1e4, -89.0, 89.0, 1e4, 1e9], &device).with_grad();
        let result = op(&x);
        result.sum_all().backward()?;
        assert!(values(&result)?.iter().chain(&values(&grad_of(&x))?).all(|found| found.is_finite()), "op {number}");
    }
    Ok(())
}

#[test]
fn powers_of_negative_bases_and_of_zero() -> Result<()> {
    let device = device();
    let power = |x: &Tensor| x.pow(vector(&[3.0, 2.0, 2.0], &device));
    assert_with_gradient(vector(&[-2.0, 0.0, 3.0], &device), power, &[-8.0, 0.0, 9.0], &[12.0, 0.0, 6.0]);
    assert_with_gradient(vector(&[-2.0, 0.0], &device), |x| x.pow(0.0), &[1.0, 1.0], &[0.0, 0.0]);
    assert_with_gradient(vector(&[-2.0, 2.0], &device), |x| x.pow(-5.0) * 64, &[-2.0, 2.0], &[-5.0, -5.0]);
    let bases = vector(&[0.0, -2.0], &device);
    for found in [values(&bases.pow(vector(&[0.0, 0.5], &device)))?, values(&(bases.pow(0.5) + 1.0))?] {
        assert!(found[0] == 1.0 && found[1].is_nan(), "{found:?}");
    }
    Ok(())
}

#[test]
fn no_comparison_hides_a_nan() -> Result<()> {
    let device = device();
    for (elements, first) in [(&[1.0, NAN, 5.0, NAN][..], 1), (&[NAN; 3], 0), (&[2.0, 7.0, 7.0], 1)] {
        let x = vector(elements, &device);
        assert_eq!(
            [x.argmax(None, false).item::<i32>()?, (-&x).argmin(0, false).item()?, x.max_dim(0, false).1.item()?],
            [first; 3]
        );
    }
    let ops: [Op; 15] = [
        |x| x.amax(0, false),
        |x| x.amin(0, false),
        |x| x.min_dim(0, false).0,
        |x| x.clamp(-1.0, 1.0),
        |x| x.maximum(0.0),
        |x| x.zeros_like().minimum(x),
        Tensor::relu,
        Tensor::hardswish,
        |x| x.leaky_relu(0.1),
        |x| x.hardtanh(-1.0, 1.0),
        |x| x.view((1, 1, 3)).max_pool1d(3),
        |x| x.view((1, 1, 3)).adaptive_max_pool1d(1),
        |x| x.topk(1, 0, true).0,
        |x| x.vector_norm(f64::INFINITY, 0, false),
        |x| x.huber_loss(&x.zeros_like(), 1.0, Reduction::Sum),
    ];
    for (number, op) in ops.into_iter().enumerate() {
        for dtype in [DType::F32, DType::F16] {
            let found = values(&op(&vector(&[1.0, NAN, 5.0], &device).to_dtype(dtype)))?;
            assert!(found[found.len() / 2].is_nan(), "op {number} on {dtype}");
        }
    }
    Ok(())
}

#[test]
fn a_fully_masked_row_of_attention_is_zero_and_of_softmax_is_nan() -> Result<()> {
    let device = device();
    let allowed = Tensor::from_slice(&[true, true, false, false], [2, 2], &device);
    for mask in [allowed.choose(0.0, f64::NEG_INFINITY), allowed] {
        let [q, k] = [(); 2].map(|()| Tensor::ones([2, 2], &device).with_grad());
        let v = Tensor::from_slice(&[1.0, 2.0, 3.0, 4.0], [2, 2], &device).with_grad();
        let output =
            q.scaled_dot_product_attention(&k, &v, AttentionOptions { mask: Some(&mask), ..Default::default() });
        output.sum_all().backward()?;
        assert_close(&output, &[2.0, 3.0, 0.0, 0.0]);
        assert_close(&grad_of(&q), &[0.0; 4]);
        assert_close(&grad_of(&k), &[-1.0, -1.0, 1.0, 1.0].map(|sign| sign * 0.5f64.sqrt()));
        assert_close(&grad_of(&v), &[0.5; 4]);
    }
    assert!(values(&vector(&[-INFINITY; 2], &device).softmax(0))?.iter().all(|found| found.is_nan()));
    assert_close(&vector(&[0.0, -INFINITY], &device).softmax(0), &[1.0, 0.0]);
    Ok(())
}

#[test]
fn a_write_reads_an_overlapping_source_as_it_was() -> Result<()> {
    let device = device();
    let after = |shape: &[usize], write: fn(&mut Tensor) -> Result<()>| {
        let mut x = Tensor::from_vec((1..=shape.iter().product()).map(|n: usize| n as f32).collect(), shape, &device);
        write(&mut x).and_then(|()| x.to_vec::<f32>())
    };
    assert_eq!(after(&[2, 2], |x| x.add_(x.t()))?, [2.0, 5.0, 5.0, 8.0]);
    assert_eq!(after(&[4], |x| x.slice(0, 1.., 1).add_(x.slice(0, ..-1, 1)))?, [1.0, 3.0, 5.0, 7.0]);
    assert_eq!(after(&[1], |x| x.expand(3).add_(1.0)).unwrap_err().kind(), ErrorKind::Overlap);
    assert_eq!(after(&[4], |x| x.add_(x.share()))?, [2.0, 4.0, 6.0, 8.0]);
    assert_eq!(after(&[4], |x| x.slice(0, ..2, 1).add_(x.slice(0, 2.., 1)))?, [4.0, 6.0, 3.0, 4.0]);
    assert_eq!(after(&[2, 3], |x| x.slice(1, 1.., 1).add_(x.slice(1, ..-1, 1)))?, [1.0, 3.0, 5.0, 4.0, 9.0, 11.0]);
    assert_eq!(after(&[4], |x| x.slice(0, 1.., 1).copy_(&x.slice(0, ..-1, 1)))?, [1.0, 1.0, 2.0, 3.0]);
    assert_eq!(after(&[2, 2], |x| x.copy_(&x.matmul(x)))?, [7.0, 10.0, 15.0, 22.0]);
    assert_eq!(after(&[3], |x| x.index_add_(0, &ints(&[1, 2, 0], &x.device()?), &x.share()))?, [4.0, 3.0, 5.0]);
    Ok(())
}

#[test]
fn no_raw_write_changes_a_saved_value() -> Result<()> {
    let device = device();
    let writes: [fn(&mut Tensor) -> Result<()>; 3] = [
        |y| y.detach().zero_(),
        |y| y.data().zero_(),
        |y| {
            y.device().and_then(|device| {
                y.lease_mut().map(|lease| device.wgpu().queue().write_buffer(lease.buffer(), 0, &[0; 8]))
            })
        },
    ];
    for write in writes {
        let x = vector(&[0.0, 1.0], &device).with_grad();
        let mut y = x.exp();
        write(&mut y)?;
        y.sum_all().backward()?;
        assert_close(&y, &[0.0; 2]);
        assert_close(&grad_of(&x), &[1.0, 1f64.exp()]);
    }
    Ok(())
}

#[test]
fn a_moved_tensor_or_module_is_a_leaf_that_trains() -> Result<()> {
    let (first, second) = (device(), device());
    let original = vector(&[1.0, 2.0], &first).with_grad();
    let (mut copy, line) = (original.to_device(&second), line!());
    assert!(copy.square().sum_all().backward().unwrap_err().to_string().contains(&format!("edge_cases.rs:{line}:")));
    copy.requires_grad_(true)?;
    let mut module = Param::new(original.clone());
    Module::to_device(&mut module, &second)?;
    for leaf in [&copy, &module] {
        leaf.square().sum_all().backward()?;
        Sgd::new([leaf], 0.25)?.step()?;
        assert_close(leaf, &[0.5, 1.0]);
    }
    assert!(original.grad()?.is_none());
    Ok(())
}

#[test]
fn no_fused_op_cuts_the_graph() -> Result<()> {
    let layer_norm = [0.229082, -0.343620, 0.114538];
    let cases: [(Op, _); 5] = [
        (|x| x.softmax(0), [0.040245, -0.004797, -0.035448]),
        (|x| x.layer_norm([3], None, None, 1e-5), layer_norm),
        (|x| x.view((1, 3)).group_norm(1, None, None, 1e-5), layer_norm),
        (|x| x.view((3, 1)).batch_norm(None, None, Default::default()), layer_norm),
        (|x| x.rms_norm([3], None, 1e-5), [0.359966, -0.035997, -0.071993]),
    ];
    let device = device();
    for (op, gradient) in cases {
        let x = vector(&[1.0, 2.0, 4.0], &device).with_grad();
        op(&x).view(3).select(0, 0).backward()?;
        assert_close(&grad_of(&x), &gradient);
    }
    Ok(())
}

#[test]
fn five_hundred_lengths_share_their_kernels_and_buffers() -> Result<()> {
    let device = device();
    let model = Linear::new(1, 4, &device);
    let mut adam = Adam::new(model.parameters(), 1e-3)?;
    let mut pass = || {
        for n in 1..=500 {
            let x = Tensor::from_vec((1..=n).map(|at| at as f32).collect(), [n, 1], &device);
            assert_eq!(x.sum_all().item::<f32>()?, (n * (n + 1) / 2) as f32);
            adam.zero_grad();
            model.forward(&x).tanh().mean_all().backward()?;
            adam.step()?;
        }
        device.synchronize().map(|()| device.stats())
    };
    let (first, second, third) = (pass()?, pass()?, pass()?);
    assert!(first.pipelines_created < 100 && first.peak_bytes < 1 << 20, "{first:?}");
    // At the very first step, the optimizer's state is constants and takes other kernels.
    assert!(
        second.pipelines_created <= first.pipelines_created + 4 && second.peak_bytes <= first.peak_bytes + 4096,
        "{second:?}"
    );
    assert_eq!((third.pipelines_created, third.peak_bytes), (second.pipelines_created, second.peak_bytes));
    Ok(())
}

#[test]
fn every_op_that_takes_indices_refuses_one_out_of_range() -> Result<()> {
    let device = device();
    let table = noise(&[4, 4], &device);
    let (before, line, one) = (values(&table)?, table.select(0, 0), Tensor::ones([2], &device));
    for bad in [4, -5, -1, i32::MAX, i32::MIN] {
        // The host knows the range of the first, and only the device that of the second.
        for index in [ints(&[0, bad], &device), ints(&[0, bad], &device).to_dtype(DType::F32).to_dtype(DType::I32)] {
            let mut results = vec![
                index.embedding(&table, None),
                table.index_select(1, &index),
                line.gather(0, &index),
                line.scatter(0, &index, &one),
                line.scatter_add(0, &index, &one),
                line.index_add(0, &index, &one),
                index.one_hot(4),
                table.narrow(0, 0, 2).cross_entropy(&index, Reduction::Mean),
                table.narrow(0, 0, 2).nll_loss(&index, Reduction::Sum),
                table.narrow(0, 0, 2).multi_margin_loss(&index, Reduction::Mean),
            ];
            results.extend((bad != -1).then(|| line.index_put(&[&index], &one, false)));
            for (number, result) in results.iter().enumerate() {
                assert_eq!(values(result).map_err(|error| error.kind()), Err(ErrorKind::Index), "op {number} at {bad}");
            }
        }
    }
    assert_eq!(values(&table)?, before);
    Ok(())
}

#[test]
fn gradients_of_repeated_indices_are_whole_and_the_same_every_time() -> Result<()> {
    let device = device();
    let index = ints(&[vec![1; 5000], vec![2]].concat(), &device);
    let lookups: [Closure; 3] =
        [&|table| index.embedding(table, None), &|table| table.t().index_select(1, &index).t(), &|table| {
            table.gather(0, &index.unsqueeze(1).expand((-1, 2)))
        }];
    for lookup in lookups {
        let gradient = |upstream: &Tensor| {
            let table = noise(&[3, 2], &device).with_grad();
            lookup(&table).backward_with(Some(upstream), false).and_then(|()| values(&grad_of(&table)))
        };
        assert_eq!(gradient(&Tensor::ones([5001, 2], &device))?, [0.0, 0.0, 5000.0, 5000.0, 1.0, 1.0]);
        let upstream = noise(&[5001, 2], &device);
        let first = gradient(&upstream)?;
        (0..10).for_each(|_| assert_eq!(gradient(&upstream).unwrap(), first));
    }
    Ok(())
}

#[test]
fn a_million_draws_follow_their_seed_and_do_not_correlate() -> Result<()> {
    let device = device();
    let draw = || values(&Tensor::rand([1_000_000], &device));
    manual_seed(5);
    let (first, second) = (draw()?, draw()?);
    manual_seed(5);
    assert!(draw()? == first && first.iter().all(|found| (0.0..1.0).contains(found)));
    assert!((first.iter().sum::<f64>() / 1e6 - 0.5).abs() < 0.002);
    for other in [&second[..], &first[1..], &first[64..], &first[256..]] {
        assert!((first.iter().zip(other).map(|(a, b)| (a - 0.5) * (b - 0.5)).sum::<f64>() * 12.0 / 1e6).abs() < 0.005);
    }
    assert!(values(&Tensor::randn([1_000_000], &device))?.iter().all(|found| found.is_finite()));
    Ok(())
}

#[test]
fn packing_restores_its_input_and_refuses_bad_lengths() -> Result<()> {
    let device = device();
    let padded = Tensor::from_slice(&[1, 0, 0, 2, 3, 4, 5, 6, 0], [3, 3], &device);
    let packed = PackedSequence::from_padded(&padded, &[1, 3, 2], true)?;
    assert_eq!(packed.values().to_vec::<i32>()?, [2, 5, 1, 3, 6, 4]);
    assert_eq!((packed.batch_sizes(), packed.sorted_indices()), (&[3, 2, 1][..], &[1, 2, 0][..]));
    assert_eq!(values(&packed.pad(true, 0.0))?, values(&padded)?);
    for lengths in [&[3, 2, 0][..], &[3, 2], &[], &[4, 2, 1], &[usize::MAX, 2, 1]] {
        assert!(PackedSequence::from_padded(&padded, lengths, true).is_err(), "{lengths:?}");
        assert!(PackedSequence::from_packed(packed.values(), lengths).is_err(), "{lengths:?}");
    }
    assert!(PackedSequence::from_padded(&padded.narrow(0, 0, 0), &[], true).is_err());
    Ok(())
}

#[test]
fn a_deep_bidirectional_lstm_on_packed_lengths_matches_each_sequence_alone() -> Result<()> {
    let (device, lengths) = (device(), [2, 4, 1]);
    let options = RecurrentOptions { layers: 2, bidirectional: true, batch_first: true, ..Default::default() };
    let (lstm, input) = (Lstm::with_options(3, 5, options, &device), noise(&[3, 4, 3], &device).with_grad());
    let (h0, c0) = (noise(&[4, 3, 5], &device), noise(&[4, 3, 5], &device).cos());
    let (_, (h, _)) =
        lstm.forward(&PackedSequence::from_padded(&input, &lengths, true)?, Some(&(h0.share(), c0.share())));
    h.sum_all().backward()?;
    for (sequence, length) in (0..).zip(lengths) {
        let alone = input.detach().narrow(0, sequence, 1).narrow(1, 0, length).with_grad();
        let (_, (own, _)) = lstm.forward(&alone, Some(&(h0.narrow(1, sequence, 1), c0.narrow(1, sequence, 1))));
        own.sum_all().backward()?;
        assert_within(&h.select(1, sequence), &values(&own)?, 1e-6, "state");
        let gradient = values(&grad_of(&input).select(0, sequence))?;
        assert_within(&grad_of(&alone), &gradient[..3 * length], 1e-6, "gradient");
        assert!(gradient[3 * length..].iter().all(|&slope| slope == 0.0));
    }
    Ok(())
}

#[test]
fn every_optimizer_resumes_with_its_state() -> Result<()> {
    use tenure::optim::*;
    fn resumed<A: Algorithm + Copy>(options: A, device: &Device) -> Result<Vec<f64>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let run = |steps: usize, loads: bool| {
            let mut weight = Param::new(vector(&[1.0, -2.0], device));
            let mut optimizer = Optimizer::with_options([&weight], 0.1, options)?;
            if loads {
                Checkpoint::new().module("weight", &mut weight).optimizer("optimizer", &mut optimizer).load(&file)?;
            }
            for _ in 0..steps {
                optimizer.zero_grad();
                weight.square().sum_all().backward().and_then(|()| optimizer.step())?;
            }
            Checkpoint::new().module("weight", &mut weight).optimizer("optimizer", &mut optimizer).save(&file)?;
            values(&weight)
        };
        let (unbroken, _, resumed) = (run(6, false)?, run(3, false)?, run(3, true)?);
        assert_eq!(resumed, unbroken, "{}", options.name());
        Ok(resumed)
    }
    let device = device();
    let adam = resumed(<AdamOptions>::default(), &device)?;
    assert!((adam[0] - 0.414237).abs() < 2e-6 && (adam[1] + 1.405132).abs() < 2e-6, "{adam:?}");
    resumed(AdamWOptions { amsgrad: true, ..Default::default() }, &device)?;
    resumed(SgdOptions { momentum: 0.9, dampening: 0.1, ..Default::default() }, &device)?;
    resumed(RmsPropOptions { momentum: 0.9, centered: true, ..Default::default() }, &device)?;
    resumed(AdagradOptions::default(), &device).map(drop)
}
