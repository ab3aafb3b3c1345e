//! Kernels that no software adapter can run are at least valid, and translate.

use naga::valid::{Capabilities, ValidationFlags, Validator};
use tenure_compile::{DeviceClass, Fragments, Plan, Shader, Target};
use tenure_graph::{Arguments, AxisSet, DType, Graph, Layout, Op, Product};

#[test]
fn cooperative_products_of_each_fragment_size_translate_to_spirv() {
    for (size, vectors) in [(16, true), (8, false)] {
        let fragments = Some(Fragments { size, subgroup: 32, vectors });
        let target = Target { has_f16: true, fragments, ..Target::portable(DeviceClass::Gpu) };
        for (side, along_k) in [(2048, true), (2048, false), (35, true)] {
            let (mut graph, mut arguments) = (Graph::default(), Arguments::default());
            let [free, terms] = if along_k { [side, 1] } else { [1, side] };
            let layouts = [[free, 0, terms], [0, free, terms]]
                .map(|strides| Layout::from_dims(strides.map(|stride| (side, stride)), 0));
            let [rows, columns, along] = [0, 1, 2].map(|dim| AxisSet::default().with(dim));
            (0..2).for_each(|_| graph.push((Op::Input, DType::F16, side * side), true, [], &mut arguments));
            let product = Op::Matmul(Product { rows, columns, along, padded: 0 });
            graph.push((product, DType::F16, side * side), true, layouts.iter().enumerate(), &mut arguments);

            let dispatch = Plan::new(&graph, &target).unwrap().dispatches.swap_remove(0);
            let Shader::Generated(kernel) = dispatch.shader else { panic!("it is no user's shader") };
            assert!(dispatch.cost.cooperative);
            let module = naga::front::wgsl::parse_str(&kernel.wgsl()).unwrap();
            let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).unwrap();
            let options = naga::back::spv::Options { lang_version: (1, 6), ..Default::default() };
            naga::back::spv::write_vec(&module, &info, &options, None).unwrap();
        }
    }
}
