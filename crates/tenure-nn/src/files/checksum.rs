//! A CRC-32C of a whole safetensors file, kept in its own metadata. Its digits count as zeros.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

pub(super) const KEY: &str = "tenure.crc32c";
pub(super) const BLANK: &str = "00000000";

/// The place of the digits, and what they should be.
fn compute(mut file: &File) -> io::Result<(u64, String)> {
    let (mut length, mut header) = ([0; 8], Vec::new());
    file.rewind()?;
    file.read_exact(&mut length)?;
    file.take(u64::from_le_bytes(length)).read_to_end(&mut header)?;
    // Within any other text of the header, these quotes would be escaped.
    let key = format!("\"{KEY}\":\"");
    let start =
        header.windows(key.len()).position(|window| window == key.as_bytes()).map_or(header.len(), |at| at + key.len());
    let digits =
        header.get_mut(start..start + BLANK.len()).ok_or_else(|| io::Error::other("its checksum is damaged"))?;
    digits.copy_from_slice(BLANK.as_bytes());
    let mut sum = crc32c::Crc32cWriter::new(io::sink());
    io::copy(&mut BufReader::with_capacity(1 << 18, length.chain(&header[..]).chain(file)), &mut sum)?;
    Ok(((length.len() + start) as u64, format!("{:08x}", sum.crc32c())))
}

/// Fills in the blank digits.
pub(super) fn seal(path: &Path) -> io::Result<()> {
    let mut file = File::options().read(true).write(true).open(path)?;
    let (place, digits) = compute(&file)?;
    file.seek(SeekFrom::Start(place))?;
    file.write_all(digits.as_bytes())
}

pub(super) fn verify(file: &File, stated: &str) -> io::Result<()> {
    match compute(file)?.1 == stated {
        true => Ok(()),
        false => {
            Err(io::Error::other("it does not match its checksum, so it was damaged or edited after it was saved"))
        }
    }
}
