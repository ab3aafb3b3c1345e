//! The primitives. Every other op is composed from these.

/// A function of one element of each operand. Operands share one dtype, or are all floats, unless a variant says
/// otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "a variant without a comment is PyTorch's function of that name")]
pub enum Pointwise {
    /// The operand, converted to the node's dtype.
    Copy,
    Neg,
    Abs,
    Sign,
    Floor,
    Ceil,
    Round,
    Sqrt,
    Rsqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Log2,
    Tanh,
    Sigmoid,
    Erf,
    Sin,
    Cos,
    IsNan,
    Add,
    Sub,
    Mul,
    Div,
    Maximum,
    Minimum,
    Pow,
    Atan2,
    FloorDivide,
    Remainder,
    Eq,
    Ne,
    Lt,
    Le,
    /// `b` where the bool `a` is true, else `c`.
    Select,
    /// `a + b * c`.
    AddProduct,
    /// 31 random bits from an `i32` counter and the two halves of a key: Threefry-2x32 with 20 rounds.
    RandomBits,
    /// Uniform in `[0, 1)`, from the operands of [`Self::RandomBits`].
    Uniform,
    /// Standard normal, from the operands of [`Self::RandomBits`].
    Normal,
}

/// A way to fold many elements into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their product.
    Prod,
    /// The greatest, or NaN if there is one.
    Max,
    /// The least, or NaN if there is one.
    Min,
}

impl Reduction {
    /// The function that folds two elements.
    pub fn combiner(self) -> Pointwise {
        match self {
            Self::Sum => Pointwise::Add,
            Self::Prod => Pointwise::Mul,
            Self::Max => Pointwise::Maximum,
            Self::Min => Pointwise::Minimum,
        }
    }

    /// The result over no elements.
    pub fn identity(self) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Prod => 1.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        }
    }
}

/// A set of dims.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AxisSet(u32);

impl AxisSet {
    /// Whether `dim` is in the set.
    pub fn contains(self, dim: usize) -> bool {
        self.0 >> dim & 1 == 1
    }

    /// The set with `dim` added.
    pub fn with(self, dim: usize) -> Self {
        Self(self.0 | 1 << dim)
    }
}

impl FromIterator<usize> for AxisSet {
    fn from_iter<I: IntoIterator<Item = usize>>(dims: I) -> Self {
        dims.into_iter().fold(Self::default(), Self::with)
    }
}

/// The parts that the dims of a domain play in a product. The dims in no set count independent matrices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Product {
    /// The dims along which `b` does not vary.
    pub rows: AxisSet,
    /// The dims along which `a` does not vary.
    pub columns: AxisSet,
    /// The dims that are summed. They come last.
    pub along: AxisSet,
    /// Which of `a` and `b` any coordinates belong to.
    pub padded: u8,
}

/// The formula of one step of a recurrent layer, as PyTorch defines it.
///
/// ```
/// assert_eq!(tenure::Recurrence::Lstm.gates(), 4);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Recurrence {
    /// An Elman cell with `tanh`.
    Tanh,
    /// An Elman cell with `relu`.
    Relu,
    /// A gated recurrent unit, with the gates r, z, n.
    Gru,
    /// Long short-term memory, with the gates i, f, g, o.
    Lstm,
}

impl Recurrence {
    /// How many blocks of rows its weights have.
    pub const fn gates(self) -> usize {
        match self {
            Self::Tanh | Self::Relu => 1,
            Self::Gru => 3,
            Self::Lstm => 4,
        }
    }

    /// How many tensors its state has.
    pub const fn states(self) -> usize {
        if matches!(self, Self::Lstm) { 2 } else { 1 }
    }

    /// How many numbers an [`Op::Recurrent`] gives for each unit of each row.
    pub const fn slots(self, backward: bool) -> usize {
        match (self, backward) {
            (Self::Tanh | Self::Relu, _) => 1,
            (Self::Gru, false) | (Self::Lstm, true) => 5,
            (Self::Gru, true) => 7,
            (Self::Lstm, false) => 6,
        }
    }
}

/// What a node computes.
///
/// A node runs over a *domain*, a shape that all its operands are broadcast to, and its result is a flat array.
/// Unless a variant says otherwise, that array is the domain in row-major order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A filled buffer, given when the graph runs.
    Input,
    /// Every element is one number, given when the graph runs.
    Constant,
    /// Element `i` is the `i32` `i`.
    Iota,
    /// A buffer that later [`Op::Write`]s fill completely.
    Empty,
    /// A function of each point of the domain.
    Map(Pointwise),
    /// Operands `table`, `index`: the element of `table` that lies `index * stride` further on.
    Gather {
        /// Elements that one step of the index moves.
        stride: u32,
        /// Indices are clamped to `0..bound`.
        bound: u32,
    },
    /// Folds `axes` away; the result is the other dims in row-major order.
    Reduce {
        /// How elements are folded.
        fold: Reduction,
        /// The dims that are folded.
        axes: AxisSet,
    },
    /// Operands `table`, then coordinates: `table`, or zero wherever a coordinate is outside its node, an [`Op::Iota`].
    /// Positions wrap around at 2^32, so offsets and strides may stand for negative numbers.
    Padded,
    /// Operands `a`, `b`: the sum of `a * b` over some dims; the result is the other dims in row-major order.
    /// Any further operands are coordinates, with which one factor is [`Op::Padded`]. That makes it a convolution.
    Matmul(Product),
    /// Running sums along `axis` that start afresh every [`Op::SCAN_BLOCK`] elements.
    Scan {
        /// The dim that is summed along.
        axis: u8,
    },
    /// Operands `base`, `source`: all of `base`'s node, with the elements that the operand covers replaced.
    Write,
    /// Operands `base`, `index`, `source`: like [`Op::Write`], but each element lands `index * stride` further on.
    /// Only points that differ in `axis` alone may land on one element, and they land in order.
    Scatter {
        /// Whether the source is added to the element, or replaces it.
        add: bool,
        /// The dim along which `base` does not vary.
        axis: u8,
        /// Elements that one step of the index moves.
        stride: u32,
        /// Indices are clamped to `0..bound`.
        bound: u32,
    },
    /// One pass of a stable merge sort of each line of a whole node. The result is the keys, as `i32`s that compare as
    /// the elements do, and then their indices.
    Sort {
        /// The elements in a line.
        length: u32,
        /// The length of the sorted runs in the operand, which is an earlier pass. Pairs of them are merged. With 0 the
        /// operand is the elements themselves, and the result has runs of [`Op::SORT_RUN`].
        run: u32,
        /// Whether the first pass gives the greatest element the least key.
        descending: bool,
    },
    /// A recurrent layer over packed sequences, or its gradient. `shaders/recurrent.wgsl` lays out its operands, which
    /// are whole nodes, and its result.
    Recurrent {
        /// The formula of a step.
        cell: Recurrence,
        /// Whether it is the gradient.
        backward: bool,
        /// The number of sequences.
        batch: u32,
        /// The units of a state, a multiple of four.
        width: u32,
    },
    /// Operands `base`, then any number of inputs, each a whole node: a user's shader, which may change any of `base`.
    Custom {
        /// The number under which the device knows the shader.
        shader: u32,
        /// The workgroups to launch.
        grid: [u16; 3],
    },
}

impl Op {
    /// How far one thread sums in an [`Op::Scan`]. Longer scans are composed from several.
    pub const SCAN_BLOCK: usize = 128;

    /// The length of the runs that the first pass of an [`Op::Sort`] makes.
    pub const SORT_RUN: usize = 16;

    /// Whether its kernel addresses whole operands in a way of its own, so that nothing can be fused into it.
    pub fn is_opaque(self) -> bool {
        matches!(self, Self::Sort { .. } | Self::Recurrent { .. } | Self::Custom { .. })
    }

    /// Whether it is an [`Op::Matmul`].
    pub fn is_product(self) -> bool {
        matches!(self, Self::Matmul(_))
    }

    /// Whether the result is the first operand's node with some elements changed.
    pub fn overwrites(self) -> bool {
        matches!(self, Self::Write | Self::Scatter { .. } | Self::Custom { .. })
    }

    /// Whether each element of the result can be computed by itself, from one point of the domain.
    pub fn is_pointwise(self) -> bool {
        matches!(self, Self::Map(_) | Self::Gather { .. } | Self::Padded)
    }

    /// Whether the elements come from a rule and lie in no buffer.
    pub fn is_virtual(self) -> bool {
        matches!(self, Self::Constant | Self::Iota)
    }
}
