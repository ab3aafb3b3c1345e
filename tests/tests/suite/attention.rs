//! Attention over several blocks, its memory, and the cache.

use tenure::nn::{KvCache, TransformerDecoderLayer, TransformerEncoderLayer, TransformerOptions};
use tenure::prelude::*;
use tenure::{GradOptions, Result};
use tenure_tests::{assert_alike, assert_close, assert_same_gradients, device, grad_of, noise};

const CAUSAL: AttentionOptions =
    AttentionOptions { mask: None, is_causal: true, past: 0, dropout: 0.0, scale: None, enable_gqa: true };

/// Causal attention with all its scores at once.
fn whole([q, k, v, bias]: [&Tensor; 4]) -> Result<Tensor> {
    let scores = q.matmul(&k.transpose(-1, -2)) / (q.size(-1)? as f64).sqrt() + bias;
    Ok(scores.masked_fill(&scores.ones_like().triu(1).gt(0), f64::NEG_INFINITY).softmax(-1).matmul(v))
}

#[test]
fn blocks_of_queries_match_the_whole() -> Result<()> {
    let device = device();
    let q = noise(&[2, 300, 6, 8], &device).transpose(1, 2).detach().with_grad();
    let [k, v, bias] =
        [&[2, 1, 280, 8][..], &[2, 1, 280, 4], &[6, 300, 280]].map(|shape| noise(shape, &device).with_grad());
    let found = q.scaled_dot_product_attention(&k, &v, AttentionOptions { mask: Some(&bias), ..CAUSAL });
    assert!(found.transpose(1, 2).is_contiguous()?, "the result lies as the queries do");
    assert_same_gradients(&[found], &[whole([&q, &k, &v, &bias])?], &[&q, &k, &v, &bias], "attention")
}

#[test]
fn second_derivatives_match_the_whole() -> Result<()> {
    let device = device();
    let (x, zero) = (noise(&[2, 5, 4], &device).with_grad(), Tensor::scalar(0.0, &device));
    let slope = |y: Tensor| {
        tenure::grad(&[&y.square().sum_all()], &[&x], GradOptions { create_graph: true, ..Default::default() })
    };
    let values = x.tanh();
    let found = slope(x.scaled_dot_product_attention(&x, &values, CAUSAL))?;
    assert_same_gradients(&found, &slope(whole([&x, &x, &values, &zero])?)?, &[&x], "attention")
}

#[test]
fn a_query_that_sees_no_key_gives_zeros() -> Result<()> {
    let device = device();
    let [q, k] = [(); 2].map(|()| Tensor::ones([2, 2], &device).with_grad());
    let v = Tensor::from_slice(&[1.0f32, 2.0, 3.0, 4.0], [2, 2], &device).with_grad();
    let mask = Tensor::from_slice(&[true, true, false, false], [2, 2], &device);
    let result = q.scaled_dot_product_attention(&k, &v, AttentionOptions { mask: Some(&mask), ..Default::default() });
    result.sum_all().backward()?;
    assert_close(&result, &[2.0, 3.0, 0.0, 0.0]);
    assert_close(&grad_of(&k), &[-1.0, -1.0, 1.0, 1.0].map(|sign| sign * 0.5f64.sqrt()));
    assert_close(&Tensor::cat(&[grad_of(&q), grad_of(&v)], 0), &[0.0, 0.0, 0.0, 0.0, 0.5, 0.5, 0.5, 0.5]);
    Ok(())
}

#[test]
fn backward_drops_the_weights_that_forward_dropped() -> Result<()> {
    let device = device();
    let [q, k] = [[8, 260, 4], [8, 256, 4]].map(|shape| noise(&shape, &device).with_grad());
    let (v, options) =
        (Tensor::eye(256, &device).with_grad(), AttentionOptions { dropout: 0.25, ..Default::default() });
    // With these values, the result is the weights themselves.
    let found = q.scaled_dot_product_attention(&k, &v, options);
    let kept = found.gt(0);
    assert!((kept.mean_all().item::<f32>()? - 0.75).abs() < 0.005);
    let wanted = ((q.matmul(&k.transpose(1, 2)) / 2.0).softmax(-1) * kept / 0.75).matmul(&v);
    assert_same_gradients(&[found], &[wanted], &[&q, &k, &v], "dropout")
}

#[test]
fn memory_is_linear_in_the_length() -> Result<()> {
    let peak = |length: usize| -> Result<u64> {
        let device = device();
        let [q, k, v] = [(); 3].map(|()| Tensor::randn([4, length, 4], &device).with_grad());
        q.scaled_dot_product_attention(&k, &v, CAUSAL).square().sum_all().backward()?;
        device.synchronize().map(|()| device.stats().peak_bytes)
    };
    let (short, long) = (peak(1024)?, peak(4096)?);
    assert!(long < 5 * short, "{short} and {long} bytes");
    Ok(())
}

#[test]
fn a_cache_gives_what_the_whole_sequence_does_and_is_written_in_place() -> Result<()> {
    let (device, _guard) = (device(), no_grad());
    let mut layer =
        TransformerEncoderLayer::new(16, 4, TransformerOptions { feedforward: 8, ..Default::default() }, &device);
    layer.self_attn = MultiheadAttention::grouped(16, 4, 2, &device);
    layer.eval();
    let (x, mut cache) = (noise(&[2, 70, 16], &device), KvCache::default());
    let pieces = x.split_with_sizes(&[60, 1, 1, 8], 1)?;
    let pieces: Vec<_> = pieces.iter().map(|piece| layer.forward_cached(piece, CAUSAL, &mut cache)).collect();
    assert_alike(&Tensor::cat(&pieces, 1), &layer.forward(&x, CAUSAL), "cache");
    assert!(layer.forward_cached(&x.narrow(0, 0, 1), CAUSAL, &mut cache).check().is_err());
    assert_eq!(cache.len(), 70);

    let (mut cache, token) = (KvCache::default(), noise(&[1, 64], &device));
    drop(cache.append(&noise(&[3000, 64], &device), &noise(&[3000, 64], &device))?);
    device.synchronize()?;
    let before = device.stats().workgroups;
    drop(cache.append(&token, &token)?);
    device.flush()?;
    assert!(device.stats().workgroups - before <= 2);
    Ok(())
}

#[test]
fn a_decoder_layer_has_the_names_that_pytorch_gives_it() -> Result<()> {
    let device = device();
    let layer =
        TransformerDecoderLayer::new(8, 2, TransformerOptions { feedforward: 8, ..Default::default() }, &device);
    let names: Vec<_> = layer.parameters().into_iter().map(|named| named.name).collect();
    for name in ["self_attn.in_proj_weight", "multihead_attn.out_proj.bias", "linear2.weight", "norm3.bias"] {
        assert!(names.iter().any(|found| found == name), "{name} is not among {names:?}");
    }
    let result = layer.forward(&noise(&[3, 8], &device), &noise(&[5, 8], &device), CAUSAL, Default::default());
    result.square().sum_all().backward()?;
    Sgd::new(layer.parameters(), 0.1)?.step()
}
