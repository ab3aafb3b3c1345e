//! A value seen through a layout, and the primitives on such arrays. Nothing here knows of storages or gradients.
//!
//! A primitive walks its domain in the order in which its operands lie in memory, and its result lies in that order
//! too.

use std::sync::Arc;

use smallvec::smallvec;
use tenure_graph::{AxisSet, DType, Dims, Layout, MAX_ELEMENTS, MAX_RANK, Op, Pointwise, Reduction};

use super::value::Operands;
use super::{BatchWeight, Value};
use crate::{Device, Result};

/// Indices that one part of a long scatter has at least, and elements that the tables of all its parts have at most.
const SHORT_SCATTER: usize = 512;
const MAX_PARTIAL_TABLES: usize = 1 << 22;

/// The number of elements in `shape`, if a tensor may have that shape.
pub(crate) fn check_shape(shape: &[usize]) -> Result<usize> {
    ensure!(shape.len() <= MAX_RANK, Limit, "a tensor may have at most {MAX_RANK} dims, not {}", shape.len());
    let reach = shape.iter().fold(1usize, |product, &size| product.saturating_mul(size.max(1)));
    ensure!(reach <= MAX_ELEMENTS, Limit, "shape {shape:?} is past the limit of {MAX_ELEMENTS} elements");
    Ok(shape.iter().product())
}

/// The shape to which all of `shapes` broadcast.
pub(crate) fn broadcast_shapes<'a>(shapes: impl Iterator<Item = &'a [usize]> + Clone) -> Result<Dims> {
    let mut common: Dims = smallvec![1; shapes.clone().map(<[usize]>::len).max().unwrap_or(0)];
    for shape in shapes.clone() {
        for (common, &size) in common.iter_mut().rev().zip(shape.iter().rev()) {
            if *common == 1 {
                *common = size;
            } else if size != 1 && size != *common {
                let listed: Vec<_> =
                    shapes.filter(|shape| !shape.is_empty()).map(|shape| format!("{shape:?}")).collect();
                return Err(error!(Shape, "shapes {} do not broadcast", listed.join(" and ")));
            }
        }
    }
    Ok(common)
}

#[derive(Clone)]
pub(crate) struct Array {
    pub value: Value,
    /// Shared, since most ops hand a layout on unchanged and copying one is much of what recording costs.
    pub layout: Arc<Layout>,
}

/// The dims of `layout` from outermost to innermost in memory, or `None` if that is their own order.
fn memory_order(layout: &Layout) -> Option<Dims> {
    (!layout.is_contiguous() && !layout.is_broadcast()).then(|| layout.order())
}

fn in_order(mut operands: Operands, order: Option<&[usize]>) -> Operands {
    if let Some(order) = order {
        let with_dims = operands.iter_mut().filter(|operand| operand.layout.rank() > 0);
        with_dims.for_each(|operand| operand.layout = operand.layout.permute(order).into());
    }
    operands
}

impl Array {
    pub fn new(value: Value, shape: &[usize]) -> Self {
        Self { value, layout: Layout::contiguous(shape).into() }
    }

    pub fn whole(value: Value) -> Self {
        Self { layout: Layout::contiguous(&[value.len]).into(), value }
    }

    pub fn full(device: &Device, dtype: DType, shape: &[usize], number: f64) -> Result<Self> {
        let number = if dtype == DType::F16 { half::f16::from_f64(number).to_f64() } else { number };
        Ok(Self::new(Value::constant(device, dtype, check_shape(shape)?, dtype.encode(number)), shape))
    }

    /// An operand of one op. An `f16` one keeps the digits of an `f32`.
    pub fn scalar(device: &Device, dtype: DType, number: f64) -> Self {
        Self::new(Value::constant(device, dtype, 1, dtype.encode(number)), &[])
    }

    /// Room for `shape`, all of which must be written before any is read.
    pub fn empty(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self> {
        Ok(Self::new(Value::record(device, Op::Empty, dtype, check_shape(shape)?, Operands::new())?, shape))
    }

    pub fn device(&self) -> &Device {
        &self.value.device
    }

    pub fn dtype(&self) -> DType {
        self.value.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    #[inline]
    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { value: self.value.clone(), layout: layout.into() }
    }

    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        if self.shape() == shape {
            return Ok(self.clone());
        }
        let layout = self.layout.broadcast_to(shape);
        Ok(self.with_layout(
            layout.ok_or_else(|| error!(Shape, "shape {:?} does not broadcast to {shape:?}", self.shape()))?,
        ))
    }

    /// Applies `op` to `operands`, which are broadcast together.
    pub fn map(op: Pointwise, dtype: DType, operands: &[&Self]) -> Result<Self> {
        let mut domain: Operands = operands.iter().map(|&operand| operand.clone()).collect();
        // An operand with no dims needs no broadcasting: the graph repeats it.
        let mut shapes = operands.iter().map(|operand| operand.shape()).filter(|shape| !shape.is_empty());
        if shapes.next().is_some_and(|first| shapes.any(|shape| !shape.iter().eq(first))) {
            let shape = broadcast_shapes(operands.iter().map(|operand| operand.shape()))?;
            check_shape(&shape)?;
            for operand in domain.iter_mut().filter(|operand| operand.layout.rank() > 0) {
                *operand = operand.broadcast_to(&shape)?;
            }
        }
        let mut with_dims = domain.iter().filter(|operand| operand.layout.rank() > 0);
        let any = with_dims.clone().next().unwrap_or(&domain[0]);
        let leader = with_dims.find(|operand| operand.value.constant.is_none() && !operand.layout.is_broadcast());
        let (order, model) = (leader.and_then(|leader| memory_order(&leader.layout)), &leader.unwrap_or(any).layout);
        let layout = match order {
            None if model.offset == 0 && model.is_contiguous() => model.clone(),
            None => Layout::contiguous(&model.shape).into(),
            Some(_) => model.compacted().into(),
        };
        let value = Value::record(
            operands[0].device(),
            Op::Map(op),
            dtype,
            layout.numel(),
            in_order(domain, order.as_deref()),
        )?;
        Ok(Self { value, layout })
    }

    /// The dtype of an op on `operands`, which differ only if all are floats.
    pub fn widest(operands: &[&Self]) -> DType {
        operands.iter().fold(DType::Bool, |widest, operand| widest.max(operand.dtype()))
    }

    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if self.dtype() == dtype { Ok(self.clone()) } else { Self::map(Pointwise::Copy, dtype, &[self]) }
    }

    /// These elements as the whole of a value, laid out as `frame`, which has no gaps or repeats.
    pub fn packed(&self, frame: &Layout) -> Result<Self> {
        let len = frame.numel();
        let same_strides =
            self.layout.dims().zip(&frame.strides).all(|((size, own), &wanted)| size == 1 || own == wanted);
        let value = match self.value.constant {
            _ if same_strides && self.value.len == len => self.value.clone(),
            Some(bits) if self.value.faults.is_empty() && self.value.batch == BatchWeight::current() => {
                Value::constant(self.device(), self.dtype(), len, bits)
            }
            _ => {
                let operands = in_order(smallvec![self.clone()], memory_order(frame).as_deref());
                Value::record(self.device(), Op::Map(Pointwise::Copy), self.dtype(), len, operands)?
            }
        };
        let is_unchanged = same_strides && self.layout.offset == 0;
        Ok(Self { value, layout: if is_unchanged { self.layout.clone() } else { frame.clone().into() } })
    }

    /// These elements with no gaps or repeats, in a value that holds no others. It is free if they already are.
    pub fn compact(&self) -> Result<Self> {
        if self.layout.covers(self.value.len) { Ok(self.clone()) } else { self.packed(&self.layout.compacted()) }
    }

    /// These elements, copied out if they are a small part of their value. Holding all of a buffer that is written
    /// piece by piece, as in `buffer[t] = f(buffer[t - 1])`, would make every write copy it.
    pub fn unpinned(&self) -> Result<Self> {
        let once = self.with_layout(self.layout.unbroadcast());
        if once.layout.numel() * 4 <= self.value.len {
            once.compact()?.broadcast_to(self.shape())
        } else {
            Ok(self.clone())
        }
    }

    pub fn row_major(&self) -> Result<Self> {
        self.packed(&Layout::contiguous(self.shape()))
    }

    /// Folds `axes` to size 1.
    pub fn reduce(&self, fold: Reduction, axes: AxisSet) -> Result<Self> {
        let shape: Dims =
            self.shape().iter().enumerate().map(|(dim, &size)| if axes.contains(dim) { 1 } else { size }).collect();
        let dtype =
            if matches!(fold, Reduction::Sum | Reduction::Prod) { self.dtype().for_sums() } else { self.dtype() };
        if self.layout.numel() == 0 {
            return Self::full(self.device(), dtype, &shape, fold.identity());
        }
        let order = memory_order(&self.layout);
        let axes = order
            .as_ref()
            .map_or(axes, |order| (0..order.len()).filter(|&place| axes.contains(order[place])).collect());
        let layout = match order {
            Some(_) => Layout { shape, ..Layout::clone(&self.layout) }.compacted(),
            None => Layout::contiguous(&shape),
        };
        let operands = in_order(smallvec![self.clone()], order.as_deref());
        let value = Value::record(self.device(), Op::Reduce { fold, axes }, dtype, layout.numel(), operands)?;
        Ok(Self { value, layout: layout.into() })
    }

    /// Running sums along `dim` that start afresh every [`Op::SCAN_BLOCK`] elements.
    pub fn scan_blocks(&self, dim: usize) -> Result<Self> {
        let op = Op::Scan { axis: dim as u8 };
        Ok(Self::new(
            Value::record(self.device(), op, self.dtype().for_sums(), self.layout.numel(), smallvec![self.clone()])?,
            self.shape(),
        ))
    }

    /// This array's walk over the domain of `index` when `dim` is left to the index, and that dim's stride and size.
    fn indexed(&self, dim: usize, index: &Self) -> (Self, u32, u32) {
        let mut layout = Layout { shape: index.layout.shape.clone(), ..Layout::clone(&self.layout) };
        let stride = std::mem::take(&mut layout.strides[dim]);
        (self.with_layout(layout), stride as u32, self.shape()[dim] as u32)
    }

    /// The element that `index` names along `dim`, for each of its own. In other dims it is no larger than this array.
    pub fn gather(&self, dim: usize, index: &Self) -> Result<Self> {
        // Even a constant table is read from a buffer.
        self.device().gpu().capacity(self.value.bytes())?;
        let (table, stride, bound) = self.indexed(dim, index);
        let (len, operands) = (check_shape(index.shape())?, smallvec![table, index.clone()]);
        Ok(Self::new(
            Value::record(self.device(), Op::Gather { stride, bound }, self.dtype(), len, operands)?,
            index.shape(),
        ))
    }

    /// A copy in which each element of `source` is added to, or replaces, the one that `index` names along `dim`.
    pub fn scatter(&self, dim: usize, index: &Self, source: &Self, add: bool) -> Result<Self> {
        if add && self.dtype() == DType::F16 {
            return self.cast(DType::F32)?.scatter(dim, index, source, add)?.cast(DType::F16);
        }
        let base = self.compact()?;
        if index.layout.numel() == 0 {
            return Ok(base);
        }
        let parts =
            (index.shape()[dim] / SHORT_SCATTER.max(base.shape()[dim] / 4)).min(MAX_PARTIAL_TABLES / base.value.len);
        if add && parts >= 4 && base.layout.rank() < MAX_RANK {
            return base.scatter_in_parts(dim, index, source, parts);
        }
        let (target, stride, bound) = base.indexed(dim, index);
        let (op, operands) =
            (Op::Scatter { add, axis: dim as u8, stride, bound }, smallvec![target, index.clone(), source.clone()]);
        Ok(Self {
            value: Value::record(self.device(), op, self.dtype(), base.value.len, operands)?,
            layout: base.layout,
        })
    }

    /// A scatter visits its indices in turn. For many indices into a small table, that is slow and rounds badly, so
    /// each part of them gets a table of its own, and the tables are summed.
    fn scatter_in_parts(&self, dim: usize, index: &Self, source: &Self, parts: usize) -> Result<Self> {
        let (length, left_over) = (index.shape()[dim] / parts, index.shape()[dim] % parts);
        let cut = |array: &Self| {
            array.with_layout(array.layout.slice(dim, 0, length, 1).insert(
                0,
                parts,
                length * array.layout.strides[dim],
            ))
        };
        let rest = |array: &Self| array.with_layout(array.layout.slice(dim, parts * length, left_over, 1));
        let tables = Self::full(self.device(), self.dtype(), &self.layout.insert(0, parts, 0).shape, 0.0)?;
        let sums = tables
            .scatter(dim + 1, &cut(index), &cut(source), true)?
            .reduce(Reduction::Sum, AxisSet::default().with(0))?;
        let total = Self::map(Pointwise::Add, self.dtype(), &[self, &sums.with_layout(sums.layout.select(0, 0))])?;
        total.scatter(dim, &rest(index), &rest(source), true)
    }

    /// This array's whole value, with the elements that it covers replaced by `source`. It must not repeat any.
    pub fn written(&self, source: &Self) -> Result<Value> {
        ensure!(
            source.device() == self.device(),
            Device,
            "the source is on {} and the destination on {}",
            source.device(),
            self.device()
        );
        let source = source.broadcast_to(self.shape())?.cast(self.dtype())?;
        match self.layout.numel() {
            0 => Ok(self.value.clone()),
            count if count == self.value.len => Ok(source.packed(&self.layout)?.value),
            _ => {
                // In the order of the source if that costs nothing, so that a product can write its own result.
                let leader =
                    if source.layout.fastest_dim() == self.layout.fastest_dim() && !source.layout.is_broadcast() {
                        &source
                    } else {
                        self
                    };
                let order = memory_order(&leader.layout);
                let operands = in_order(smallvec![self.clone(), source], order.as_deref());
                Value::record(self.device(), Op::Write, self.dtype(), self.value.len, operands)
            }
        }
    }
}
