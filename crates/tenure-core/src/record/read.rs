//! Brings values to the host.

use std::ops::Range;

use super::{Array, State, Value, compute};
use crate::Result;

impl Value {
    /// Hands the words in `range` to `sink`, piece by piece. The value must have been computed.
    pub(super) fn words(&self, range: Range<usize>, mut sink: impl FnMut(&[u32])) -> Result<()> {
        let (buffer, staged) = match &*self.state.lock() {
            State::Constant(_) | State::Iota => {
                sink(&range.map(|index| self.constant.unwrap_or(index as u32)).collect::<Vec<_>>());
                return Ok(());
            }
            State::Ready { buffer, staged } => (buffer.clone(), staged.clone()),
            State::Pending { .. } => unreachable!("a value is computed before it is read"),
        };
        match staged {
            Some((readback, start)) => drop(readback.read(true, |words| sink(&words[start..][range]))?),
            None => self.device.gpu().download(&buffer, range.start as u64 * 4..range.end as u64 * 4, sink)?,
        }
        Ok(())
    }

    /// Computes it, and fails if it depends on a fault.
    pub fn settle(&self) -> Result<()> {
        compute(&self.device, &self.faults.flags().chain([self]).collect::<Vec<_>>())?;
        self.faults.check()
    }
}

impl Array {
    /// The elements in row-major order, each converted from its word.
    pub fn read<T>(&self, convert: impl Fn(u32) -> T) -> Result<Vec<T>> {
        let array = self.cast(self.dtype().for_sums())?;
        let array = if array.layout.is_contiguous() { array } else { array.row_major()? };
        array.value.settle()?;
        let (start, len) = (array.layout.offset, array.layout.numel());
        let mut elements = Vec::new();
        ensure!(elements.try_reserve_exact(len).is_ok(), OutOfMemory, "the host has no room for {len} elements");
        if len > 0 {
            array.value.words(start..start + len, |words| elements.extend(words.iter().map(|&word| convert(word))))?;
        }
        Ok(elements)
    }
}
