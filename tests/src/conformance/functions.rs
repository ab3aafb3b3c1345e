//! Steps that compute tensors from tensors.

use std::ops::Bound;

use anyhow::{Result, bail};
use tenure::{BinaryCrossEntropy, CrossEntropy, MultiMargin, PadMode, Tensor};

use super::arguments::Arguments;
use super::{layers, sequences};

pub fn apply(op: &str, a: &Arguments) -> Result<Vec<Tensor>> {
    let x = || a.tensor("input");
    Ok(match op {
        "cat" => vec![Tensor::cat(&a.tensors("tensors")?, a.get("dim")?)],
        "stack" => vec![Tensor::stack(&a.tensors("tensors")?, a.get("dim")?)],
        "einsum" => vec![tenure::einsum(&a.get::<String>("equation")?, &a.tensors("operands")?)],
        "split" => x()?.split(a.get("split_size")?, a.get("dim")?)?,
        "split_with_sizes" => x()?.split_with_sizes(&a.get::<Vec<usize>>("split_sizes")?, a.get("dim")?)?,
        "chunk" => x()?.chunk(a.get("chunks")?, a.get("dim")?)?,
        "unbind" => x()?.unbind(a.get("dim")?)?,
        "max_dim" => <[_; 2]>::from(x()?.max_dim(a.get("dim")?, a.get("keepdim")?)).into(),
        "min_dim" => <[_; 2]>::from(x()?.min_dim(a.get("dim")?, a.get("keepdim")?)).into(),
        "sort" => <[_; 2]>::from(x()?.sort(a.get("dim")?, a.get("descending")?)).into(),
        "topk" => <[_; 2]>::from(x()?.topk(a.size("k")?, a.get("dim")?, a.get("largest")?)).into(),
        "scaled_dot_product_attention" => vec![layers::attention(a)?],
        "rnn" | "gru" | "lstm" => sequences::recurrent(op, a)?,
        _ if op.ends_with("_sequence") => sequences::apply(op, a)?,
        _ => {
            for family in [elementwise, reduction, movement, indexing, loss, layers::apply]
                .into_iter()
                .filter(|_| a.values.contains_key("input"))
            {
                if let Some(result) = family(op, x()?, a)? {
                    return Ok(vec![result]);
                }
            }
            bail!("unknown op")
        }
    })
}

/// Gives the result from the enclosing function if the op is one of these methods, which all take the same arguments.
macro_rules! methods {
    ($op:ident, $x:ident, $arguments:tt, $($name:ident)*) => {
        match $op {
            $(stringify!($name) => return Ok(Some($x.$name $arguments)),)*
            _ => {}
        }
    };
}

fn elementwise(op: &str, x: &Tensor, a: &Arguments) -> Result<Option<Tensor>> {
    methods!(op, x, (), neg abs sign floor ceil round isnan isinf logical_not relu square sqrt rsqrt);
    methods!(op, x, (), reciprocal hardswish exp expm1 log log2 log1p tanh erf sigmoid silu logsigmoid sin cos);
    methods!(op, x, (a.tensor("other")?), maximum minimum eq ne lt le gt ge logical_and logical_or logical_xor);
    methods!(op, x, (a.tensor("other")?), atan2 floor_divide remainder matmul);
    Ok(Some(match op {
        "leaky_relu" => x.leaky_relu(a.number("negative_slope")?),
        "hardtanh" => x.hardtanh(a.number("min_val")?, a.number("max_val")?),
        "elu" => x.elu(a.number("alpha")?),
        "gelu" if a.get::<String>("approximate")? == "tanh" => x.gelu_tanh(),
        "gelu" => x.gelu(),
        "softplus" => x.softplus(a.number("beta")?, a.number("threshold")?),
        "glu" => x.glu(a.get("dim")?),
        "add" if a.number("alpha")? == 1.0 => x + a.tensor("other")?,
        "add" => x.add_scaled(a.tensor("other")?, a.scalar("alpha")?),
        "sub" if a.number("alpha")? == 1.0 => x - a.tensor("other")?,
        "sub" => x - a.tensor("other")? * a.scalar("alpha")?,
        "mul" => x * a.tensor("other")?,
        "div" => x / a.tensor("other")?,
        "pow" => x.pow(a.tensor("exponent")?),
        "add_scalar" => x + a.scalar("other")?,
        "mul_scalar" => x * a.scalar("other")?,
        "pow_scalar" => x.pow(a.scalar("exponent")?),
        "where" => a.tensor("condition")?.choose(x, a.tensor("other")?),
        "clamp" => x.clamp(a.optional_number("min")?, a.optional_number("max")?),
        "masked_fill" => x.masked_fill(a.tensor("mask")?, a.number("value")?),
        "to_dtype" => x.to_dtype(a.dtype()?),
        "linear" => x.linear(a.tensor("weight")?, a.optional_tensor("bias")?),
        _ => return Ok(None),
    }))
}

fn reduction(op: &str, x: &Tensor, a: &Arguments) -> Result<Option<Tensor>> {
    methods!(op, x, (a.ints("dim")?, a.get("keepdim")?), sum mean prod amax amin any all logsumexp);
    methods!(op, x, (a.get::<Option<isize>>("dim")?, a.get("keepdim")?), argmax argmin);
    methods!(op, x, (a.ints("dim")?, a.number("correction")?, a.get("keepdim")?), var std);
    methods!(op, x, (a.number("ord")?, a.ints("dim")?, a.get("keepdim")?), vector_norm);
    methods!(op, x, (a.get("dim")?), cumsum softmax log_softmax);
    Ok(None)
}

fn movement(op: &str, x: &Tensor, a: &Arguments) -> Result<Option<Tensor>> {
    methods!(op, x, (), contiguous clone detach data);
    methods!(op, x, (a.ints("shape")?), view reshape expand);
    methods!(op, x, (a.ints("dims")?), permute flip);
    methods!(op, x, (a.get("diagonal")?), tril triu);
    let end = |name, bound: fn(isize) -> Bound<isize>| {
        a.get::<Option<isize>>(name).map(|at| at.map_or(Bound::Unbounded, bound))
    };
    Ok(Some(match op {
        "transpose" => x.transpose(a.get("dim0")?, a.get("dim1")?),
        "narrow" => x.narrow(a.get("dim")?, a.get("start")?, a.size("length")?),
        "select" => x.select(a.get("dim")?, a.get("index")?),
        "slice" => {
            x.slice(a.get("dim")?, (end("start", Bound::Included)?, end("end", Bound::Excluded)?), a.get("step")?)
        }
        "squeeze" => a.get::<Option<Vec<isize>>>("dim")?.map_or_else(|| x.squeeze_all(), |dims| x.squeeze(dims)),
        "unsqueeze" => x.unsqueeze(a.get("dim")?),
        "flatten" => x.flatten(a.get("start_dim")?, a.get("end_dim")?),
        "diagonal" => x.diagonal(a.get("offset")?, a.get("dim1")?, a.get("dim2")?),
        "unfold" => x.unfold(a.get("dim")?, a.get("size")?, a.get("step")?),
        "roll" => x.roll(a.ints("shifts")?, a.ints("dims")?),
        "repeat" => x.repeat(a.get::<Vec<usize>>("repeats")?),
        "pad" => x.pad(a.ints("pad")?, pad_mode(a)?),
        _ => return Ok(None),
    }))
}

fn pad_mode(a: &Arguments) -> Result<PadMode> {
    Ok(match a.get::<String>("mode")?.as_str() {
        "constant" => PadMode::Constant(a.number("value")?),
        "reflect" => PadMode::Reflect,
        "replicate" => PadMode::Replicate,
        "circular" => PadMode::Circular,
        other => bail!("no mode {other:?}"),
    })
}

fn indexing(op: &str, x: &Tensor, a: &Arguments) -> Result<Option<Tensor>> {
    methods!(op, x, (a.get("dim")?, a.tensor("index")?), gather index_select);
    methods!(op, x, (a.get("dim")?, a.tensor("index")?, a.tensor("src")?), scatter scatter_add);
    Ok(Some(match op {
        "index_add" => x.index_add(a.get("dim")?, a.tensor("index")?, &(a.tensor("source")? * a.scalar("alpha")?)),
        "index_put" => x.index_put(&a.tensors("indices")?, a.tensor("values")?, a.get("accumulate")?),
        "masked_select" => x.masked_select(a.tensor("mask")?),
        "nonzero" => x.nonzero(),
        "embedding" => x.embedding(a.tensor("weight")?, a.get("padding_idx")?),
        "one_hot" => x.one_hot(usize::try_from(a.get::<isize>("num_classes")?).ok()),
        _ => return Ok(None),
    }))
}

fn loss(op: &str, x: &Tensor, a: &Arguments) -> Result<Option<Tensor>> {
    if !a.values.contains_key("reduction") {
        return Ok(None);
    }
    let (target, reduction, weight) = (a.tensor("target")?, a.reduction()?, || a.optional_tensor("weight"));
    let binary = |pos_weight| weight().map(|weight| BinaryCrossEntropy { reduction, weight, pos_weight });
    let classes = |label_smoothing| {
        anyhow::Ok(CrossEntropy { reduction, weight: weight()?, ignore_index: a.get("ignore_index")?, label_smoothing })
    };
    methods!(op, x, (target, reduction), mse_loss l1_loss);
    Ok(Some(match op {
        "smooth_l1_loss" => x.smooth_l1_loss(target, a.number("beta")?, reduction),
        "huber_loss" => x.huber_loss(target, a.number("delta")?, reduction),
        "binary_cross_entropy" => x.binary_cross_entropy(target, binary(None)?),
        "binary_cross_entropy_with_logits" => {
            x.binary_cross_entropy_with_logits(target, binary(a.optional_tensor("pos_weight")?)?)
        }
        "nll_loss" => x.nll_loss(target, classes(0.0)?),
        "cross_entropy" => x.cross_entropy(target, classes(a.number("label_smoothing")?)?),
        "kl_div" => x.kl_div(target, a.get("log_target")?, reduction),
        "multi_margin_loss" => x.multi_margin_loss(
            target,
            MultiMargin { reduction, weight: weight()?, p: a.get("p")?, margin: a.number("margin")? },
        ),
        _ => return Ok(None),
    }))
}
