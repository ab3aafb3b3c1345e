//! Tensors as text. The expected texts are those of PyTorch 2.14.

use tenure::prelude::*;
use tenure_tests::{device, vector};

#[test]
fn tensors_print_as_in_pytorch() {
    let device = device();
    let counting = |count| Tensor::arange(count, &device);
    let cases = [
        (vector(&[1.5, -20.25, f32::NAN], &device), "tensor([  1.5000, -20.2500,      nan])"),
        (vector(&[1.0, -0.0, 300.0, f32::INFINITY], &device), "tensor([  1.,  -0., 300.,  inf])"),
        (vector(&[1e-5, 0.0, 2.0], &device), "tensor([1.0000e-05, 0.0000e+00, 2.0000e+00])"),
        (counting(2).gt(0), "tensor([False,  True])"),
        (Tensor::scalar(0.5, &device), "tensor(0.5000)"),
        (counting(4).view([2, 1, 2]), "tensor([[[0, 1]],\n\n        [[2, 3]]])"),
        (counting(2000), "tensor([   0,    1,    2,  ..., 1997, 1998, 1999])"),
        (
            counting(20),
            "tensor([ 0,  1,  2,  3,  4,  5,  6,  7,  8,  9, 10, 11, 12, 13, 14, 15, 16, 17,\n        18, 19])",
        ),
        (
            counting(1001).view([-1, 1]),
            "tensor([[   0],\n        [   1],\n        [   2],\n        ...,\n        [ 998],\n        [ 999],\n        [1000]])",
        ),
    ];
    for (tensor, wanted) in cases {
        assert_eq!(tensor.to_string(), wanted);
    }
    assert_eq!(
        format!("{:.1}", Tensor::scalar(0.25, &device).to_dtype(DType::F16).with_grad()),
        "tensor(0.2, dtype=f16, requires_grad=true)"
    );
    assert_eq!(Tensor::zeros([0, 3], &device).to_string(), "tensor([], size=[0, 3])");
    assert!(counting(2).view([3]).to_string().starts_with("tensor(error: `view` at"));
}
