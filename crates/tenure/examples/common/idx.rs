//! Images from IDX files, as Fashion-MNIST ships them.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;
use tenure::{Device, Tensor};

/// The most pixels or labels in one file.
const MAX_BYTES: usize = 1 << 28;

/// Labelled grey images.
pub struct Images {
    /// Rows and columns.
    pub size: [usize; 2],
    pub labels: Vec<u8>,
    pub pixels: Vec<u8>,
    pub white: f32,
}

impl Images {
    /// One row for each image, with pixels from 0 to 1.
    pub fn to_tensor(&self, device: &Device) -> Tensor {
        let pixels = self.pixels.iter().map(|&pixel| f32::from(pixel) / self.white).collect();
        Tensor::from_vec(pixels, [self.labels.len(), self.size[0] * self.size[1]], device)
    }
}

/// The training and test sets in a folder of gzipped IDX files.
pub fn read_folder(folder: &Path) -> Result<(Images, Images)> {
    let read = |split: &str| {
        let (image_file, label_file) = (
            folder.join(format!("{split}-images-idx3-ubyte.gz")),
            folder.join(format!("{split}-labels-idx1-ubyte.gz")),
        );
        let ([count, rows, columns], pixels) = read_idx(&image_file)?;
        let ([label_count], labels) = read_idx(&label_file)?;
        ensure!(
            count == label_count,
            "{} has {count} images, but {} has {label_count} labels",
            image_file.display(),
            label_file.display()
        );
        Ok(Images { size: [rows, columns], labels, pixels, white: 255.0 })
    };
    let (train, test) = (read("train")?, read("t10k")?);
    ensure!(
        train.size == test.size,
        "in {}, the training images are {:?} but the test images {:?}",
        folder.display(),
        train.size,
        test.size
    );
    Ok((train, test))
}

/// The sizes and bytes of an IDX file: two zeros, 8 for bytes, the rank, each size in big-endian, then the data.
fn read_idx<const RANK: usize>(path: &Path) -> Result<([usize; RANK], Vec<u8>)> {
    let read = || {
        let mut file = MultiGzDecoder::new(BufReader::new(File::open(path)?));
        let mut word = || {
            let mut bytes = [0; 4];
            file.read_exact(&mut bytes)
                .context("its header is cut off, or it is not gzipped")
                .map(|()| u32::from_be_bytes(bytes) as usize)
        };
        ensure!(word()? == 0x800 + RANK, "it is not an IDX file of bytes with {RANK} dims");
        let mut sizes = [0; RANK];
        for size in &mut sizes {
            *size = word()?;
        }
        let expected = sizes.iter().fold(1usize, |product, &size| product.saturating_mul(size));
        ensure!(
            (1..=MAX_BYTES).contains(&expected),
            "its sizes, {sizes:?}, must multiply to between 1 and {MAX_BYTES}"
        );
        let mut bytes = Vec::new();
        file.take(expected as u64 + 1).read_to_end(&mut bytes).context("it is cut off or damaged")?;
        ensure!(bytes.len() >= expected, "it is cut off: it has {} of {expected} bytes", bytes.len());
        ensure!(bytes.len() == expected, "it has more than the {expected} bytes that its header names");
        Ok((sizes, bytes))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::write::GzEncoder;

    use super::*;

    fn gzipped(header: &[u32], data: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        header.iter().for_each(|word| encoder.write_all(&word.to_be_bytes()).unwrap());
        encoder.write_all(data).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn a_missing_or_damaged_file_is_refused_by_name() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, bytes: &[u8]| std::fs::write(folder.path().join(name), bytes).unwrap();
        let images = gzipped(&[0x803, 2, 2, 3], &[7; 12]);
        write("train-images-idx3-ubyte.gz", &images);
        ["train", "t10k"]
            .into_iter()
            .for_each(|split| write(&format!("{split}-labels-idx1-ubyte.gz"), &gzipped(&[0x801, 2], &[0, 1])));

        let name = "t10k-images-idx3-ubyte.gz";
        let assert_refused =
            || assert!(read_folder(folder.path()).is_err_and(|error| error.to_string().contains(name)));
        assert_refused();
        let lying = [
            gzipped(&[0x803, 2, 2, 3], &[7; 11]),
            gzipped(&[0x803, u32::MAX, u32::MAX, 3], &[]),
            gzipped(&[0x803, 1, 2, 3], &[7; 6]),
        ];
        for bytes in (0..images.len()).map(|cut| &images[..cut]).chain(lying.iter().map(Vec::as_slice)) {
            write(name, bytes);
            assert_refused();
        }
        write(name, &images);
        assert_eq!(read_folder(folder.path()).unwrap().1.size, [2, 3]);
    }
}
