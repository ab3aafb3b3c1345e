use std::io;

use anyhow::Result;
use flate2::read::MultiGzDecoder;

use crate::idx::Images;

/// E. Alpaydin and C. Kaynak, Optical Recognition of Handwritten Digits, UCI Machine Learning Repository, as shipped by
/// scikit-learn (BSD-3-Clause). Each line has 64 pixels from 0 to 16 and then the digit.
const DIGITS: &[u8] = include_bytes!("digits.csv.gz");

/// The training and test sets of the embedded digits. Every fifth is for testing.
pub fn digits() -> Result<(Images, Images)> {
    let mut sets = [(); 2].map(|()| Images { size: [8, 8], labels: Vec::new(), pixels: Vec::new(), white: 16.0 });
    for (number, line) in io::read_to_string(MultiGzDecoder::new(DIGITS))?.lines().enumerate() {
        let set = &mut sets[usize::from(number % 5 == 0)];
        set.pixels.extend(line.split(',').map(str::parse).collect::<Result<Vec<u8>, _>>()?);
        set.labels.extend(set.pixels.pop());
    }
    Ok(sets.into())
}

#[test]
fn the_digits_are_all_there() {
    let (train, test) = digits().unwrap();
    assert_eq!((train.labels.len() + test.labels.len(), test.pixels.len()), (1797, test.labels.len() * 64));
}
