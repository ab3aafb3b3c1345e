use std::borrow::Borrow;
use std::ops::{Add, Deref, DerefMut, Div, Mul, Neg, Sub};

use tenure_core::{Operand, Result, Source, Tensor, as_op};

/// A weight of a module: a leaf that requires grad. It dereferences to its tensor.
///
/// It is not `Clone`, since a copy would silently stop learning with the original. To tie weights, use [`Self::share`].
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let table = Embedding::new(100, 8, &device);
/// let head = Linear { weight: table.weight.share(), bias: None };
/// assert!(head.weight.is(&table.weight) && Param::new(Tensor::ones([8], &device)).requires_grad()?);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug)]
pub struct Param(Tensor);

impl Param {
    /// A new leaf on the elements of `tensor`: it shares their storage, and none of their history.
    #[track_caller]
    pub fn new(tensor: impl Borrow<Tensor>) -> Self {
        as_op("Param::new", || Self(tensor.borrow().detach().with_grad()))
    }

    /// Another handle on this very parameter, for a second module to use.
    pub fn share(&self) -> Self {
        Self(self.0.share())
    }
}

impl Deref for Param {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.0
    }
}

impl DerefMut for Param {
    fn deref_mut(&mut self) -> &mut Tensor {
        &mut self.0
    }
}

impl Operand for Param {
    fn source(&self) -> Source<'_> {
        self.0.source()
    }
}

/// Operators do not look through `Deref`.
macro_rules! operators {
    ($trait:ident $name:ident [$($generics:tt)*] |$this:ident: $left:ty, $other:ident: $right:ty| $body:expr) => {
        impl<$($generics)*> $trait<$right> for $left {
            type Output = Tensor;

            #[track_caller]
            fn $name($this, $other: $right) -> Tensor {
                $body
            }
        }
    };
    ($($trait:ident $name:ident),*) => {$(
        operators!($trait $name [T: Operand] |self: &Param, other: T| $trait::$name(&self.0, other));
        operators!($trait $name [] |self: f64, other: &Param| $trait::$name(self, &other.0));
        operators!($trait $name [] |self: i32, other: &Param| $trait::$name(self, &other.0));
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for &Param {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        -&self.0
    }
}

/// A handle on one of a module's tensors, with its name. It dereferences to the tensor.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// for mut parameter in Linear::new(4, 2, &device).parameters() {
///     let is_bias = parameter.name.ends_with("bias");
///     parameter.requires_grad_(is_bias)?;
/// }
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug)]
pub struct Named {
    /// The path of fields that leads to it, such as `decoder.0.weight`. It is empty for a tensor from no module.
    pub name: String,
    /// The tensor.
    pub tensor: Tensor,
}

impl Deref for Named {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.tensor
    }
}

impl DerefMut for Named {
    fn deref_mut(&mut self) -> &mut Tensor {
        &mut self.tensor
    }
}

impl From<&Tensor> for Named {
    fn from(tensor: &Tensor) -> Self {
        Self { name: String::new(), tensor: tensor.share() }
    }
}

impl From<&Param> for Named {
    fn from(param: &Param) -> Self {
        Self::from(&param.0)
    }
}

impl From<&Named> for Named {
    fn from(named: &Named) -> Self {
        Self { name: named.name.clone(), tensor: named.share() }
    }
}

/// The dims of `tensor` from the outermost in memory.
pub(crate) fn memory_order(tensor: &Tensor) -> Result<Vec<usize>> {
    let strides = tensor.strides()?;
    let mut order: Vec<_> = (0..strides.len()).collect();
    order.sort_by_key(|&dim| std::cmp::Reverse(strides[dim]));
    Ok(order)
}
