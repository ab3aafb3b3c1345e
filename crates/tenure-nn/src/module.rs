use std::collections::HashSet;
use std::path::Path;

use tenure_core::{Device, Result, Tensor, as_op};

use crate::files::{LoadOptions, Unmatched, weights};
use crate::param::{Named, Param};
use crate::summary::Summary;

/// Something that holds parameters. Derive it.
///
/// A [`Param`] field is a parameter. A plain [`Tensor`] field is a buffer: it moves with the module and is not trained.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// #[derive(Module)]
/// struct Scaled {
///     inner: Linear,
///     gain: Param,
/// }
///
/// let model = Scaled { inner: Linear::new(4, 2, &device), gain: Param::new(Tensor::ones([2], &device)) };
/// let names: Vec<_> = model.parameters().into_iter().map(|named| named.name).collect();
/// assert_eq!(names, ["inner.weight", "inner.bias", "gain"]);
/// # Ok::<(), tenure::Error>(())
/// ```
pub trait Module {
    /// Shows `visitor` each part, with [`Visitor::child`].
    fn visit(&self, visitor: &mut Visitor);

    /// Switches every part between training and evaluation.
    fn set_training(&mut self, training: bool);

    /// Switches dropout and its like on. Modules start in this mode.
    fn train(&mut self) {
        self.set_training(true);
    }

    /// Switches dropout and its like off. Grad mode is a separate matter.
    fn eval(&mut self) {
        self.set_training(false);
    }

    /// Handles on the parameters, in the order of the fields. A tied one comes once, under its first name.
    fn parameters(&self) -> Vec<Named> {
        Visitor::over(self).parameters
    }

    /// Handles on the buffers, likewise.
    fn buffers(&self) -> Vec<Named> {
        Visitor::over(self).buffers
    }

    /// Handles on the parameters and buffers, as in PyTorch: a tied one comes under each of its names.
    fn state_dict(&self) -> Vec<Named> {
        Visitor::over(self).everything
    }

    /// The parameters and buffers with their shapes and totals, to print.
    fn summary(&self) -> Result<Summary> {
        Summary::new(&self.parameters(), &self.buffers())
    }

    /// Writes [`Self::state_dict`] to a safetensors file, which replaces any old one only once it is whole.
    #[track_caller]
    fn save(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        as_op("save", || weights::save(&self.state_dict(), path.as_ref()))
    }

    /// Sets the parameters and buffers from a safetensors file, the JSON index of several, or a folder with a
    /// `model.safetensors` or its index. If any name is missing, extra or misshapen, the error lists them all
    /// and nothing changes.
    #[track_caller]
    fn load(&mut self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        self.load_with(path, LoadOptions::default()).map(drop)
    }

    /// Like [`Self::load`], with names changed or left out. It gives those that found no partner.
    #[track_caller]
    fn load_with(&mut self, path: impl AsRef<Path>, options: LoadOptions) -> Result<Unmatched>
    where
        Self: Sized,
    {
        as_op("load", || weights::load(&self.state_dict(), path.as_ref(), options))
    }

    /// Removes the gradient of every parameter.
    fn zero_grad(&self) {
        self.parameters().iter().for_each(|parameter| parameter.zero_grad());
    }

    /// Moves the parameters and buffers to `device`, with no history. The parameters are still leaves, tied ones stay
    /// tied, and an optimizer that holds them follows with its state.
    #[track_caller]
    fn to_device(&mut self, device: &Device) -> Result<()> {
        let Visitor { parameters, buffers, .. } = Visitor::over(self);
        let mut tensors: Vec<_> = parameters.into_iter().chain(buffers).map(|named| named.tensor).collect();
        as_op("to_device", || Tensor::move_to(&mut tensors, device))
    }
}

/// Collects a module's tensors under their names.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// struct Heads(Vec<(String, Linear)>);
///
/// impl Module for Heads {
///     fn visit(&self, visitor: &mut tenure::nn::Visitor) {
///         self.0.iter().for_each(|(name, head)| visitor.child(name, head));
///     }
///
///     fn set_training(&mut self, training: bool) {
///         self.0.iter_mut().for_each(|(_, head)| head.set_training(training));
///     }
/// }
///
/// assert_eq!(Heads(vec![("age".into(), Linear::new(4, 1, &device))]).parameters()[0].name, "age.weight");
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Default)]
pub struct Visitor {
    path: Vec<String>,
    seen: HashSet<usize>,
    parameters: Vec<Named>,
    buffers: Vec<Named>,
    everything: Vec<Named>,
}

impl Visitor {
    fn over(module: &(impl Module + ?Sized)) -> Self {
        let mut visitor = Self::default();
        module.visit(&mut visitor);
        visitor
    }

    /// Visits a part of the module that is being visited.
    pub fn child(&mut self, name: impl ToString, part: &(impl Module + ?Sized)) {
        self.path.push(name.to_string());
        part.visit(self);
        self.path.pop();
    }

    /// A tensor that holds an error is listed too, so that whatever takes the list reports it.
    fn first_sight(&mut self, tensor: &Tensor) -> Option<Named> {
        let is_new = tensor.id().map_or(true, |id| self.seen.insert(id));
        self.everything.push(Named { name: self.path.join("."), tensor: tensor.share() });
        self.everything.last().filter(|_| is_new).map(Named::from)
    }
}

/// A field that knows whether its module is training, as it is at first.
///
/// ```
/// # use tenure::prelude::*;
/// #[derive(Module, Default)]
/// struct Noise {
///     mode: tenure::nn::Mode,
/// }
///
/// let mut noise = Noise::default();
/// noise.eval();
/// assert!(!noise.mode.is_training());
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Mode {
    evaluating: bool,
}

impl Mode {
    /// Whether the module is training.
    pub fn is_training(self) -> bool {
        !self.evaluating
    }
}

impl Module for Mode {
    fn visit(&self, _: &mut Visitor) {}

    fn set_training(&mut self, training: bool) {
        self.evaluating = !training;
    }
}

impl Module for Param {
    fn visit(&self, visitor: &mut Visitor) {
        let named = visitor.first_sight(self);
        visitor.parameters.extend(named);
    }

    fn set_training(&mut self, _: bool) {}
}

impl Module for Tensor {
    fn visit(&self, visitor: &mut Visitor) {
        let named = visitor.first_sight(self);
        visitor.buffers.extend(named);
    }

    fn set_training(&mut self, _: bool) {}
}

impl<T: Module + ?Sized> Module for Box<T> {
    fn visit(&self, visitor: &mut Visitor) {
        (**self).visit(visitor);
    }

    fn set_training(&mut self, training: bool) {
        (**self).set_training(training);
    }
}

impl<T: Module> Module for Option<T> {
    fn visit(&self, visitor: &mut Visitor) {
        self.iter().for_each(|part| part.visit(visitor));
    }

    fn set_training(&mut self, training: bool) {
        self.as_mut_slice().iter_mut().for_each(|part| part.set_training(training));
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty),*) => {$(
        impl<T: Module, $($generics)*> Module for $list {
            fn visit(&self, visitor: &mut Visitor) {
                self.iter().enumerate().for_each(|(position, part)| visitor.child(position, part));
            }

            fn set_training(&mut self, training: bool) {
                self.iter_mut().for_each(|part| part.set_training(training));
            }
        }
    )*};
}

lists!([] Vec<T>, [const N: usize] [T; N]);

macro_rules! tuples {
    ($(($($type:ident $field:tt),*))*) => {$(
        impl<$($type: Module),*> Module for ($($type,)*) {
            fn visit(&self, visitor: &mut Visitor) {
                $(visitor.child($field, &self.$field);)*
            }

            fn set_training(&mut self, training: bool) {
                $(self.$field.set_training(training);)*
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

/// Implements `Module` for types that hold no tensor.
macro_rules! empty_modules {
    ($($type:ty),*) => {$(
        impl Module for $type {
            fn visit(&self, _: &mut Visitor) {}

            fn set_training(&mut self, _: bool) {}
        }
    )*};
}

empty_modules!(bool, i32, i64, isize, u32, u64, usize, f32, f64, String);
