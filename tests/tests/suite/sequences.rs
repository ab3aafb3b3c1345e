//! Packed sequences and recurrent layers.

use tenure::nn::kind::{self, Kind};
use tenure::nn::{Recurrent, RecurrentOptions};
use tenure::prelude::*;
use tenure::{GradOptions, Result};
use tenure_tests::{assert_close, assert_same_gradients, device, device_variants, grad_of, noise, values};

#[test]
fn everything_comes_back_in_the_callers_order() -> Result<()> {
    let device = device();
    let padded = Tensor::from_slice(&[1.0f32, 0.0, 0.0, 2.0, 3.0, 4.0, 5.0, -6.0, 0.0], [3, 3], &device).with_grad();
    let packed = PackedSequence::from_padded(&padded, &[1, 3, 2], true)?;
    assert_close(packed.values(), &[2.0, 5.0, 1.0, 3.0, -6.0, 4.0]);
    assert_eq!((packed.batch_sizes(), packed.sorted_indices()), (&[3, 2, 1][..], &[1, 2, 0][..]));
    assert_close(
        &PackedSequence::new(&packed.unpack()?)?.pad(false, 9.0),
        &[1.0, 2.0, 5.0, 9.0, 3.0, -6.0, 9.0, 4.0, 9.0],
    );
    let folds = Tensor::stack(&[packed.last(), packed.sum(), packed.mean(), packed.map(|x| -x).max()], 0);
    assert_close(&folds, &[1.0, 4.0, -6.0, 1.0, 9.0, -1.0, 1.0, 3.0, -0.5, -1.0, -2.0, 6.0]);
    (packed.last() + packed.max()).sum_all().backward()?;
    assert_close(&grad_of(&padded), &[2.0, 0.0, 0.0, 0.0, 0.0, 2.0, 1.0, 1.0, 0.0]);
    assert!(packed.values().requires_grad()? && !packed.to_device(&device).values().requires_grad()?);
    assert!(packed.map(|x| x.sum_all()).last().check().is_err());
    Ok(())
}

#[test]
fn one_long_sequence_does_not_pad_all_the_others() -> Result<()> {
    let device = device();
    let sequences: Vec<_> =
        (0..60_000).map(|sequence| vec![1; if sequence == 7 { 60_000 } else { 1 + sequence % 3 }]).collect();
    let sums = PackedSequence::from_slices(&sequences, &device)?.sum().to_vec::<i32>()?;
    assert!(sums.into_iter().eq(sequences.iter().map(|sequence| sequence.len() as i32)));
    Ok(())
}

#[test]
fn bad_lengths_name_the_sequence() {
    let padded = Tensor::zeros([3, 3], &device());
    for (lengths, cause) in [(&[3, 2, 0][..], "sequence 2"), (&[3, 2], "2 lengths"), (&[1, 4, 1], "sequence 1")] {
        let error = PackedSequence::from_padded(&padded, lengths, true).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(PackedSequence::new(&[] as &[Tensor]).is_err());
    assert!(PackedSequence::new(&[&padded, &padded.narrow(1, 0, 2)]).unwrap_err().to_string().contains("sequence 1"));
}

/// Both directions of a packed layer, and the same from its cells on each sequence alone.
fn packed_and_stepped<K: Kind>(
    layer: &Recurrent<K>,
    sequences: &[Tensor],
    initial: &Tensor,
) -> Result<[Vec<Tensor>; 2]> {
    let state = K::state(|part| initial.select(0, part as isize));
    let (output, last) = layer.forward(&PackedSequence::new(sequences)?, Some(&state));
    let (mut outputs, mut lasts) = (Vec::new(), Vec::new());
    for (position, sequence) in sequences.iter().enumerate() {
        let mut sides = Vec::new();
        for (direction, cell) in layer.cells.iter().enumerate() {
            let turn = |tensor: &Tensor| if direction == 1 { tensor.flip(0) } else { tensor.share() };
            let own = initial.select(1, direction as isize).narrow(1, position as isize, 1);
            let (mut state, mut steps) = (K::state(|part| own.select(0, part as isize)), Vec::new());
            for token in turn(sequence).split(1, 0)? {
                state = cell.forward(&token, Some(&state));
                steps.push(K::parts(&state).swap_remove(0));
            }
            sides.push(turn(&Tensor::cat(&steps, 0)));
            lasts.push(K::parts(&state).pop().unwrap());
        }
        outputs.push(Tensor::cat(&sides, 1));
    }
    let stepped_last = Tensor::cat(&lasts, 0).unflatten(0, [-1, 2]).transpose(0, 1);
    Ok([
        vec![Tensor::cat(&output.unpack()?, 0), K::parts(&last).pop().unwrap()],
        vec![Tensor::cat(&outputs, 0), stepped_last],
    ])
}

fn matches_its_cell<K: Kind>(
    hidden: usize,
    lengths: &[usize],
    order: usize,
    variant: &str,
    device: &Device,
) -> Result<()> {
    let options = RecurrentOptions { bidirectional: true, ..Default::default() };
    let layer = Recurrent::<K>::with_options(4, hidden, options, device);
    let tokens = noise(&[lengths.iter().sum(), 4], device).with_grad();
    let initial = noise(&[2, 2, lengths.len(), hidden], device).with_grad();
    let mut both = packed_and_stepped(&layer, &tokens.split_with_sizes(lengths, 0)?, &initial)?;
    for results in both.iter_mut().filter(|_| order == 2) {
        let loss = results[0].square().sum_all() + results[1].sum_all();
        *results = tenure::grad(&[&loss], &[&tokens], GradOptions { create_graph: true, ..Default::default() })?;
    }
    let parameters = layer.parameters();
    let inputs: Vec<_> = parameters.iter().map(|named| &named.tensor).chain([&tokens, &initial]).collect();
    assert_same_gradients(&both[0], &both[1], &inputs, &format!("{variant}: {:?}", K::RECURRENCE))
}

#[test]
fn packed_layers_match_their_cells_on_each_sequence_alone() -> Result<()> {
    let lengths = [2, 4, 1, 3, 3, 1, 2, 1, 4, 2, 1];
    for (variant, device) in device_variants().into_iter().take(2) {
        matches_its_cell::<kind::Lstm>(70, &lengths, 1, variant, &device)?;
        matches_its_cell::<kind::Gru>(70, &lengths, 1, variant, &device)?;
        matches_its_cell::<kind::Relu>(70, &lengths, 1, variant, &device)?;
    }
    Ok(())
}

#[test]
fn second_derivatives_match_the_cells() -> Result<()> {
    let device = device();
    matches_its_cell::<kind::Lstm>(4, &[1, 2], 2, "second order", &device)?;
    matches_its_cell::<kind::Gru>(4, &[1, 2], 2, "second order", &device)
}

#[test]
fn dropout_comes_between_layers_and_only_in_training() -> Result<()> {
    let device = device();
    let mut gru = Gru::with_options(4, 4, RecurrentOptions { layers: 2, dropout: 0.5, ..Default::default() }, &device);
    let run = |gru: &Gru| gru.forward(&noise(&[3, 2, 4], &device), None).1;
    let (first, second) = (values(&run(&gru))?, values(&run(&gru))?);
    assert!(first[..8] == second[..8] && first[8..] != second[8..]);
    gru.eval();
    assert_eq!(values(&run(&gru))?, values(&run(&gru))?);
    Ok(())
}

#[test]
fn new_lengths_compile_nothing_and_take_no_more_memory() -> Result<()> {
    let device = device();
    let (embed, lstm, head) = (Embedding::new(50, 8, &device), Lstm::new(8, 8, &device), Linear::new(8, 5, &device));
    let mut adam = Adam::new([embed.parameters(), lstm.parameters(), head.parameters()].into_iter().flatten(), 0.01)?;
    let mut rng = fastrand::Rng::with_seed(0);
    let mut steps = |count: usize| {
        for _ in 0..count {
            let words: Vec<Vec<_>> = (0..8).map(|_| (0..rng.usize(4..40)).map(|_| rng.i32(0..50)).collect()).collect();
            let words = PackedSequence::from_slices(&words, &device)?;
            let scores = head.forward(lstm.forward(&words.map(|words| embed.forward(words)), None).0.values());
            let before = device.stats().dispatches;
            adam.zero_grad();
            scores.cross_entropy(&words.values().remainder(5), Reduction::Mean).backward()?;
            adam.step()?;
            assert!(device.stats().dispatches - before <= 2 * words.batch_sizes().len() as u64 + 40);
        }
        Ok::<_, tenure::Error>(device.stats())
    };
    let [early, middle, late] = [steps(20)?, steps(230)?, steps(250)?];
    assert_eq!(late.pipelines_created, early.pipelines_created);
    assert!(late.peak_bytes <= middle.peak_bytes + middle.peak_bytes / 4, "{middle:?} and {late:?}");
    Ok(())
}
