//! Reads and writes one safetensors file, a tensor at a time.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, View};
use tenure_core::{DType, Error, Result, Tensor, ensure};

use super::replace::replace;
use super::{checksum, file_error};
use crate::nn::Named;

/// The longest header that the format's own reader takes.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;

/// A tensor that is brought to the host only when its turn to be written comes.
struct Outgoing<'a> {
    tensor: &'a Tensor,
    dtype: Dtype,
    shape: Vec<usize>,
    /// The writer has no way to hear of an error.
    failure: &'a RefCell<Option<Error>>,
}

impl View for Outgoing<'_> {
    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        let bytes = match self.dtype {
            Dtype::BOOL => self.tensor.to_vec::<bool>().map(|flags| flags.into_iter().map(u8::from).collect()),
            Dtype::I64 => self
                .tensor
                .to_vec::<i32>()
                .map(|ints| ints.into_iter().flat_map(|int| i64::from(int).to_le_bytes()).collect()),
            Dtype::F16 => self.tensor.to_vec().map(|halves| halves.into_iter().flat_map(f16::to_le_bytes).collect()),
            _ => self.tensor.to_vec::<f32>().map(|floats| floats.into_iter().flat_map(f32::to_le_bytes).collect()),
        };
        Cow::Owned(bytes.unwrap_or_else(|error| {
            self.failure.borrow_mut().get_or_insert(error);
            vec![0; self.data_len()]
        }))
    }

    fn data_len(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.bitsize() / 8
    }
}

/// Replaces the file only once all of the new one is on the disk.
pub(crate) fn save(tensors: &[Named], mut metadata: HashMap<String, String>, path: &Path) -> Result<()> {
    let _span = tracing::info_span!("save", path = %path.display()).entered();
    let (failure, mut outgoing, mut devices) = (RefCell::new(None), BTreeMap::new(), Vec::new());
    for Named { name, tensor } in tensors {
        let dtype = match tensor.dtype()? {
            DType::Bool => Dtype::BOOL,
            DType::I32 => Dtype::I64,
            DType::F16 => Dtype::F16,
            _ => Dtype::F32,
        };
        let is_new =
            outgoing.insert(name, Outgoing { tensor, dtype, shape: tensor.shape()?, failure: &failure }).is_none();
        ensure!(is_new, Argument, "two tensors are named {name:?}");
        ensure!(name != "__metadata__", Argument, "safetensors keeps the name {name:?} for itself");
        let device = tensor.device()?;
        if !devices.contains(&device) {
            device.synchronize()?;
            devices.push(device);
        }
    }
    let is_sealed = metadata.contains_key(checksum::KEY);
    metadata.insert("format".into(), "pt".into());
    replace(path, |draft| {
        safetensors::serialize_to_file(outgoing, Some(metadata), draft)
            .map_err(|error| file_error("write", path, error))?;
        failure.take().map_or(Ok(()), Err)?;
        if is_sealed { checksum::seal(draft).map_err(|error| file_error("write", path, error)) } else { Ok(()) }
    })
}

/// A file whose header has been read and checked.
pub(super) struct Incoming {
    path: PathBuf,
    file: File,
    pub header: Metadata,
    data_start: u64,
}

impl Incoming {
    pub fn open(path: PathBuf) -> Result<Self> {
        let read = || -> Result<_, Box<dyn std::error::Error>> {
            let (mut file, mut length) = (super::open(&path)?, [0; 8]);
            let size = file.metadata()?.len();
            let header_bytes =
                if size < 8 { u64::MAX } else { file.read_exact(&mut length).map(|()| u64::from_le_bytes(length))? };
            if header_bytes > MAX_HEADER_BYTES.min(size.saturating_sub(8)) {
                return Err("it is not a safetensors file, or its header is cut off".into());
            }
            let mut text = vec![0; header_bytes as usize];
            file.read_exact(&mut text)?;
            let header: Metadata =
                serde_json::from_slice(&text).map_err(|error| format!("its header is damaged: {error}"))?;
            let (data_start, named) = (8 + header_bytes, header.data_len() as u64);
            if size - data_start != named {
                return Err(format!("its header names {named} bytes of data, but it has {}", size - data_start).into());
            }
            Ok(Self { path: path.clone(), file, header, data_start })
        };
        read().map_err(|cause| file_error("read", &path, cause))
    }

    /// One text of its metadata, or an empty one.
    pub fn text(&self, key: &str) -> &str {
        self.header.metadata().as_ref().and_then(|texts| texts.get(key)).map_or("", String::as_str)
    }

    /// Reads all of it, and fails unless it matches any checksum that it has.
    pub fn verify(&self) -> Result<()> {
        match self.text(checksum::KEY) {
            "" => Ok(()),
            stated => checksum::verify(&self.file, stated).map_err(|error| file_error("load", &self.path, error)),
        }
    }

    /// The tensor `name`, on the device of `like`.
    pub fn tensor(&self, name: &str, info: &TensorInfo, like: &Tensor) -> Result<Tensor> {
        fn decode<const N: usize, T>(bytes: &[u8], convert: impl Fn([u8; N]) -> T) -> Vec<T> {
            bytes.as_chunks().0.iter().copied().map(convert).collect()
        }
        let (mut file, mut bytes) = (&self.file, vec![0; info.data_offsets.1 - info.data_offsets.0]);
        let sought = file.seek(SeekFrom::Start(self.data_start + info.data_offsets.0 as u64));
        sought.and_then(|_| file.read_exact(&mut bytes)).map_err(|error| file_error("read", &self.path, error))?;
        let (shape, device) = (&info.shape, &like.device()?);
        let floats = match info.dtype {
            Dtype::BOOL => return Ok(Tensor::from_vec(decode(&bytes, |[byte]| byte != 0), shape, device)),
            Dtype::I32 => return Ok(Tensor::from_vec(decode(&bytes, i32::from_le_bytes), shape, device)),
            Dtype::I64 => {
                let ints: Result<_, _> =
                    decode(&bytes, |int| i32::try_from(i64::from_le_bytes(int))).into_iter().collect();
                let ints =
                    ints.map_err(|_| file_error("load", &self.path, format!("a number in {name:?} does not fit i32")))?;
                return Ok(Tensor::from_vec(ints, shape, device));
            }
            Dtype::F16 => decode(&bytes, |half| f16::from_le_bytes(half).to_f32()),
            Dtype::BF16 => decode(&bytes, |half| bf16::from_le_bytes(half).to_f32()),
            Dtype::F64 => decode(&bytes, |double| f64::from_le_bytes(double) as f32),
            _ => decode(&bytes, f32::from_le_bytes),
        };
        Ok(Tensor::from_vec(floats, shape, device))
    }
}

pub(super) fn can_hold(dtype: DType, stored: Dtype) -> bool {
    match stored {
        Dtype::BOOL => dtype == DType::Bool,
        Dtype::I32 | Dtype::I64 => dtype == DType::I32,
        Dtype::F16 | Dtype::BF16 | Dtype::F32 | Dtype::F64 => dtype.is_float(),
        _ => false,
    }
}
