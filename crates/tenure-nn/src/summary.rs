use std::fmt;

use tenure_core::{DType, Result};

use crate::nn::Named;

/// A module's tensors and their totals, which print as a table. A tied tensor counts once.
///
/// ```
/// # use tenure::prelude::*;
/// let device = Device::best()?;
/// let summary = Sequential::new().then(Linear::new(3, 2, &device)).then(BatchNorm::new(2, &device)).summary()?;
/// println!("{summary}");
/// assert_eq!((summary.trainable, summary.frozen, summary.buffers), (12, 0, 5));
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// The elements of the parameters that require grad.
    pub trainable: usize,
    /// Those of the other parameters.
    pub frozen: usize,
    /// Those of the buffers.
    pub buffers: usize,
    /// The bytes of them all.
    pub bytes: usize,
    rows: Vec<[String; 4]>,
}

/// A number with commas between its thousands.
fn grouped(number: usize) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

impl Summary {
    pub(crate) fn new(parameters: &[Named], buffers: &[Named]) -> Result<Self> {
        let mut summary = Self { rows: vec![["name", "shape", "elements", ""].map(String::from)], ..Self::default() };
        for (position, Named { name, tensor }) in parameters.iter().chain(buffers).enumerate() {
            let (total, kind) = match tensor.requires_grad()? {
                _ if position >= parameters.len() => (&mut summary.buffers, "buffer"),
                true => (&mut summary.trainable, ""),
                false => (&mut summary.frozen, "frozen"),
            };
            let (count, dtype) = (tensor.numel()?, tensor.dtype()?);
            *total += count;
            summary.bytes += count * if dtype == DType::F16 && tensor.device()?.has_f16() { 2 } else { 4 };
            let shape = format!("{:?} {dtype}", tensor.shape()?);
            summary.rows.push([name.escape_debug().to_string(), shape, grouped(count), kind.into()]);
        }
        Ok(summary)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [names, shapes, counts] =
            [0, 1, 2].map(|column| self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(200));
        for [name, shape, count, kind] in &self.rows {
            writeln!(f, "{}", format!("{name:names$}  {shape:shapes$}  {count:>counts$}  {kind}").trim_end())?;
        }
        let [trainable, frozen, buffers] = [self.trainable, self.frozen, self.buffers].map(grouped);
        write!(
            f,
            "{trainable} trainable, {frozen} frozen, {buffers} in buffers; {:.2} MiB",
            self.bytes as f64 / f64::from(1 << 20)
        )
    }
}
