//! Cooperative matrices: whether an adapter has them, and whether they can be trusted.
//!
//! The feature is experimental, and drivers have been seen to miscompile it. Before the first plan that uses it runs, a
//! few products are computed with and without it.

use half::f16;
use tenure_compile::{Fragments, Target};
use tenure_graph::{Arguments, AxisSet, DType, Graph, Layout, Op, Product};
use wgpu::{CooperativeScalarType as Scalar, Features};

use crate::run::Runner;
use crate::{Gpu, GpuError, Request};

pub(crate) const FEATURES: Features =
    Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SHADER_F16).union(Features::SUBGROUP);

/// The largest square fragments that multiply `f16` into `f32` and whose tiles fit the workgroup memory.
pub(crate) fn fragments(adapter: &wgpu::Adapter) -> Option<Fragments> {
    let (info, shapes) = (adapter.get_info(), adapter.cooperative_matrix_properties());
    // Metal reports a range of subgroup sizes, but runs its matrices on 32 threads and cannot load them from vectors.
    let is_metal = info.backend == wgpu::Backend::Metal;
    let subgroup = if is_metal { 32 } else { info.subgroup_max_size as usize };
    let is_offered = |size: usize| {
        let is_square =
            |shape: &&wgpu::CooperativeMatrixProperties| [shape.m_size, shape.n_size, shape.k_size] == [size as u32; 3];
        shapes.iter().filter(is_square).any(|shape| (shape.ab_type, shape.cr_type) == (Scalar::F16, Scalar::F32))
    };
    let candidates = [16, 8].map(|size| Fragments { size, subgroup, vectors: !is_metal });
    let room = adapter.limits().max_compute_workgroup_storage_size as usize;
    let usable = |fragments: &Fragments| is_offered(fragments.size) && fragments.fit(room);
    candidates.into_iter().find(usable).filter(|_| adapter.features().contains(FEATURES))
}

/// Whether cooperative kernels give exactly what the plain ones do. The probes take each tile size, each pair of
/// layouts and ragged edges, and their small whole numbers leave nothing to round.
pub(crate) fn agrees(gpu: &Gpu, runner: &mut Runner) -> Result<bool, GpuError> {
    let plain = Target { fragments: None, ..gpu.target.clone() };
    let side = gpu.target.fragments.map_or(0, |fragments| 8 * fragments.size);
    // naga's barriers do not formally order these kernels' memory. A race would show only on a GPU, and only at times.
    let is_software = gpu.info.device_type == wgpu::DeviceType::Cpu;
    let probes = [
        ([128, side - 4, side, 72], [true, true]),
        ([128, side, side / 2 - 4, 40], [true, false]),
        ([128, side / 2, side - 4, 32], [false, true]),
        ([3, 36, 44, 100], [false, false]),
        ([128, side, side, if is_software { 96 } else { 1000 }], [true, true]),
    ];
    for ([batch, rows, columns, terms], along_k) in probes {
        let (mut graph, mut arguments, mut inputs) = (Graph::default(), Arguments::default(), Vec::new());
        let mut layouts = Vec::new();
        for (operand, free) in [rows, columns].into_iter().enumerate() {
            let (len, along_k) = (batch * free * terms, along_k[operand]);
            let number = |at: usize| f16::from_f32(((at * at / 7 + operand) % 13) as f32 - 6.0).to_bits();
            let buffer = runner.storage(gpu, gpu.capacity(2 * len as u64)?)?;
            gpu.queue.write(buffer.raw(), bytemuck::cast_slice(&(0..len).map(number).collect::<Vec<_>>()))?;
            inputs.push(buffer);
            graph.push((Op::Input, DType::F16, len), true, [], &mut arguments);
            let mut dims = [(batch, free * terms), (rows, 0), (columns, 0), (terms, if along_k { 1 } else { free })];
            dims[1 + operand].1 = if along_k { terms } else { 1 };
            layouts.push(Layout::from_dims(dims, 0));
        }
        let [row_dims, column_dims, along] = [1, 2, 3].map(|dim| AxisSet::default().with(dim));
        let (op, len) =
            (Op::Matmul(Product { rows: row_dims, columns: column_dims, along, padded: 0 }), batch * rows * columns);
        graph.push((op, DType::F32, len), true, layouts.iter().enumerate(), &mut arguments);

        let mut product = |target: &Target| {
            let compiled = runner.compile(gpu, &graph, target)?;
            let (outputs, mut sums) = (runner.launch(gpu, &compiled, &Request::new(&arguments, &inputs))?, Vec::new());
            let keep = |words: &[u32]| sums.extend(words.iter().map(|&word| f32::from_bits(word)));
            gpu.start_download(runner, &outputs.buffers[0], 0..4 * len as u64)?.read(keep).map(|()| sums)
        };
        let wanted = product(&plain)?;
        for _ in 0..if is_software { 1 } else { 4 } {
            match product(&gpu.target) {
                Ok(found) if found == wanted => {}
                Ok(_) | Err(GpuError::Wgpu(_)) => return Ok(false),
                Err(other) => return Err(other),
            }
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DeviceOptions;

    /// Without the feature, the shader is refused. With it, subgroups that are larger than planned leave most of each
    /// tile uncomputed.
    #[test]
    fn a_path_that_fails_or_gives_other_numbers_is_not_trusted() {
        let options = DeviceOptions { kernels: Some(tenure_compile::DeviceClass::Gpu), ..DeviceOptions::default() };
        let mut gpu = Gpu::open(&options, 0).unwrap();
        let real = gpu.target.fragments;
        assert!(real.is_none() || agrees(&gpu, &mut gpu.runner.lock()).unwrap());
        let real = real.unwrap_or(Fragments { size: 8, subgroup: 8, vectors: true });
        gpu.target.fragments = Some(Fragments { subgroup: real.subgroup / 2, ..real });
        assert!(!agrees(&gpu, &mut gpu.runner.lock()).unwrap());
    }
}
