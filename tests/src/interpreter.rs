//! The reference for fused plans: every primitive by its definition, one at a time, in `f64`.

use tenure::{DType, Trace};
use tenure_graph::{Layout, Op, Pointwise};

/// The inputs of a trace, as numbers that a test may change.
pub fn inputs(trace: &Trace) -> Vec<Vec<f64>> {
    let dtypes = trace.graph.nodes().iter().filter(|node| node.op == Op::Input).map(|node| node.dtype);
    trace
        .inputs
        .iter()
        .zip(dtypes)
        .map(|(words, dtype)| words.iter().map(|&word| dtype.decode(word)).collect())
        .collect()
}

/// The elements of each result of a trace, for the given inputs.
pub fn evaluate(trace: &Trace, inputs: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let (mut inputs, mut constants) = (inputs.iter(), trace.arguments.constants.iter());
    let mut values: Vec<Vec<f64>> = Vec::new();
    for node in trace.graph.nodes() {
        let place = |operand: tenure_graph::Operand| {
            (operand.node, Layout { offset: operand.offset.resolve(&trace.arguments), ..operand.layout })
        };
        let operands: Vec<_> = trace.graph.operands(node).map(place).collect();
        let elements = |operand: usize| {
            operands[operand].1.positions().map(|position| values[operands[operand].0][position]).collect::<Vec<_>>()
        };
        let indexed = |stride: u32, bound: u32| {
            let steps = elements(1)
                .into_iter()
                .map(move |index| (index.clamp(0.0, f64::from(bound - 1)) as usize) * stride as usize);
            operands[0].1.positions().zip(steps).map(|(start, step)| start + step)
        };
        let len = node.len as usize;
        let result = match node.op {
            Op::Input => inputs.next().unwrap().clone(),
            Op::Constant => vec![node.dtype.decode(*constants.next().unwrap()); len],
            Op::Iota => (0..len).map(|index| index as f64).collect(),
            Op::Empty => vec![f64::NAN; len],
            Op::Map(op) => {
                let columns: Vec<_> = (0..operands.len()).map(elements).collect();
                let at =
                    |point: usize| [0, 1, 2].map(|operand| columns.get(operand).map_or(0.0, |column| column[point]));
                (0..len).map(|point| apply(op, node.dtype, at(point))).collect()
            }
            Op::Gather { stride, bound } => {
                indexed(stride, bound).map(|position| values[operands[0].0][position]).collect()
            }
            Op::Reduce { fold, axes } => {
                let shape = &operands[0].1.shape;
                let kept: Vec<_> =
                    (0..shape.len()).map(|dim| if axes.contains(dim) { 1 } else { shape[dim] }).collect();
                let mut totals = vec![fold.identity(); len];
                for (place, element) in
                    Layout::contiguous(&kept).broadcast_to(shape).unwrap().positions().zip(elements(0))
                {
                    totals[place] = apply(fold.combiner(), node.dtype, [totals[place], element, 0.0]);
                }
                totals
            }
            Op::Matmul(_) if operands.len() == 2 => {
                let products: Vec<_> = elements(0).into_iter().zip(elements(1)).map(|(a, b)| a * b).collect();
                products.chunks(products.len() / len).map(|terms| terms.iter().sum()).collect()
            }
            Op::Scan { axis } => {
                let (size, step) = Layout::contiguous(&operands[0].1.shape).dims().nth(axis.into()).unwrap();
                let mut sums = elements(0);
                (0..len)
                    .filter(|point| !(point / step % size).is_multiple_of(Op::SCAN_BLOCK))
                    .for_each(|point| sums[point] += sums[point - step]);
                sums
            }
            Op::Write => {
                let mut base = values[operands[0].0].clone();
                operands[0].1.positions().zip(elements(1)).for_each(|(position, element)| base[position] = element);
                base
            }
            Op::Scatter { add, stride, bound, .. } => {
                let mut base = values[operands[0].0].clone();
                for (position, element) in indexed(stride, bound).zip(elements(2)) {
                    base[position] = element + if add { base[position] } else { 0.0 };
                }
                base
            }
            op => panic!("{op:?} is checked against a definition of its own"),
        };
        values.push(result);
    }
    trace
        .results
        .iter()
        .map(|(node, layout)| layout.positions().map(|position| values[*node][position]).collect())
        .collect()
}

fn apply(op: Pointwise, dtype: DType, [a, b, c]: [f64; 3]) -> f64 {
    use Pointwise::*;
    let truth = |condition: bool| f64::from(condition);
    match op {
        Copy if dtype.is_float() => a,
        Copy => dtype.decode(dtype.encode(a)),
        Neg => -a,
        Abs => a.abs(),
        Sign => truth(a > 0.0) - truth(a < 0.0),
        Floor => a.floor(),
        Ceil => a.ceil(),
        Round => a.round_ties_even(),
        Sqrt => a.sqrt(),
        Rsqrt => a.sqrt().recip(),
        Exp => a.exp(),
        Expm1 => a.exp_m1(),
        Log => a.ln(),
        Log1p => a.ln_1p(),
        Log2 => a.log2(),
        Tanh => a.tanh(),
        Sigmoid => 1.0 / (1.0 + (-a).exp()),
        Erf => libm::erf(a),
        Sin => a.sin(),
        Cos => a.cos(),
        IsNan => truth(a.is_nan()),
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        Maximum | Minimum if a.is_nan() || b.is_nan() => f64::NAN,
        Maximum => a.max(b),
        Minimum => a.min(b),
        Pow => a.powf(b),
        Atan2 => a.atan2(b),
        FloorDivide => (a / b).floor(),
        Remainder => a - (a / b).floor() * b,
        Eq => truth(a == b),
        Ne => truth(a != b),
        Lt => truth(a < b),
        Le => truth(a <= b),
        Select => {
            if a != 0.0 {
                b
            } else {
                c
            }
        }
        AddProduct => a + b * c,
        RandomBits | Uniform | Normal => {
            panic!("random numbers are checked against their published test vector instead")
        }
    }
}
