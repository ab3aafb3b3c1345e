use std::borrow::Borrow;
use std::ops::{Deref, DerefMut};

use tenure_core::{Operand, Source, Tensor, as_op};

/// A weight of a module: a leaf that requires grad. It dereferences to its tensor.
///
/// It is not `Clone`, since a copy would silently stop learning with the original. To tie weights, use [`Self::share`].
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

/// A handle on one of a module's tensors, with its name. It dereferences to the tensor.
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
