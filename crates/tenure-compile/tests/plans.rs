//! Plans of graphs that are too large to run in a test.

use tenure_compile::{DeviceClass, Plan, Slot, Target};
use tenure_graph::{Arguments, AxisSet, DType, Graph, Layout, Op, Product};

#[test]
fn a_large_product_with_a_long_sum_needs_no_buffer_but_its_result() {
    let (side, depth) = (6000, 8200);
    let (mut graph, mut arguments) = (Graph::default(), Arguments::default());
    let a = Layout::from_dims([(side, depth), (side, 0), (depth, 1)], 0);
    let b = Layout::from_dims([(side, 0), (side, 1), (depth, side)], 0);
    (0..2).for_each(|_| graph.push((Op::Input, DType::F32, side * depth), true, [], &mut arguments));
    let [rows, columns, along] = [0, 1, 2].map(|dim| AxisSet::default().with(dim));
    graph.push(
        (Op::Matmul(Product { rows, columns, along, padded: 0 }), DType::F32, side * side),
        true,
        [(0, &a), (1, &b)],
        &mut arguments,
    );
    for class in [DeviceClass::Gpu, DeviceClass::Software] {
        let target = Target::portable(class);
        let plan = Plan::new(&graph, &target).unwrap();
        assert!(matches!(plan.slots[..], [Slot::Input(0), Slot::Input(1), Slot::Scratch(_)]), "{:?}", plan.slots);
        assert!(plan.dispatches[0].bindings.iter().all(|binding| binding.size <= target.max_binding_bytes));
    }
}
