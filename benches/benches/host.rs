//! Work on the host alone: recording, differentiating and planning.

use criterion::{Criterion, Throughput};
use tenure::DeviceClass;
use tenure::prelude::*;
use tenure_compile::{Plan, Shader, Target};

fn network(depth: usize, device: &Device) -> Sequential {
    let model = (0..depth).fold(Sequential::new(), |model, _| model.then(Linear::new(64, 64, device)).then(Gelu));
    device.synchronize().unwrap();
    model
}

fn recording(criterion: &mut Criterion, device: &Device) {
    let mut group = criterion.benchmark_group("record");
    let (x, model) = (Tensor::ones([32, 64], device), network(10, device));
    let leaf = x.clone().with_grad();
    group.throughput(Throughput::Elements(100));
    group.bench_function("100 pointwise ops", |b| b.iter(|| (0..100).fold(x.share(), |y, _| y * &x)));
    group.bench_function("100 pointwise ops with history", |b| b.iter(|| (0..100).fold(leaf.share(), |y, _| y * &x)));
    group.bench_function("100 views", |b| b.iter(|| (0..100).fold(x.share(), |y, _| y.t())));
    group.throughput(Throughput::Elements(10));
    group.bench_function("10 layers, forward and backward", |b| {
        b.iter(|| {
            model.forward(&x).sum_all().backward().unwrap();
            model.zero_grad();
        });
    });
}

fn planning(criterion: &mut Criterion, device: &Device) {
    let (mut group, target) = (criterion.benchmark_group("plan"), Target::portable(DeviceClass::Gpu));
    for depth in [10, 100] {
        let model = network(depth, device);
        model.forward(&Tensor::rand([32, 64], device)).sum_all().backward().unwrap();
        let gradients: Vec<_> = model.parameters().iter().map(|parameter| parameter.grad().unwrap().unwrap()).collect();
        let graph = Tensor::trace(&gradients.iter().collect::<Vec<_>>(), device).unwrap().graph;
        group.throughput(Throughput::Elements(graph.nodes().len() as u64));
        group.bench_function(format!("{depth} layers"), |b| b.iter(|| Plan::new(&graph, &target).unwrap()));

        let Shader::Generated(kernel) = Plan::new(&graph, &target).unwrap().dispatches.remove(1).shader else {
            continue;
        };
        group.throughput(Throughput::Elements(1));
        group.bench_function(format!("{depth} layers, the WGSL of one kernel"), |b| b.iter(|| kernel.wgsl()));
    }
}

fn main() {
    let (mut criterion, device) = (Criterion::default().configure_from_args(), Device::best().unwrap());
    recording(&mut criterion, &device);
    planning(&mut criterion, &device);
    criterion.final_summary();
}
