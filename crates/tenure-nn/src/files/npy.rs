//! NumPy's `.npy` files. This needs the feature `npy`.
//!
//! ```
//! # use tenure::prelude::*;
//! # let folder = tempfile::tempdir().unwrap();
//! let (path, device) = (folder.path().join("eye.npy"), Device::best()?);
//! tenure::npy::save(&path, &Tensor::eye(3, &device))?;
//! assert_eq!(tenure::npy::load(&path, &device)?.shape()?, [3, 3]);
//! # Ok::<(), tenure::Error>(())
//! ```

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use half::f16;
use npyz::{AutoSerialize, Deserialize, NpyFile, Order, TypeChar, WriterBuilder};
use tenure_core::{DType, Device, Element, Result, Tensor, as_op};

use super::file_error;
use super::replace::replace;

/// More than the header of any array of numbers takes.
const MAX_HEADER_BYTES: usize = 4096;

type Source = NpyFile<BufReader<File>>;

/// `npyz` believes a header's length, parses nested brackets in exponential time, and multiplies sizes unchecked.
fn check_header(start: &[u8]) -> io::Result<()> {
    let text = match start.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, low, high, ref rest @ ..]) | Some(&[2 | 3, _, low, high, 0, 0, ref rest @ ..]) => {
            rest.get(..u16::from_le_bytes([low, high]).into())
        }
        _ => None,
    };
    let text = text.ok_or_else(|| {
        io::Error::other("it is not a .npy file (unzip a .npz first), or its header is cut off or too long")
    })?;
    if text.iter().filter(|byte| b"([{".contains(byte)).count() > 2 {
        return Err(io::Error::other("its elements are records, not numbers"));
    }
    let shape = String::from_utf8_lossy(text.rsplit(|byte| b"([".contains(byte)).next().unwrap_or_default());
    let sizes =
        shape.split([')', ']']).next().unwrap_or_default().split(',').map(str::trim).filter(|size| !size.is_empty());
    let count =
        sizes.map(|size| size.parse::<i32>().ok()).try_fold(1i32, |count, size| count.checked_mul(size?.max(1)));
    count
        .map(drop)
        .ok_or_else(|| io::Error::other(format!("its shape is damaged, or has more than {} elements", i32::MAX)))
}

fn read<S: Deserialize, T: Element>(
    file: Source,
    convert: impl Fn(S) -> Option<T>,
    device: &Device,
) -> io::Result<Tensor> {
    let mut shape: Vec<_> = file.shape().iter().map(|&size| size as usize).collect();
    let mut dims: Vec<_> = (0..shape.len()).collect();
    if file.order() == Order::Fortran {
        shape.reverse();
        dims.reverse();
    }
    let element = |stored: io::Result<S>| convert(stored?).ok_or_else(|| io::Error::other("a number does not fit i32"));
    let elements = file.data().map_err(io::Error::other)?.map(element).collect::<io::Result<_>>()?;
    Ok(Tensor::from_vec(elements, shape, device).permute(dims).contiguous().detach())
}

fn read_file(path: &Path, device: &Device) -> io::Result<Tensor> {
    let (mut file, mut start) = (BufReader::new(super::open(path)?), Vec::new());
    file.by_ref().take(MAX_HEADER_BYTES as u64).read_to_end(&mut start)?;
    check_header(&start)?;
    file.rewind()?;
    let header = npyz::NpyHeader::from_reader(&mut file)?;
    let unsupported =
        || io::Error::other(format!("its elements are {}, which no tensor holds", header.dtype().descr()));
    let npyz::DType::Plain(stored) = header.dtype() else { return Err(unsupported()) };
    let (named, found) =
        (header.len().saturating_mul(stored.size_field()), file.get_ref().metadata()?.len() - file.stream_position()?);
    macro_rules! elements {
        ($($kind:ident $size:literal => $convert:expr,)*) => {
            match (stored.type_char(), stored.size_field()) {
                $((TypeChar::$kind, $size) if named == found => read(NpyFile::with_header(header, file), $convert, device),)*
                $((TypeChar::$kind, $size))|* => {
                    Err(io::Error::other(format!("its header names {named} bytes of data, but it has {found}")))
                }
                _ => Err(unsupported()),
            }
        };
    }
    fn int<S: TryInto<i32>>(stored: S) -> Option<i32> {
        stored.try_into().ok()
    }
    elements! {
        Bool 1 => Some::<bool>, Float 2 => Some::<f16>, Float 4 => Some::<f32>, Float 8 => |double: f64| Some(double as f32),
        Int 1 => int::<i8>, Int 2 => int::<i16>, Int 4 => int::<i32>, Int 8 => int::<i64>,
        Uint 1 => int::<u8>, Uint 2 => int::<u16>, Uint 4 => int::<u32>, Uint 8 => int::<u64>,
    }
}

/// The array in a file, in either order and of either endianness. `float64` is rounded to `f32`, and integers of every
/// size become `i32`, which they must fit.
#[track_caller]
pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<Tensor> {
    let path = path.as_ref();
    as_op("npy::load", || {
        let tensor = read_file(path, device).map_err(|error| file_error("read", path, error))?;
        tensor.check().map(|()| tensor).map_err(|error| error.within(path.display()))
    })
}

fn write<T: Element + AutoSerialize>(tensor: &Tensor, path: &Path) -> Result<()> {
    let (shape, elements) =
        (Vec::from_iter(tensor.shape()?.into_iter().map(|size| size as u64)), tensor.to_vec::<T>()?);
    let write = |draft: &Path| {
        let mut file = BufWriter::new(File::create(draft)?);
        let mut writer = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(&mut file).begin_nd()?;
        writer.extend(elements)?;
        writer.finish().and_then(|()| file.flush())
    };
    replace(path, |draft| write(draft).map_err(|error| file_error("write", path, error)))
}

/// Writes `tensor` in its own dtype. The file replaces any old one only once it is whole.
#[track_caller]
pub fn save(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    as_op("npy::save", || match tensor.dtype()? {
        DType::Bool => write::<bool>(tensor, path.as_ref()),
        DType::I32 => write::<i32>(tensor, path.as_ref()),
        DType::F16 => write::<f16>(tensor, path.as_ref()),
        _ => write::<f32>(tensor, path.as_ref()),
    })
}
