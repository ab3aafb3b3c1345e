//! Dense layers, embeddings, activations and their container.

use tenure_core::{Device, Tensor, as_op};

use crate::init::default_uniform;
use crate::nn::{Mode, Module, Param, Visitor};

/// A module that takes one tensor and gives one.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// #[derive(Module)]
/// struct Residual(Linear);
///
/// impl Layer for Residual {
///     fn forward(&self, input: &Tensor) -> Tensor {
///         input + self.0.forward(input).relu()
///     }
/// }
///
/// let model = Sequential::new().then(Residual(Linear::new(4, 4, &device)));
/// # Ok::<(), tenure::Error>(())
/// ```
pub trait Layer: Module + Send + Sync {
    /// Applies the layer.
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Tensor;
}

/// `input @ weight.t() + bias`.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// assert_eq!(Linear::new(4, 2, &device).forward(&Tensor::ones([5, 4], &device)).shape()?, [5, 2]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct Linear {
    /// Of shape `[outputs, inputs]`.
    pub weight: Param,
    /// Of shape `[outputs]`.
    pub bias: Option<Param>,
}

impl Linear {
    /// A layer whose weight and bias are uniform within `1 / sqrt(inputs)` of 0.
    #[track_caller]
    pub fn new(inputs: usize, outputs: usize, device: &Device) -> Self {
        let uniform = |shape: &[usize]| Param::new(default_uniform(shape, inputs, device));
        as_op("Linear::new", || Self { weight: uniform(&[outputs, inputs]), bias: Some(uniform(&[outputs])) })
    }

    /// This layer with no bias.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { bias: None, ..self }
    }
}

impl Layer for Linear {
    fn forward(&self, input: &Tensor) -> Tensor {
        input.linear(&self.weight, self.bias.as_deref())
    }
}

/// A table with a row for each `i32` index.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// assert_eq!(Embedding::new(100, 8, &device).forward(&Tensor::arange(5, &device)).shape()?, [5, 8]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct Embedding {
    /// Of shape `[rows, width]`.
    pub weight: Param,
    /// The row that gets no gradient.
    pub padding_idx: Option<isize>,
}

impl Embedding {
    /// A table of standard normal numbers.
    #[track_caller]
    pub fn new(rows: usize, width: usize, device: &Device) -> Self {
        as_op("Embedding::new", || Self { weight: Param::new(Tensor::randn([rows, width], device)), padding_idx: None })
    }

    /// This table with row `index` set to zeros, and never trained.
    #[must_use]
    #[track_caller]
    pub fn with_padding_idx(self, index: isize) -> Self {
        let weight = Tensor::op("Embedding::with_padding_idx", || {
            self.weight.detach().select(0, index).zero_().map(|()| self.weight.detach())
        });
        Self { weight: Param::new(weight), padding_idx: Some(index) }
    }
}

impl Layer for Embedding {
    fn forward(&self, input: &Tensor) -> Tensor {
        input.embedding(&self.weight, self.padding_idx)
    }
}

/// [`Tensor::dropout`] while training, and nothing in evaluation.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let mut dropout = Dropout::new(0.5);
/// dropout.eval();
/// assert_eq!(dropout.forward(&Tensor::ones([3], &device)).to_vec::<f32>()?, [1.0; 3]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct Dropout {
    /// The probability that an element is dropped.
    pub p: f64,
    mode: Mode,
}

impl Dropout {
    /// A layer that drops each element with probability `p`.
    pub fn new(p: f64) -> Self {
        Self { p, mode: Mode::default() }
    }
}

impl Layer for Dropout {
    fn forward(&self, input: &Tensor) -> Tensor {
        input.dropout(if self.mode.is_training() { self.p } else { 0.0 })
    }
}

macro_rules! function_layers {
    ($($(#[$doc:meta])* $name:ident: $method:ident($($argument:expr),*);)*) => {$(
        $(#[$doc])*
        ///
        /// ```
        /// # use tenure::{nn::*, prelude::*};
        /// # let device = Device::best()?;
        #[doc = concat!(" let model = Sequential::new().then(Linear::new(4, 8, &device)).then(", stringify!($name), ");")]
        /// # Ok::<(), tenure::Error>(())
        /// ```
        #[derive(Clone, Copy, Debug, Module)]
        pub struct $name;

        impl Layer for $name {
            fn forward(&self, input: &Tensor) -> Tensor {
                input.$method($($argument),*)
            }
        }
    )*};
}

function_layers! {
    /// [`Tensor::relu`] as a layer.
    Relu: relu();
    /// [`Tensor::tanh`] as a layer.
    Tanh: tanh();
    /// [`Tensor::sigmoid`] as a layer.
    Sigmoid: sigmoid();
    /// [`Tensor::gelu`] as a layer.
    Gelu: gelu();
    /// [`Tensor::silu`] as a layer.
    Silu: silu();
    /// Makes all dims but the first into one.
    Flatten: flatten(1, -1);
}

/// [`Tensor::leaky_relu`] as a layer, with its negative slope.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// assert_eq!(tenure::nn::LeakyRelu(0.25).forward(&Tensor::scalar(-4.0, &device)).item::<f32>()?, -1.0);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Module)]
pub struct LeakyRelu(pub f64);

impl Layer for LeakyRelu {
    fn forward(&self, input: &Tensor) -> Tensor {
        input.leaky_relu(self.0)
    }
}

/// A function as a layer. It cannot capture anything, so it cannot hide a parameter from the optimizer.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let model = Sequential::new().then(Linear::new(4, 2, &device)).then(tenure::nn::Lambda(|x| x.softmax(-1)));
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Module)]
pub struct Lambda(#[module(skip)] pub fn(&Tensor) -> Tensor);

impl Layer for Lambda {
    fn forward(&self, input: &Tensor) -> Tensor {
        self.0(input)
    }
}

/// Layers applied one after another, and named by their positions.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let model = Sequential::new().then(Linear::new(4, 8, &device)).then(Relu).then(Linear::new(8, 2, &device));
/// assert_eq!(model.parameters()[2].name, "2.weight");
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Default)]
pub struct Sequential(Vec<Box<dyn Layer>>);

impl Sequential {
    /// No layers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// These layers and then `layer`.
    #[must_use]
    pub fn then(mut self, layer: impl Layer + 'static) -> Self {
        self.0.push(Box::new(layer));
        self
    }

    /// The layers, in order.
    pub fn layers(&self) -> &[Box<dyn Layer>] {
        &self.0
    }
}

impl Module for Sequential {
    fn visit(&self, visitor: &mut Visitor) {
        self.0.visit(visitor);
    }

    fn set_training(&mut self, training: bool) {
        self.0.set_training(training);
    }
}

impl Layer for Sequential {
    fn forward(&self, input: &Tensor) -> Tensor {
        let mut output = input.share();
        // A loop, since a closure would hide the caller's line from errors.
        for layer in &self.0 {
            output = layer.forward(&output);
        }
        output
    }
}
