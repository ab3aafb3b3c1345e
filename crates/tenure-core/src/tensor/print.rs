//! Tensors as text, in PyTorch's format.

use std::fmt;

use tenure_graph::DType;

use super::Tensor;
use crate::{Result, as_op, no_grad};

/// Past this many elements, each dim shows only its first and last few.
const MAX_SHOWN: usize = 1000;
const EDGE: usize = 3;
const LINE_WIDTH: usize = 80;
const PREFIX: &str = "tensor(";

/// The elements as text, in one style that suits them all, and the width of a column.
fn cells(numbers: &[f64], dtype: DType, precision: usize) -> (Vec<String>, usize) {
    let is_ordinary = |number: &f64| !dtype.is_float() || (number.is_finite() && *number != 0.0);
    let sizes = numbers.iter().copied().filter(is_ordinary).map(f64::abs);
    let (least, most) = (sizes.clone().fold(f64::INFINITY, f64::min), sizes.clone().fold(0.0, f64::max));
    let is_whole = sizes.clone().all(|size| size.fract() == 0.0);
    let is_scientific = most / least > 1000.0 || most > 1e8 || (!is_whole && least < 1e-4);
    let cell = |&number: &f64| match dtype {
        DType::Bool => if number != 0.0 { "True" } else { "False" }.into(),
        DType::I32 => number.to_string(),
        _ if !number.is_finite() => number.to_string().to_lowercase(),
        _ if is_scientific => {
            let text = format!("{number:.precision$e}");
            let (digits, exponent) = text.split_once('e').unwrap_or_default();
            format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or_default())
        }
        _ if is_whole => format!("{number:.0}."),
        _ => format!("{number:.precision$}"),
    };
    let cells: Vec<_> = numbers.iter().map(cell).collect();
    let width = numbers.iter().zip(&cells).filter(|(number, _)| is_ordinary(number)).map(|(_, cell)| cell.len()).max();
    (cells, width.unwrap_or(1))
}

/// Nested lists of `cells`. Each dim has a size, and whether its middle was left out.
fn lists(cells: &[String], dims: &[(usize, bool)], width: usize, indent: usize) -> String {
    let Some((&(size, is_cut), inner)) = dims.split_first() else { return cells.concat() };
    let item = |part: &[String]| match inner {
        [] => format!("{:>width$}", part[0]),
        _ => lists(part, inner, width, indent + 1),
    };
    let mut items: Vec<_> = cells.chunks(cells.len() / size).map(item).collect();
    if is_cut {
        items.insert(EDGE, if inner.is_empty() { " ..." } else { "..." }.into());
    }
    let in_line = if inner.is_empty() { (LINE_WIDTH.saturating_sub(indent) / (width + 2)).max(1) } else { 1 };
    let lines: Vec<_> = items.chunks(in_line).map(|line| line.join(", ")).collect();
    format!("[{}]", lines.join(&format!(",{}{}", "\n".repeat(inner.len().max(1)), " ".repeat(indent + 1))))
}

impl Tensor {
    fn text(&self, precision: usize) -> Result<String> {
        let (shape, dtype, requires_grad) = (self.shape()?, self.dtype()?, self.requires_grad()?);
        let _untracked = no_grad();
        let (mut shown, mut dims) = (self.share(), Vec::new());
        for (dim, &size) in (0..).zip(&shape) {
            let is_cut = self.numel()? > MAX_SHOWN && size > 2 * EDGE;
            if is_cut {
                shown = Self::cat(&[shown.narrow(dim, 0, EDGE), shown.narrow(dim, -(EDGE as isize), EDGE)], dim);
            }
            dims.push((if is_cut { 2 * EDGE } else { size }, is_cut));
        }
        let (cells, width) = cells(&shown.array()?.read(|word| dtype.decode(word))?, dtype, precision);
        let body = match shape.len() {
            _ if !cells.is_empty() => lists(&cells, &dims, width, PREFIX.len()),
            1 => "[]".into(),
            _ => format!("[], size={shape:?}"),
        };
        let dtype = if dtype == DType::F16 { ", dtype=f16" } else { "" };
        Ok(format!("{PREFIX}{body}{dtype}{})", if requires_grad { ", requires_grad=true" } else { "" }))
    }
}

/// Waits for the elements and shows them as PyTorch does, or shows the tensor's error. `{:.2}` sets the digits.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = as_op("display", || self.text(f.precision().unwrap_or(4)));
        f.write_str(&text.unwrap_or_else(|error| format!("{PREFIX}error: {error})")))
    }
}
