//! Times each family of ops on shapes that no workload has, against the adapter's own ceilings.

use std::fmt;
use std::time::Duration;

use tenure::prelude::*;
use tenure::{GradOptions, Interpolation, Result};

use crate::Settings;
use crate::ceilings::Ceilings;
use crate::measure::time_work;
use crate::report::Counts;

/// One op on random inputs of some shapes.
pub(crate) struct Case {
    /// What it is.
    pub name: &'static str,
    /// The shape of each input, from a scale that is 1 on a software adapter and more on a GPU.
    shapes: fn(usize) -> Vec<Vec<usize>>,
    /// The useful arithmetic of its forward pass, from the shapes of its inputs and then of its result.
    flops: fn(&[Vec<usize>]) -> usize,
    op: fn(&[Tensor]) -> Tensor,
}

macro_rules! cases {
    ($($name:literal: |$n:ident| [$($shape:expr),*], $flops:expr, |$x:ident| $op:expr;)*) => {
        /// Every case.
        pub(crate) const CASES: &[Case] = &[$(
            Case { name: $name, shapes: |$n| vec![$($shape.to_vec()),*], flops: $flops, op: |$x| $op }
        ),*];
    };
}

fn count(shape: &[usize]) -> usize {
    shape.iter().product()
}

const NONE: fn(&[Vec<usize>]) -> usize = |_| 0;
const PRODUCT: fn(&[Vec<usize>]) -> usize = |shapes| 2 * count(&shapes[2]) * shapes[0][shapes[0].len() - 1];
const CONV: fn(&[Vec<usize>]) -> usize = |shapes| 2 * count(&shapes[2]) * count(&shapes[1][1..]);
const ATTENTION: fn(&[Vec<usize>]) -> usize = |shapes| 4 * count(&shapes[0]) * shapes[1][2];

/// Images with their channels last, from `[batch, rows, columns, channels]`.
fn images(x: &Tensor) -> Tensor {
    x.permute([0, 3, 1, 2])
}

/// Indices below `bound` in no order.
fn scattered(like: &Tensor, bound: usize) -> Tensor {
    Tensor::op("scattered", || Ok((Tensor::arange(like.size(0)?, &like.device()?) * 7919).remainder(bound)))
}

cases! {
    "add, odd size": |n| [[n * 1_000_003], [n * 1_000_003]], NONE, |x| &x[0] + &x[1];
    "add, broadcast row": |n| [[n * 2001, 500], [500]], NONE, |x| &x[0] + &x[1];
    "add, odd rows": |n| [[n * 2001, 499], [499]], NONE, |x| &x[0] * &x[1];
    "gelu, strided view": |n| [[n * 1000, 2, 512]], NONE, |x| x[0].select(1, 1).gelu();
    "transpose": |n| [[n * 1000, 1000]], NONE, |x| x[0].t().contiguous();
    "cat": |n| [[n * 2000, 100], [n * 2000, 400]], NONE, |x| Tensor::cat(x, 1);
    "sum, all": |n| [[n * 1_000_003]], NONE, |x| x[0].sum_all();
    "sum, columns": |n| [[n * 10_000, 100]], NONE, |x| x[0].sum(0, false);
    "softmax, short rows": |n| [[n * 100_000, 10]], NONE, |x| x[0].softmax(1);
    "softmax, long rows": |n| [[n * 20, 50_257]], NONE, |x| x[0].softmax(1);
    "layer norm": |n| [[n * 1000, 1000], [1000]], NONE, |x| x[0].layer_norm([1000], Some(&x[1]), None, 1e-5);
    "batch norm": |n| [[n * 16, 30, 30, 72]], NONE, |x| images(&x[0]).batch_norm(None, None, Default::default());
    "cumsum": |n| [[n * 1000, 1000]], NONE, |x| x[0].cumsum(1);
    "sort": |n| [[n * 100, 1000]], NONE, |x| x[0].sort(1, false).0;
    "lookup": |n| [[n * 10_000, 100]], NONE, |x| x[0].index_select(0, &scattered(&x[0], 5000));
    "max pool": |n| [[n * 16, 30, 30, 72]], NONE, |x| images(&x[0]).max_pool2d(Pool::new(3).stride(2).padding(1));
    "avg pool": |n| [[n * 16, 30, 30, 72]], NONE, |x| images(&x[0]).avg_pool2d(2);
    "bilinear": |n| [[n * 4, 30, 30, 72]], NONE,
        |x| images(&x[0]).interpolate([60, 60], Interpolation::Linear { align_corners: false });
    "matmul, odd": |n| [[n * 501, 499], [499, 503]], PRODUCT, |x| x[0].matmul(&x[1]);
    "matmul, thin": |n| [[n * 10_000, 200], [200, 12]], PRODUCT, |x| x[0].matmul(&x[1]);
    "matmul, batched": |n| [[n * 100, 48, 48], [n * 100, 48, 48]], PRODUCT, |x| x[0].matmul(&x[1]);
    "matmul, one token": |n| [[1, 1000], [n * 1000, 1000]], PRODUCT, |x| x[0].linear(&x[1], None);
    "matmul, 8 tokens": |n| [[8, 1000], [n * 1000, 1000]], PRODUCT, |x| x[0].linear(&x[1], None);
    "conv 1x1": |n| [[n * 4, 28, 28, 96], [160, 96, 1, 1]], CONV,
        |x| images(&x[0]).conv2d(&x[1], None, ConvOptions::default());
    "conv 5x5, one image": |n| [[1, n * 33, 35, 48], [64, 48, 5, 5]], CONV,
        |x| images(&x[0]).conv2d(&x[1], None, ConvOptions::default().padding(2));
    "conv, few channels": |n| [[n * 32, 14, 14, 16], [32, 16, 3, 3]], CONV,
        |x| images(&x[0]).conv2d(&x[1], None, ConvOptions::default().padding(1));
    "conv, depthwise": |n| [[n * 4, 28, 28, 96], [96, 1, 3, 3]], CONV,
        |x| images(&x[0]).conv2d(&x[1], None, ConvOptions::default().padding(1).groups(96));
    "attention": |n| [[n, 4, 500, 48], [n, 4, 500, 48]], ATTENTION,
        |x| x[0].scaled_dot_product_attention(&x[1], &x[1], Default::default());
    "attention, one token": |n| [[n, 12, 1, 64], [n, 12, 999, 64]], ATTENTION,
        |x| x[0].scaled_dot_product_attention(&x[1], &x[1], Default::default());
}

/// How one direction of a case went.
pub(crate) struct Timing {
    ms: f64,
    /// The time that the ceilings allow for its inputs, results and arithmetic, as a share of that.
    share: f64,
}

impl Case {
    /// The timings of the forward pass alone, and of forward and backward together. Each takes about `duration`.
    pub fn time(
        &self,
        device: &Device,
        settings: Settings,
        ceilings: &Ceilings,
        duration: Duration,
    ) -> Result<[Timing; 2]> {
        let (mut shapes, op) = ((self.shapes)(if settings.tiny { 1 } else { 32 }), self.op);
        let inputs: Vec<_> = shapes.iter().map(|shape| settings.noise(shape, device)).collect();
        let leaves: Vec<_> = inputs.iter().map(|input| input.detach().with_grad()).collect();
        // A gradient that lies as the result does.
        let seed = op(&inputs).sin().clone();
        shapes.push(seed.shape()?);
        let (_, forward) = time_work(device, duration, move || Ok(vec![op(&inputs)]))?;
        let (_, both) = time_work(device, duration, move || {
            let (result, options) = (op(&leaves), GradOptions { grad_outputs: &[&seed], ..Default::default() });
            let gradients = tenure::grad(&[&result], &leaves.iter().collect::<Vec<_>>(), options)?;
            Ok(gradients.into_iter().chain([result]).collect())
        })?;
        let bytes =
            shapes.iter().map(|shape| count(shape)).sum::<usize>() * if settings.is_half(device) { 2 } else { 4 };
        let timing = |seconds: f64, passes: usize, products: usize| {
            let (bytes, flops) = ((passes * bytes) as u64, (products * (self.flops)(&shapes)) as u64);
            let shares = ceilings.shares(Counts { dispatches: 1, submits: 1, bytes, flops }, seconds);
            Timing { ms: seconds * 1e3, share: shares.bandwidth.max(shares.matmul).max(shares.dispatch) }
        };
        Ok([timing(forward, 1, 1), timing(both, 2, 3)])
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>9.3} ms {:>4.0}%", self.ms, self.share * 100.0)
    }
}
