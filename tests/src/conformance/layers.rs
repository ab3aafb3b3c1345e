//! Convolutions, pooling, norms and attention.

use anyhow::{Result, bail};
use tenure::{AttentionOptions, BatchNormOptions, ConvOptions, Interpolation, Pool, Tensor};

use super::arguments::Arguments;

fn conv_options<const N: usize>(a: &Arguments) -> Result<ConvOptions<N>> {
    let sizes = |name| a.sizes::<[usize; N]>(name);
    let options = ConvOptions::default().groups(a.size("groups")?);
    Ok(options.stride(sizes("stride")?).padding(sizes("padding")?).dilation(sizes("dilation")?))
}

fn pool(a: &Arguments) -> Result<Pool<2>> {
    let sizes = |name| a.sizes::<[usize; 2]>(name);
    let pool = Pool::new(sizes("kernel_size")?).stride(sizes("stride")?).padding(sizes("padding")?);
    Ok(Pool { ceil_mode: a.get("ceil_mode")?, ..pool })
}

pub fn apply(op: &str, x: &Tensor, a: &Arguments) -> Result<Option<Tensor>> {
    let (weight, bias) = (|| a.optional_tensor("weight"), || a.optional_tensor("bias"));
    let pair = |name| a.sizes::<[usize; 2]>(name);
    Ok(Some(match op {
        "conv1d" => x.conv1d(a.tensor("weight")?, bias()?, conv_options(a)?),
        "conv2d" => x.conv2d(a.tensor("weight")?, bias()?, conv_options(a)?),
        "conv_transpose2d" => {
            x.conv_transpose2d(a.tensor("weight")?, bias()?, conv_options(a)?.output_padding(pair("output_padding")?))
        }
        "max_pool2d" => x.max_pool2d(pool(a)?.dilation(pair("dilation")?)),
        "avg_pool2d" => {
            let (count_include_pad, divisor_override) = (a.get("count_include_pad")?, a.get("divisor_override")?);
            x.avg_pool2d(Pool { count_include_pad, divisor_override, ..pool(a)? })
        }
        "adaptive_avg_pool2d" => x.adaptive_avg_pool2d(pair("output_size")?),
        "interpolate" => match a.get::<String>("mode")?.as_str() {
            "nearest" => x.interpolate(pair("size")?, Interpolation::Nearest),
            "bilinear" => {
                x.interpolate(pair("size")?, Interpolation::Linear { align_corners: a.get("align_corners")? })
            }
            other => bail!("no mode {other:?}"),
        },
        "layer_norm" => x.layer_norm(a.sizes::<Vec<_>>("normalized_shape")?, weight()?, bias()?, a.number("eps")?),
        "rms_norm" => x.rms_norm(a.sizes::<Vec<_>>("normalized_shape")?, weight()?, a.number("eps")?),
        "group_norm" => x.group_norm(a.size("num_groups")?, weight()?, bias()?, a.number("eps")?),
        "batch_norm" => {
            let running = a.optional_tensor("running_mean")?.zip(a.optional_tensor("running_var")?);
            let (training, momentum, eps) = (a.get("training")?, a.number("momentum")?, a.number("eps")?);
            x.batch_norm(weight()?, bias()?, BatchNormOptions { running, batches: None, training, momentum, eps })
        }
        _ => return Ok(None),
    }))
}

pub fn attention(a: &Arguments) -> Result<Tensor> {
    let options = AttentionOptions {
        mask: a.optional_tensor("attn_mask")?,
        is_causal: a.get("is_causal")?,
        scale: a.optional_number("scale")?,
        enable_gqa: a.get("enable_gqa")?,
        ..AttentionOptions::default()
    };
    Ok(a.tensor("query")?.scaled_dot_product_attention(a.tensor("key")?, a.tensor("value")?, options))
}
