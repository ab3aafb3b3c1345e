//! `+`, `-`, `*` and `/`, between tensors and with a number on either side. There is no `+=`, which could not report
//! an error: use `add_`.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::{Operand, binary};
use crate::Tensor;

macro_rules! operator {
    ($trait:ident, $name:ident, [$($generics:tt)*] $left:ty, $right:ty) => {
        impl<$($generics)*> $trait<$right> for $left {
            type Output = Tensor;

            #[track_caller]
            fn $name(self, other: $right) -> Tensor {
                Tensor::op(stringify!($name), || binary::$name(self.source(), other.source()))
            }
        }
    };
    ($($trait:ident $name:ident),*) => {$(
        operator!($trait, $name, [T: Operand] Tensor, T);
        operator!($trait, $name, [T: Operand] &Tensor, T);
        // With `f32` here too, the type of `1.0 - x` could not be inferred.
        operator!($trait, $name, [] f64, Tensor);
        operator!($trait, $name, [] f64, &Tensor);
        operator!($trait, $name, [] i32, Tensor);
        operator!($trait, $name, [] i32, &Tensor);
    )*};
}

operator!(Add add, Sub sub, Mul mul, Div div);

impl Neg for &Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        Tensor::neg(self)
    }
}

impl Neg for Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        -&self
    }
}
