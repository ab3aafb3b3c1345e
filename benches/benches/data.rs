//! Loaders and weight files.

#![allow(missing_docs, reason = "criterion's macros make a public function")]

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use tenure::prelude::*;

fn loaders(criterion: &mut Criterion) {
    let (device, mut group) = (Device::best().unwrap(), criterion.benchmark_group("epoch"));
    for (samples, width) in [(1280, 64), (12_800, 784)] {
        let mut loader = Loader::from_dataset(vec![vec![0.5f32; width]; samples], 128, &device).unwrap();
        group.sample_size(10).throughput(Throughput::Elements(loader.batches() as u64));
        group.bench_function(BenchmarkId::new("batches of 128", width), |bencher| {
            bencher.iter(|| {
                loader.epoch().for_each(|batch| drop(batch.unwrap()));
                device.synchronize().unwrap();
            });
        });
    }
}

fn files(criterion: &mut Criterion) {
    let (device, folder) = (Device::best().unwrap(), tempfile::tempdir().unwrap());
    let (mut group, path) = (criterion.benchmark_group("weights"), folder.path().join("model.safetensors"));
    for (layers, width) in [(4, 64), (16, 2048)] {
        let mut model: Vec<_> = (0..layers).map(|_| Linear::new(width, width, &device)).collect();
        model.save(&path).unwrap();
        group.sample_size(10).throughput(Throughput::Bytes(path.metadata().unwrap().len()));
        group.bench_function(BenchmarkId::new("save", width), |bencher| bencher.iter(|| model.save(&path).unwrap()));
        group.bench_function(BenchmarkId::new("load", width), |bencher| {
            bencher.iter(|| model.load(&path).and_then(|()| device.synchronize()).unwrap());
        });
    }
}

criterion_group!(benches, loaders, files);
criterion_main!(benches);
