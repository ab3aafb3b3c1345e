//! A convolution as a product with no im2col buffer, in each of its three directions.
//!
//! An input `x`, a weight `w` and an output `y` are tied by one sum of triple products, and each direction gives one of
//! them from the other two. All have the shape `[first, channels, spatial..]`, and lie with their channels innermost.

use smallvec::SmallVec;
use tenure_graph::{Dims, Layout};

use super::Array;
use super::product::{Coordinate, Dim, Part, contract};
use crate::Result;

/// One spatial dim. Output `o` and tap `k` meet at input `o * stride + k * dilation - padding`, if there is one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
}

#[derive(Clone)]
pub(crate) struct Convolution {
    pub batch: usize,
    pub groups: usize,
    /// The channels of `x` in each group.
    pub inputs: usize,
    /// Those of `y`.
    pub outputs: usize,
    pub axes: SmallVec<[Axis; 3]>,
}

/// Inputs along one axis that the same taps reach. A stride would otherwise leave most terms of their sums zero.
#[derive(Clone, Copy)]
struct Phase {
    /// The first of the inputs, which are a stride apart.
    start: usize,
    count: usize,
    first_tap: usize,
    taps: usize,
    tap_step: usize,
    /// Whether windows do not overlap, so that each tap gives another input rather than another term.
    spreads: bool,
}

impl Axis {
    /// From the first tap to just past the last.
    pub fn span(&self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    fn phases(&self) -> Vec<Phase> {
        let Self { input, output, kernel, stride, padding, dilation } = *self;
        let fits = padding == 0 && (output - 1) * stride + self.span() <= input;
        if fits && (output == 1 || self.span() <= stride) {
            return vec![Phase { start: 0, count: output, first_tap: 0, taps: kernel, tap_step: 1, spreads: true }];
        }
        let tap_step = (1..kernel).find(|taps| (taps * dilation).is_multiple_of(stride)).unwrap_or(kernel);
        let phase = |first_tap: usize| {
            let start = (first_tap * dilation + stride - padding % stride) % stride;
            let (count, taps) = (input.saturating_sub(start).div_ceil(stride), (kernel - first_tap).div_ceil(tap_step));
            Phase { start, count, first_tap, taps, tap_step, spreads: false }
        };
        (0..tap_step).map(phase).filter(|phase| phase.count > 0).collect()
    }
}

/// The layout of `[first, channels, spatial..]` with the channels innermost.
pub(crate) fn channels_last(shape: &[usize]) -> Layout {
    Layout::ordered(shape, &[0].into_iter().chain(2..shape.len()).chain([1]).collect::<Dims>())
}

impl Convolution {
    fn shape(&self, leading: [usize; 2], size: fn(&Axis) -> usize) -> Dims {
        leading.into_iter().chain(self.axes.iter().map(size)).collect()
    }

    /// With one channel of `x` to a group, it is the groups that lie side by side.
    fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.inputs == 1
    }

    /// The layouts of `x`, `w` and `y`.
    pub fn layouts(&self) -> [Layout; 3] {
        let weight = self.shape([self.groups * self.outputs, self.inputs], |axis| axis.kernel);
        [
            channels_last(&self.shape([self.batch, self.groups * self.inputs], |axis| axis.input)),
            if self.is_depthwise() {
                Layout::ordered(&weight, &(1..weight.len()).chain([0]).collect::<Dims>())
            } else {
                channels_last(&weight)
            },
            channels_last(&self.shape([self.batch, self.groups * self.outputs], |axis| axis.output)),
        ]
    }

    /// `x`, `w` or `y`, by its position among them, from the other two in that order.
    pub fn direction(&self, wanted: usize, [first, second]: [&Array; 2]) -> Result<Array> {
        let layout = self.layouts().into_iter().nth(wanted).expect("there are three directions");
        let value = match wanted {
            0 => return self.input(first, second, layout),
            1 => contract([second, first], &self.weight_dims(&first.layout, &second.layout), 1, &self.coordinates()),
            _ => contract([first, second], &self.output_dims(&first.layout, &second.layout), 0, &self.coordinates()),
        };
        Ok(Array { value: value?, layout: layout.into() })
    }

    fn coordinates(&self) -> SmallVec<[Coordinate; 3]> {
        (2..).zip(&self.axes).map(|(dim, axis)| Coordinate { dim, start: -(axis.padding as isize) }).collect()
    }

    /// A dim for the outputs of each axis, with the stride in each factor that `strides` gives for that dim.
    fn positions(&self, part: Part, strides: impl Fn(usize) -> [usize; 2]) -> impl Iterator<Item = Dim> {
        let axes = self.axes.iter().enumerate();
        axes.map(move |(n, axis)| part.dim(axis.output, strides(n + 2)).moving(n, axis.stride as isize))
    }

    /// Likewise for the taps.
    fn taps(&self, part: Part, strides: impl Fn(usize) -> [usize; 2]) -> impl Iterator<Item = Dim> {
        let axes = self.axes.iter().enumerate();
        axes.map(move |(n, axis)| part.dim(axis.kernel, strides(n + 2)).moving(n, axis.dilation as isize))
    }

    fn output_dims(&self, Layout { strides: x, .. }: &Layout, Layout { strides: w, .. }: &Layout) -> Vec<Dim> {
        let mut dims = vec![Part::Rows.dim(self.batch, [x[0], 0])];
        dims.extend(self.positions(Part::Rows, |_| [0, 0]));
        dims.push(Part::Matrices.dim(self.groups, [self.inputs * x[1], self.outputs * w[0]]));
        dims.push(Part::Columns.dim(self.outputs, [0, w[0]]));
        dims.extend(self.taps(Part::Terms, |dim| [0, w[dim]]));
        dims.push(Part::Terms.dim(self.inputs, [x[1], w[1]]));
        dims
    }

    fn weight_dims(&self, Layout { strides: x, .. }: &Layout, Layout { strides: y, .. }: &Layout) -> Vec<Dim> {
        let mut dims = vec![
            Part::Matrices.dim(self.groups, [self.outputs * y[1], self.inputs * x[1]]),
            Part::Rows.dim(self.outputs, [y[1], 0]),
        ];
        dims.extend(self.taps(Part::Columns, |_| [0, 0]));
        dims.push(Part::Columns.dim(self.inputs, [0, x[1]]));
        if self.is_depthwise() {
            dims.rotate_left(2);
        }
        dims.push(Part::Terms.dim(self.batch, [y[0], x[0]]));
        dims.extend(self.positions(Part::Terms, |dim| [y[dim], 0]));
        dims
    }

    /// One product for each combination of phases, each written to its own inputs.
    fn input(&self, w: &Array, y: &Array, layout: Layout) -> Result<Array> {
        let combinations = self.axes.iter().fold(vec![Vec::new()], |combinations, axis| {
            let phases = axis.phases();
            let extended =
                combinations.iter().flat_map(|start| phases.iter().map(move |&end| [start, &[end][..]].concat()));
            extended.collect::<Vec<Vec<Phase>>>()
        });
        let pieces = combinations.iter().map(|phases| self.input_piece(w, y, &layout, phases));
        let pieces = pieces.collect::<Result<Vec<_>>>()?;
        let mut whole = if pieces.iter().map(|(region, _)| region.numel()).sum::<usize>() == layout.numel() {
            Array::empty(y.device(), Array::widest(&[w, y]), &layout.shape)?
        } else {
            Array::full(y.device(), Array::widest(&[w, y]), &layout.shape, 0.0)?
        };
        for (region, piece) in pieces {
            whole.value = whole.with_layout(region).written(&piece)?;
        }
        Ok(whole.with_layout(layout))
    }

    fn input_piece(&self, weight: &Array, output: &Array, x: &Layout, phases: &[Phase]) -> Result<(Layout, Array)> {
        let (w, y) = (&weight.layout.strides, &output.layout.strides);
        let (mut dims, mut terms) = (vec![Part::Rows.dim(self.batch, [y[0], 0])], Vec::new());
        let (mut region, mut offset) = (vec![(self.batch, x.strides[0])], 0);
        let (mut used_weight, mut coordinates) = (Layout::clone(&weight.layout), Vec::new());
        for (n, (axis, phase)) in self.axes.iter().zip(phases).enumerate() {
            let (dim, stride) = (n + 2, axis.stride as isize);
            dims.push(Part::Rows.dim(phase.count, [0, 0]).moving(n, 1));
            region.push((phase.count, axis.stride * x.strides[dim]));
            offset += phase.start * x.strides[dim];
            used_weight.offset += phase.first_tap * w[dim];
            let reach = (phase.start + axis.padding) as isize - (phase.first_tap * axis.dilation) as isize;
            coordinates.push(Coordinate { dim, start: reach / stride });
            if phase.spreads {
                dims.push(Part::Columns.dim(phase.taps, [0, w[dim]]));
                region.push((phase.taps, axis.dilation * x.strides[dim]));
            } else {
                let back = -((phase.tap_step * axis.dilation) as isize) / stride;
                terms.push(Part::Terms.dim(phase.taps, [0, phase.tap_step * w[dim]]).moving(n, back));
            }
        }
        dims.push(Part::Matrices.dim(self.groups, [self.outputs * y[1], self.outputs * w[0]]));
        dims.push(Part::Columns.dim(self.inputs, [0, w[1]]));
        dims.extend(terms.into_iter().chain([Part::Terms.dim(self.outputs, [y[1], w[0]])]));
        region.push((self.groups * self.inputs, 1));
        let region = Layout::from_dims(region, offset);
        let piece =
            Array::new(contract([output, &weight.with_layout(used_weight)], &dims, 0, &coordinates)?, &region.shape);
        Ok((region, piece))
    }
}
