use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

const MAX_BYTES: u64 = 1 << 28;

/// The text of a UTF-8 file, or of a UTF-16 one with a byte-order mark, with `\n` for every line ending.
pub fn read(path: &Path) -> Result<String> {
    let read = || {
        let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(File::open(path)?);
        let text = io::read_to_string(decoder.take(MAX_BYTES + 1))?;
        ensure!(text.len() as u64 <= MAX_BYTES, "it is longer than {MAX_BYTES} bytes");
        ensure!(!text.contains('\0'), "it holds NUL bytes, so it is no text, or UTF-16 without a byte-order mark");
        Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// `text` with no control character that could reach a terminal as a command.
#[allow(dead_code, reason = "not every example writes text")]
pub fn printable(text: impl Iterator<Item = char>) -> String {
    text.map(|found| if found.is_control() && !matches!(found, '\n' | '\t') { '\u{fffd}' } else { found }).collect()
}

#[test]
fn a_file_reads_alike_however_it_was_saved_or_is_refused_by_name() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |bytes: &[u8]| std::fs::write(&file, bytes).map_err(Into::into).and_then(|()| read(file.path()));
    let utf16: Vec<_> = "\u{feff}a\r\n\r\né\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in ["\u{feff}a\r\n\r\né\r\n".as_bytes(), "a\r\ré\r".as_bytes(), &utf16] {
        assert_eq!(read(bytes).unwrap(), "a\n\né\n");
    }
    for bytes in [b"caf\xe9", &b"a\0b\0"[..]] {
        assert!(read(bytes).unwrap_err().to_string().contains(file.path().to_str().unwrap()));
    }
}
