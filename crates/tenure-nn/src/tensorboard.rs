//! Scalars for TensorBoard. This needs the feature `tensorboard`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use prost::Message;
use tenure_core::{Result, as_op};

use crate::files::file_error;

/// The fields of TensorFlow's `Event` that scalars need.
#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(uint64, tag = "2")]
    step: u64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, required, tag = "1")]
    value: Scalar,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    /// Optional, or a zero would be left out and read as no value.
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// Writes scalars to a new event file in a folder. Each is in the file as soon as it is added.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// let mut writer = tenure::tensorboard::SummaryWriter::new(folder.path().join("runs/first"))?;
/// writer.add_scalar("loss/train", 0.25, 100)?;
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Debug)]
pub struct SummaryWriter {
    file: File,
    path: PathBuf,
}

impl SummaryWriter {
    /// Makes `folder` if need be. Earlier event files stay, and TensorBoard shows them all as one run.
    #[track_caller]
    pub fn new(folder: impl AsRef<Path>) -> Result<Self> {
        let (folder, wall_time) = (folder.as_ref(), now());
        let create = || {
            std::fs::create_dir_all(folder)?;
            // TensorBoard reads the files in the order of their names.
            let prefix = format!("events.out.tfevents.{wall_time:.6}.");
            let open = |path: &Path| File::create_new(path);
            Ok(tempfile::Builder::new().prefix(&prefix).make_in(folder, open)?.keep()?)
        };
        as_op("SummaryWriter::new", || {
            let (file, path) = create().map_err(|error: std::io::Error| file_error("write to", folder, error))?;
            let mut writer = Self { file, path };
            writer.append(Event { wall_time, file_version: Some("brain.Event:2".into()), ..Event::default() })?;
            Ok(writer)
        })
    }

    /// Adds one point to the chart named `tag`. It is stored as an `f32`.
    #[track_caller]
    pub fn add_scalar(&mut self, tag: &str, value: impl Into<f64>, step: u64) -> Result<()> {
        let summary = Some(Summary { value: Scalar { tag: tag.into(), simple_value: Some(value.into() as f32) } });
        as_op("add_scalar", || self.append(Event { wall_time: now(), step, summary, file_version: None }))
    }

    /// A record is its length and then its bytes, each followed by a masked CRC.
    fn append(&mut self, event: Event) -> Result<()> {
        let crc = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
        let data = event.encode_to_vec();
        let length = (data.len() as u64).to_le_bytes();
        let record = [&length[..], &crc(&length), &data, &crc(&data)].concat();
        self.file.write_all(&record).map_err(|error| file_error("write", &self.path, error))
    }
}
