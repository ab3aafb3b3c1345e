//! Keeps the driver's compiled pipelines from one run to the next. Metal and DirectX do that by themselves.
//!
//! It only saves time, so a file that cannot be read or written is passed over.

use std::hash::BuildHasher;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustc_hash::FxBuildHasher;

use crate::queue::Queue;

/// A cache that has grown past this is cut off when read, and so starts afresh.
const MAX_BYTES: u64 = 128 << 20;

pub(crate) struct DiskCache {
    pub raw: wgpu::PipelineCache,
    path: PathBuf,
    /// Time spent compiling since the last save, and the time that that took.
    unsaved: Duration,
    saving: Duration,
}

fn checksum(data: &[u8]) -> [u8; 8] {
    FxBuildHasher.hash_one(data).to_le_bytes()
}

/// The data in the file, if it is whole. Drivers trust what they are given.
fn read(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path).ok()?.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    let (sum, data) = bytes.split_first_chunk()?;
    (*sum == checksum(data)).then(|| data.to_vec())
}

impl DiskCache {
    #[allow(unsafe_code, reason = "wgpu cannot check a driver's data")]
    pub fn open(queue: &Queue, folder: &Path) -> Option<Self> {
        let has_feature = queue.device.features().contains(wgpu::Features::PIPELINE_CACHE);
        let path = folder.join(wgpu::util::pipeline_cache_key(&queue.device.adapter_info()).filter(|_| has_feature)?);
        let data = read(&path);
        let descriptor = wgpu::PipelineCacheDescriptor { label: None, data: data.as_deref(), fallback: true };
        // SAFETY: the checksum shows that this is what `get_data` gave, and wgpu passes over that of another driver.
        let raw = queue.checked(|| unsafe { queue.device.create_pipeline_cache(&descriptor) }).ok()?;
        Some(Self { raw, path, unsaved: Duration::ZERO, saving: Duration::ZERO })
    }

    /// Saves once that is cheap beside the compiles that it would spare.
    pub fn note_compile(&mut self, time: Duration) {
        self.unsaved += time;
        if self.unsaved > 20 * self.saving {
            let start = Instant::now();
            let _ = self.save();
            (self.unsaved, self.saving) = (Duration::ZERO, start.elapsed());
        }
    }

    fn save(&self) -> io::Result<()> {
        let (Some(folder), Some(data)) = (self.path.parent(), self.raw.get_data()) else { return Ok(()) };
        std::fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&[&checksum(&data), data.as_slice()].concat())?;
        Ok(draft.persist(&self.path).map(drop)?)
    }
}

impl Drop for DiskCache {
    fn drop(&mut self) {
        if !self.unsaved.is_zero() {
            let _ = self.save();
        }
    }
}
