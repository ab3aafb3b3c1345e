//! Each kernel family through the public API, on a small and a large matrix. Each run waits for the device.

use std::time::Duration;

use criterion::{Criterion, Throughput};
use tenure::prelude::*;

fn families(criterion: &mut Criterion, device: &Device, [rows, columns]: [usize; 2]) {
    let mut group = criterion.benchmark_group(format!("{rows}x{columns}"));
    let (x, y) = (Tensor::randn([rows, columns], device), Tensor::randn([rows, columns], device));
    let (bias, index) = (Tensor::randn([columns], device), Tensor::randint(0..rows as i32, [rows], device));
    let square = Tensor::randn([columns, columns], device);
    let weight = Param::new(x.clone());
    let mut adam = Adam::new([&weight], 1e-3).unwrap();
    weight.share().set_grad(&y).unwrap();

    let cases: [(&str, &mut dyn FnMut() -> Tensor); 14] = [
        ("map: add", &mut || &x + &y),
        ("map: bias and gelu", &mut || (&x + &bias).gelu()),
        ("map: transpose", &mut || x.t().contiguous()),
        ("rows: softmax", &mut || x.softmax(1)),
        ("rows: sum of all", &mut || x.sum_all()),
        ("columns: sum", &mut || x.sum(0, false)),
        ("matmul", &mut || x.matmul(&square)),
        ("matmul: transposed", &mut || x.t().matmul(&y)),
        ("matmul: thin", &mut || x.matmul(&bias)),
        ("gather", &mut || x.index_select(0, &index)),
        ("scatter", &mut || x.index_add(0, &index, &y)),
        ("scan", &mut || x.cumsum(1)),
        ("random", &mut || x.randn_like()),
        ("update: adam", &mut || adam.step().map_or_else(Tensor::from, |()| weight.detach())),
    ];
    device.synchronize().unwrap();
    group.throughput(Throughput::Elements((rows * columns) as u64));
    for (name, run) in cases {
        group.bench_function(name, |b| {
            b.iter(|| {
                let result = run();
                result.check().and_then(|()| device.synchronize()).unwrap();
            });
        });
    }
}

fn main() {
    let quick = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(1));
    let (mut criterion, device) = (quick.configure_from_args(), Device::best().unwrap());
    for shape in [[61, 77], [2000, 520]] {
        families(&mut criterion, &device, shape);
    }
    criterion.final_summary();
}
