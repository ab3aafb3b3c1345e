//! Recurrent layers and their cells.

use std::marker::PhantomData;

use tenure_core::{Device, PackedSequence, RecurrentCell, Result, Tensor, as_op, ensure};

use self::kind::Kind;
use crate::init::default_uniform;
use crate::nn::{Mode, Module, Param, Visitor};

/// The formulas of [`Cell`] and [`Recurrent`].
pub mod kind {
    use tenure_core::{Recurrence, Tensor};

    /// A formula, and the Rust type of its state.
    ///
    /// ```
    /// # use tenure::prelude::*;
    /// # let device = Device::best()?;
    /// fn layer<K: tenure::nn::kind::Kind>(device: &Device) -> tenure::nn::Recurrent<K> {
    ///     tenure::nn::Recurrent::new(8, 16, device)
    /// }
    /// let lstm: Lstm = layer(&device);
    /// # Ok::<(), tenure::Error>(())
    /// ```
    pub trait Kind: Send + Sync {
        /// The formula.
        const RECURRENCE: Recurrence;
        /// `h`, or for an LSTM `(h, c)`.
        type State;

        /// The tensors of a state.
        fn parts(state: &Self::State) -> Vec<Tensor>;

        /// The state with these tensors.
        fn state(part: impl Fn(usize) -> Tensor) -> Self::State;
    }

    macro_rules! kinds {
        ($($name:ident: $state:ty = |$part:ident| $build:expr, |$whole:ident| $parts:expr;)*) => {$(
            #[doc = concat!("[`Recurrence::", stringify!($name), "`].")]
            ///
            /// ```
            /// # use tenure::{nn::*, prelude::*};
            /// # let device = Device::best()?;
            #[doc = concat!(" let layer = Recurrent::<kind::", stringify!($name), ">::new(3, 8, &device);")]
            /// # Ok::<(), tenure::Error>(())
            /// ```
            #[derive(Debug)]
            pub struct $name;

            impl Kind for $name {
                const RECURRENCE: Recurrence = Recurrence::$name;
                type State = $state;

                fn parts($whole: &$state) -> Vec<Tensor> {
                    $parts.map(Tensor::share).into()
                }

                fn state($part: impl Fn(usize) -> Tensor) -> $state {
                    $build
                }
            }
        )*};
    }

    kinds! {
        Tanh: Tensor = |part| part(0), |h| [h];
        Relu: Tensor = |part| part(0), |h| [h];
        Gru: Tensor = |part| part(0), |h| [h];
        Lstm: (Tensor, Tensor) = |part| (part(0), part(1)), |state| [&state.0, &state.1];
    }
}

/// Elman layers with `tanh`. For `relu`, use `Recurrent<kind::Relu>`.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (tokens, h) = Rnn::new(3, 8, &device).forward(&Tensor::ones([5, 2, 3], &device), None);
/// # Ok::<(), tenure::Error>(())
/// ```
pub type Rnn = Recurrent<kind::Tanh>;
/// Layers of gated recurrent units.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (tokens, h) = Gru::new(3, 8, &device).forward(&Tensor::ones([5, 2, 3], &device), None);
/// # Ok::<(), tenure::Error>(())
/// ```
pub type Gru = Recurrent<kind::Gru>;
/// Layers of long short-term memory, whose state is `(h, c)`.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (tokens, (h, c)) = Lstm::new(3, 8, &device).forward(&Tensor::ones([5, 2, 3], &device), None);
/// # Ok::<(), tenure::Error>(())
/// ```
pub type Lstm = Recurrent<kind::Lstm>;
/// One step of an [`Rnn`].
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let h = tenure::nn::RnnCell::new(3, 8, &device).forward(&Tensor::ones([2, 3], &device), None);
/// # Ok::<(), tenure::Error>(())
/// ```
pub type RnnCell = Cell<kind::Tanh>;
/// One step of a [`Gru`].
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let h = tenure::nn::GruCell::new(3, 8, &device).forward(&Tensor::ones([2, 3], &device), None);
/// # Ok::<(), tenure::Error>(())
/// ```
pub type GruCell = Cell<kind::Gru>;
/// One step of an [`Lstm`].
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (h, c) = tenure::nn::LstmCell::new(3, 8, &device).forward(&Tensor::ones([2, 3], &device), None);
/// # Ok::<(), tenure::Error>(())
/// ```
pub type LstmCell = Cell<kind::Lstm>;

/// The state with these parts, or with the error in every part.
fn state_of<K: Kind>(parts: &Result<Vec<Tensor>>) -> K::State {
    K::state(|part| parts.as_ref().map_or_else(|error| error.clone().into(), |parts| parts[part].share()))
}

/// One step of a recurrent layer, for a loop of your own.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (cell, mut state) = (tenure::nn::GruCell::new(3, 8, &device), None);
/// for token in Tensor::ones([5, 2, 3], &device).unbind(0)? {
///     state = Some(cell.forward(&token, state.as_ref()));
/// }
/// assert_eq!(state.unwrap().shape()?, [2, 8]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug)]
pub struct Cell<K> {
    /// Of shape `[gates * hidden, inputs]`.
    pub weight_ih: Param,
    /// Of shape `[gates * hidden, hidden]`.
    pub weight_hh: Param,
    /// `bias_ih` and `bias_hh`, each of shape `[gates * hidden]`.
    pub biases: Option<(Param, Param)>,
    kind: PhantomData<K>,
}

impl<K: Kind> Cell<K> {
    /// A cell whose weights and biases are uniform within `1 / sqrt(hidden)` of 0.
    #[track_caller]
    pub fn new(inputs: usize, hidden: usize, device: &Device) -> Self {
        let rows = hidden.saturating_mul(K::RECURRENCE.gates());
        let uniform = |shape: &[usize]| Param::new(default_uniform(shape, hidden, device));
        as_op("Cell::new", || Self {
            weight_ih: uniform(&[rows, inputs]),
            weight_hh: uniform(&[rows, hidden]),
            biases: Some((uniform(&[rows]), uniform(&[rows]))),
            kind: PhantomData,
        })
    }

    /// This cell with no biases.
    #[must_use]
    pub fn without_bias(self) -> Self {
        Self { biases: None, ..self }
    }

    /// The state after `input`, which is `[batch, inputs]`. A state is `[batch, hidden]`, and `None` stands for zeros.
    #[track_caller]
    pub fn forward(&self, input: &Tensor, state: Option<&K::State>) -> K::State {
        state_of::<K>(&self.weights().step(input, &state.map(K::parts).unwrap_or_default()))
    }

    fn weights(&self) -> RecurrentCell<'_> {
        let biases = self.biases.as_ref().map(|(input, hidden)| (&**input, &**hidden));
        RecurrentCell { kind: K::RECURRENCE, weight_ih: &self.weight_ih, weight_hh: &self.weight_hh, biases }
    }
}

impl<K> Cell<K> {
    fn visit_as(&self, suffix: &str, visitor: &mut Visitor) {
        let biases = self.biases.iter().flat_map(|(input, hidden)| [("bias_ih", input), ("bias_hh", hidden)]);
        for (name, param) in [("weight_ih", &self.weight_ih), ("weight_hh", &self.weight_hh)].into_iter().chain(biases)
        {
            visitor.child(format!("{name}{suffix}"), param);
        }
    }
}

impl<K> Module for Cell<K> {
    fn visit(&self, visitor: &mut Visitor) {
        self.visit_as("", visitor);
    }

    fn set_training(&mut self, _: bool) {}
}

/// What a recurrent layer takes and gives: a [`PackedSequence`], or a [`Tensor`] of sequences of one length.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (gru, padded) = (Gru::new(3, 8, &device), Tensor::ones([5, 2, 3], &device));
/// let tensor: Tensor = gru.forward(&padded, None).0;
/// let packed: PackedSequence = gru.forward(&PackedSequence::from_padded(&padded, &[5, 2], false)?, None).0;
/// # Ok::<(), tenure::Error>(())
/// ```
pub trait Sequences: Sized {
    /// The sequences, packed.
    fn to_packed(&self, batch_first: bool) -> Result<PackedSequence>;

    /// `result` in the form of these sequences.
    fn like(&self, result: Result<PackedSequence>, batch_first: bool) -> Self;
}

impl Sequences for PackedSequence {
    fn to_packed(&self, _: bool) -> Result<Self> {
        Ok(self.map(Tensor::share))
    }

    fn like(&self, result: Result<Self>, _: bool) -> Self {
        result.unwrap_or_else(|error| self.with_values(error.into()))
    }
}

impl Sequences for Tensor {
    fn to_packed(&self, batch_first: bool) -> Result<PackedSequence> {
        let shape = self.shape()?;
        ensure!(
            shape.len() == 3,
            Shape,
            "the input must have dims for steps, a batch and features, not shape {shape:?}"
        );
        let (steps, batch) = (shape[usize::from(batch_first)], shape[usize::from(!batch_first)]);
        PackedSequence::from_padded(self, &vec![steps; batch], batch_first)
    }

    fn like(&self, result: Result<PackedSequence>, batch_first: bool) -> Self {
        result.map_or_else(Self::from, |packed| packed.pad(batch_first, 0.0))
    }
}

/// The settings of [`Recurrent`].
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let options = tenure::nn::RecurrentOptions { layers: 2, bidirectional: true, ..Default::default() };
/// assert_eq!(Gru::with_options(3, 8, options, &device).forward(&Tensor::ones([5, 1, 3], &device), None).1.shape()?, [4, 1, 8]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct RecurrentOptions {
    /// How many layers are stacked; 1 by default.
    pub layers: usize,
    /// Whether each layer also runs from the end of each sequence, and gives both results side by side.
    pub bidirectional: bool,
    /// The dropout between layers while training; 0 by default.
    pub dropout: f64,
    /// Whether a tensor that goes in or comes out is `[batch, steps, ..]` rather than `[steps, batch, ..]`.
    pub batch_first: bool,
    /// Whether there are biases, as by default.
    pub bias: bool,
}

impl Default for RecurrentOptions {
    fn default() -> Self {
        Self { layers: 1, bidirectional: false, dropout: 0.0, batch_first: false, bias: true }
    }
}

/// Recurrent layers over whole sequences. See [`Lstm`], [`Gru`] and [`Rnn`].
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let (lstm, chunk) = (Lstm::new(3, 8, &device), Tensor::ones([5, 2, 3], &device));
/// let (_, state) = lstm.forward(&chunk, None);
/// assert_eq!(lstm.forward(&chunk, Some(&state)).0.shape()?, [5, 2, 8]);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug)]
pub struct Recurrent<K> {
    /// For each layer, the cell of each direction.
    pub cells: Vec<Cell<K>>,
    options: RecurrentOptions,
    mode: Mode,
}

impl<K: Kind> Recurrent<K> {
    /// One layer in one direction.
    #[track_caller]
    pub fn new(inputs: usize, hidden: usize, device: &Device) -> Self {
        Self::with_options(inputs, hidden, RecurrentOptions::default(), device)
    }

    /// Layers with the given settings.
    #[track_caller]
    pub fn with_options(inputs: usize, hidden: usize, options: RecurrentOptions, device: &Device) -> Self {
        let mut layers = Self { cells: Vec::new(), options, mode: Mode::default() };
        let directions = layers.directions();
        for position in 0..options.layers.saturating_mul(directions) {
            let cell = Cell::new(
                if position < directions { inputs } else { hidden.saturating_mul(directions) },
                hidden,
                device,
            );
            layers.cells.push(if options.bias { cell } else { cell.without_bias() });
        }
        layers
    }

    /// The last layer's `h` for every token, and the state after each sequence's end.
    ///
    /// A state is `[layers * directions, batch, hidden]`, with the batch in the caller's order, and `None` stands for
    /// zeros.
    #[track_caller]
    pub fn forward<S: Sequences>(&self, input: &S, state: Option<&K::State>) -> (S, K::State) {
        as_op("Recurrent::forward", || {
            let packed = input.to_packed(self.options.batch_first);
            let (output, state) =
                match packed.and_then(|packed| self.run(packed, &state.map(K::parts).unwrap_or_default())) {
                    Ok((output, state)) => (Ok(output), Ok(state)),
                    Err(error) => (Err(error.clone()), Err(error)),
                };
            (input.like(output, self.options.batch_first), state_of::<K>(&state))
        })
    }

    fn run(&self, mut tokens: PackedSequence, initial: &[Tensor]) -> Result<(PackedSequence, Vec<Tensor>)> {
        let (count, dropout) = (self.cells.len(), self.options.dropout);
        ensure!(count > 0, Argument, "there must be at least one layer");
        ensure!((0.0..=1.0).contains(&dropout), Argument, "`dropout` must be from 0 to 1, not {dropout}");
        let wanted = [count, tokens.lengths().len(), self.cells[0].weight_hh.size(1)?];
        for part in initial {
            ensure!(part.shape()? == wanted, Shape, "a state must have shape {wanted:?}, not {:?}", part.shape()?);
        }
        let mut finals = Vec::new();
        for layer in self.cells.chunks(self.directions()) {
            if !finals.is_empty() && self.mode.is_training() {
                tokens = tokens.map(|values| values.dropout(dropout));
            }
            let mut outputs = Vec::new();
            for (direction, cell) in layer.iter().enumerate() {
                let turn = |tokens: &PackedSequence| {
                    if direction == 1 { tokens.reversed() } else { tokens.map(Tensor::share) }
                };
                let state: Vec<_> = initial.iter().map(|part| part.select(0, finals.len() as isize)).collect();
                let (output, state) = cell.weights().run(&turn(&tokens), &state)?;
                outputs.push(turn(&output).values().share());
                finals.push(state);
            }
            tokens = tokens.with_values(Tensor::cat(&outputs, 1));
        }
        let part = |part: usize| Tensor::stack(&finals.iter().map(|state| &state[part]).collect::<Vec<_>>(), 0);
        Ok((tokens, (0..K::RECURRENCE.states()).map(part).collect()))
    }
}

impl<K> Recurrent<K> {
    fn directions(&self) -> usize {
        1 + usize::from(self.options.bidirectional)
    }
}

impl<K> Module for Recurrent<K> {
    fn visit(&self, visitor: &mut Visitor) {
        for (layer, cells) in self.cells.chunks(self.directions()).enumerate() {
            cells
                .iter()
                .zip(["", "_reverse"])
                .for_each(|(cell, end)| cell.visit_as(&format!("_l{layer}{end}"), visitor));
        }
    }

    fn set_training(&mut self, training: bool) {
        self.mode.set_training(training);
    }
}
