//! Saves results, and compares later ones with them.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytes;
use serde::{Deserialize, Serialize};

use crate::Precision;
use crate::report::Counts;

const MAX_BYTES: u64 = 16 << 20;

/// What must be the same for two results to be compared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Key {
    pub workload: String,
    pub adapter: String,
    pub precision: Precision,
    pub batch: usize,
    pub tiny: bool,
    pub ranks: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    #[serde(flatten)]
    pub key: Key,
    #[serde(flatten)]
    pub counts: Counts,
    /// The quartiles of the blocks, if it was timed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ms_range: Option<[f64; 2]>,
}

#[derive(clap::Args)]
pub(crate) struct Gate {
    /// Adds the results to this baseline, in the place of any with the same settings and adapter.
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Fails if a count is higher than in this baseline, or a time is longer by more than noise.
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// The percentage by which the lower quartile of a time may pass the baseline's upper one.
    #[arg(long, value_name = "PERCENT", default_value_t = 10)]
    tolerance: u32,
}

/// A gate whose files have been read, before any time is spent.
pub(crate) struct Baseline<'a> {
    gate: &'a Gate,
    known: Vec<Entry>,
    saved: Vec<Entry>,
}

/// Fails now, rather than after the timing, if a file has no folder to go in.
pub(crate) fn check_folder(path: &Path) -> Result<()> {
    let has_folder = std::path::absolute(path)?.parent().is_some_and(Path::is_dir);
    ensure!(has_folder && !path.is_dir(), "cannot write {}: it is a folder, or its folder is missing", path.display());
    Ok(())
}

fn read(path: &Path) -> Result<Vec<Entry>> {
    let read = || {
        let file = File::open(path)?;
        ensure!(file.metadata()?.len() <= MAX_BYTES, "it is longer than {MAX_BYTES} bytes");
        Ok(serde_json::from_reader(BufReader::new(DecodeReaderBytes::new(file.take(MAX_BYTES))))?)
    };
    read().with_context(|| format!("cannot read the baseline {}", path.display()))
}

fn write(path: &Path, entries: &[Entry]) -> Result<()> {
    let lines = entries.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    let path = std::path::absolute(path)?;
    let mut draft =
        tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), |draft| File::create_new(draft))?;
    writeln!(draft, "[\n{}\n]", lines.join(",\n"))?;
    Ok(draft.persist(path).map(drop)?)
}

impl Gate {
    pub fn baseline(&self) -> Result<Baseline<'_>> {
        self.save.iter().try_for_each(|path| check_folder(path))?;
        let entries = |path: Option<&PathBuf>| path.map_or(Ok(Vec::new()), |path| read(path));
        Ok(Baseline {
            gate: self,
            known: entries(self.baseline.as_ref())?,
            saved: entries(self.save.as_ref().filter(|path| path.exists()))?,
        })
    }
}

impl Baseline<'_> {
    fn find(&self, new: &Entry) -> Option<&Entry> {
        self.known.iter().find(|old| old.key == new.key)
    }

    fn slowdown(&self, new: &Entry) -> Option<String> {
        let ([_, old_high], [new_low, _]) = (self.find(new)?.ms_range?, new.ms_range?);
        let is_slower = new_low > old_high * (1.0 + f64::from(self.gate.tolerance) / 100.0);
        is_slower.then(|| format!("at least {new_low:.3} ms, from at most {old_high:.3}"))
    }

    pub fn is_slower(&self, new: &Entry) -> bool {
        self.slowdown(new).is_some()
    }

    /// Each way in which `new` is worse. A result that the baseline lacks must not pass unseen.
    fn complaints(&self, new: &Entry) -> Vec<String> {
        let Some(old) = self.find(new) else { return vec![format!("the baseline has no result for {:?}", new.key)] };
        let named = |Counts { dispatches, submits, bytes, flops }| {
            [("dispatches", dispatches), ("submits", submits), ("bytes", bytes), ("FLOPs", flops)]
        };
        let grown = named(new.counts).into_iter().zip(named(old.counts)).filter(|(new, old)| new.1 > old.1);
        grown.map(|((name, new), (_, old))| format!("{new} {name}, from {old}")).chain(self.slowdown(new)).collect()
    }

    /// Compares and saves, as far as was asked, and gives whether nothing is worse.
    pub fn finish(mut self, entries: Vec<Entry>) -> Result<bool> {
        let mut passed = true;
        for entry in entries.iter().filter(|_| self.gate.baseline.is_some()) {
            let (complaints, Key { workload, batch, precision, .. }) = (self.complaints(entry), &entry.key);
            let verdict = if complaints.is_empty() {
                "no worse than the baseline".into()
            } else {
                format!("FAILED: {}", complaints.join("; "))
            };
            eprintln!("{workload} in {precision} at batch {batch}: {verdict}");
            passed &= complaints.is_empty();
        }
        // A result that failed must not become the mark that the next try passes.
        if let Some(path) = self.gate.save.as_ref().filter(|&path| passed || self.gate.baseline.as_ref() != Some(path))
        {
            for entry in entries {
                match self.saved.iter_mut().find(|old| old.key == entry.key) {
                    Some(old) => *old = entry,
                    None => self.saved.push(entry),
                }
            }
            write(path, &self.saved).with_context(|| format!("cannot write the baseline {}", path.display()))?;
        }
        Ok(passed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_passes_but_a_slowdown_a_higher_count_or_a_missing_result_does_not() {
        let entry = |batch, dispatches, ms_range| Entry {
            key: Key {
                workload: "w".into(),
                adapter: "a".into(),
                precision: Precision::F32,
                batch,
                tiny: false,
                ranks: 1,
            },
            counts: Counts { dispatches, submits: 1, bytes: 100, flops: 0 },
            ms_range: Some(ms_range),
        };
        let gate = Gate { save: None, baseline: None, tolerance: 10 };
        let baseline = Baseline { gate: &gate, known: vec![entry(1, 20, [9.0, 10.0])], saved: Vec::new() };
        let passes = |new| baseline.complaints(&new).is_empty();
        assert!(passes(entry(1, 20, [10.9, 30.0])) && passes(entry(1, 19, [1.0, 2.0])));
        assert!(
            !passes(entry(1, 20, [11.1, 11.2]))
                && !passes(entry(1, 21, [1.0, 2.0]))
                && !passes(entry(2, 20, [1.0, 2.0]))
        );
    }
}
