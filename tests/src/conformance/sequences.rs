//! Packing and recurrent layers. The files hold a packed sequence as PyTorch does, in separate tensors.

use anyhow::{Context, Result, bail, ensure};
use tenure::nn::kind::{self, Kind};
use tenure::nn::{Recurrent, RecurrentOptions};
use tenure::{Error, ErrorKind, PackedSequence, Tensor};

use super::arguments::Arguments;

fn integers(numbers: &[usize], like: &Tensor) -> Result<Tensor> {
    Ok(Tensor::from_vec(numbers.iter().map(|&number| number as i32).collect(), [numbers.len()], &like.device()?))
}

/// tenure takes lengths in any order, so `enforce_sorted` is checked here.
fn taken_apart(packed: PackedSequence, a: &Arguments) -> Result<Vec<Tensor>> {
    let (values, order) = (packed.values(), packed.sorted_indices());
    let mut parts = vec![values.share(), integers(packed.batch_sizes(), values)?];
    if !a.get::<bool>("enforce_sorted")? {
        let order = integers(order, values)?;
        parts.extend([order.share(), order.argsort(0, false)]);
    } else if !order.is_sorted() {
        bail!(Error::new(ErrorKind::Shape, "the lengths are not sorted"));
    }
    Ok(parts)
}

fn put_together(values: &Tensor, a: &Arguments) -> Result<PackedSequence> {
    let sizes = a.tensor("batch_sizes")?.to_vec::<i32>()?;
    let batch = *sizes.first().context("there are no batch sizes")?;
    let order = a.optional_tensor("sorted_indices")?.map_or(Ok((0..batch).collect()), Tensor::to_vec::<i32>)?;
    let mut lengths = vec![0; order.len()];
    for (rank, &sequence) in (0..).zip(&order) {
        *lengths.get_mut(sequence as usize).context("no such sequence")? = sizes.partition_point(|&size| size > rank);
    }
    let packed = PackedSequence::from_packed(values, &lengths)?;
    let is_ours = packed.sorted_indices().iter().map(|&sequence| sequence as i32).eq(order);
    ensure!(is_ours, "equal lengths are not in the order in which they were given");
    Ok(packed)
}

pub fn apply(op: &str, a: &Arguments) -> Result<Vec<Tensor>> {
    let (batch_first, padding) = (|| a.get("batch_first"), || a.number("padding_value"));
    match op {
        "pad_sequence" => Ok(vec![Tensor::pad_sequence(&a.tensors("sequences")?, batch_first()?, padding()?)]),
        "pack_sequence" => taken_apart(PackedSequence::new(&a.tensors("sequences")?)?, a),
        "pack_padded_sequence" => taken_apart(
            PackedSequence::from_padded(a.tensor("input")?, &a.sizes::<Vec<_>>("lengths")?, batch_first()?)?,
            a,
        ),
        "unpack_sequence" => Ok(put_together(a.tensor("data")?, a)?.unpack()?),
        "pad_packed_sequence" => {
            let packed = put_together(a.tensor("data")?, a)?;
            let steps = a.get::<Option<usize>>("total_length")?.unwrap_or(packed.batch_sizes().len());
            Ok(vec![packed.pad_to(steps, batch_first()?, padding()?), integers(packed.lengths(), packed.values())?])
        }
        _ => bail!("unknown op"),
    }
}

pub fn recurrent(op: &str, a: &Arguments) -> Result<Vec<Tensor>> {
    match op {
        "lstm" => run::<kind::Lstm>(a),
        "gru" => run::<kind::Gru>(a),
        _ if a.get::<String>("nonlinearity")? == "relu" => run::<kind::Relu>(a),
        _ => run::<kind::Tanh>(a),
    }
}

/// Runs the module itself, with the case's tensors in the places of its parameters.
fn run<K: Kind>(a: &Arguments) -> Result<Vec<Tensor>> {
    let (input, weights) = (a.tensor("input")?, a.tensors("weights")?);
    let options = RecurrentOptions {
        layers: a.get("num_layers")?,
        bidirectional: a.get("bidirectional")?,
        dropout: 0.0,
        batch_first: a.get("batch_first")?,
        bias: a.get("bias")?,
    };
    let hidden = weights.get(1).context("too few weights")?.size(-1)?;
    let mut module = Recurrent::<K>::with_options(input.size(-1)?, hidden, options, &input.device()?);
    let mut weights = weights.into_iter();
    for cell in &mut module.cells {
        let biases = cell.biases.iter_mut().flat_map(|(input, hidden)| [input, hidden]);
        for param in [&mut cell.weight_ih, &mut cell.weight_hh].into_iter().chain(biases) {
            **param = weights.next().context("too few weights")?.share();
        }
    }
    let given = ["h0", "c0"][..K::RECURRENCE.states()].iter().map(|name| a.optional_tensor(name));
    let given = given.collect::<Result<Vec<_>>>()?;
    let any = given.iter().flatten().next();
    let initial = any.map(|any| K::state(|part| given[part].map_or_else(|| any.zeros_like(), Tensor::share)));
    let (output, state) = if a.optional_tensor("batch_sizes")?.is_some() {
        let (output, state) = module.forward(&put_together(input, a)?, initial.as_ref());
        (output.values().share(), state)
    } else {
        module.forward(input, initial.as_ref())
    };
    Ok([output].into_iter().chain(K::parts(&state)).collect())
}
