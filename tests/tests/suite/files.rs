//! Saves that are cut short, and files and texts that are damaged.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use fastrand::Rng;
use tenure::prelude::*;
use tenure::{Result, einsum, npy};
use tenure_tests::{SAVED_ELEMENTS, device, noise, rounds, values};

const SAVER: &str = env!("CARGO_BIN_EXE_tenure-saver");

/// Opens what the saver wrote, and asserts that it is all of one save.
fn assert_whole(path: &Path, device: &Device) {
    let (mut weight, mut number) = (Tensor::zeros([SAVED_ELEMENTS], device), 0.0);
    Checkpoint::new().module("weight", &mut weight).value("number", &mut number).load(path).unwrap();
    assert!(number >= 1.0 && values(&weight).unwrap().iter().all(|&found| found == number));
}

#[test]
fn a_save_that_is_killed_leaves_the_last_checkpoint_and_no_pile_of_drafts() {
    let (device, folder, mut rng) = (device(), tempfile::tempdir().unwrap(), Rng::with_seed(0));
    let (path, mut drafts_seen) = (folder.path().join("run"), 0);
    for _ in 0..rounds(12, 300) {
        let mut saver = Command::new(SAVER).arg(&path).stdout(Stdio::piped()).spawn().unwrap();
        let mut saves = BufReader::new(saver.stdout.take().unwrap()).lines();
        saves.next().unwrap().unwrap();
        std::thread::sleep(std::time::Duration::from_micros(rng.u64(..50_000)));
        saver.kill().and_then(|()| saver.wait()).unwrap();
        assert_whole(&path, &device);
        let drafts = folder
            .path()
            .read_dir()
            .unwrap()
            .filter(|entry| entry.as_ref().unwrap().path().join("draft").exists())
            .count();
        assert!(drafts <= 1);
        drafts_seen += drafts;
    }
    assert!(drafts_seen > 0, "no kill fell within a save");
}

#[test]
#[cfg(unix)]
fn a_save_that_finds_no_room_says_so_and_leaves_the_last_checkpoint() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir().unwrap());
    let path = folder.path().join("run");
    Checkpoint::new()
        .module("weight", &mut Tensor::ones([SAVED_ELEMENTS], &device))
        .value("number", &mut 1.0)
        .save(&path)?;
    // In blocks of 512 bytes: none at all, within the data, and all but its last bytes.
    for blocks in [0, 100, SAVED_ELEMENTS / 128] {
        let script = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" \"$1\"");
        let output = Command::new("sh")
            .args(["-c", &script, SAVER])
            .arg(&path)
            .env("MESA_SHADER_CACHE_DISABLE", "true")
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && text.contains(&format!("cannot write {}", path.display())),
            "{output:?}"
        );
        assert_whole(&path, &device);
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
    Ok(())
}

/// `bytes` with a flipped bit, a cut, or a number or a bracket put in. A length at `length_at` is kept true.
fn mutated(bytes: &[u8], rng: &mut Rng, length_at: usize) -> Vec<u8> {
    const PIECES: [&str; 12] =
        ["0", "-1", "99", "4294967296", "18446744073709551615", "1e99", "null", "[", "{", "\\\"", ",", ""];
    let (mut bytes, length) = (bytes.to_vec(), u16::from_le_bytes([bytes[length_at], bytes[length_at + 1]]));
    let at = rng.usize(..bytes.len());
    match rng.u8(..4) {
        0 => bytes[at] ^= 1 << rng.u8(..8),
        1 => bytes.truncate(at),
        _ => {
            let digits: Vec<_> = (10..usize::from(length)).filter(|&at| bytes[at].is_ascii_digit()).collect();
            let (at, piece) = (*rng.choice(&digits).unwrap(), rng.choice(PIECES).unwrap());
            bytes.splice(at..=at, piece.bytes());
            bytes[length_at..][..2].copy_from_slice(&(length + piece.len() as u16 - 1).to_le_bytes());
        }
    }
    bytes
}

#[test]
fn a_damaged_checkpoint_is_refused_by_name_and_a_lying_one_does_no_harm() -> Result<()> {
    let (device, file, mut rng) = (device(), tempfile::NamedTempFile::new().unwrap(), Rng::with_seed(0));
    let mut model = Linear::new(3, 2, &device);
    let (mut adam, mut scaler) =
        (Adam::new(model.parameters(), 0.1)?.with_schedule(Schedule::cosine(9, 0.0))?, GradScaler::new(true, &device));
    let mut loader = Loader::new(noise(&[10, 3], &device), 4)?;
    macro_rules! checkpoint {
        () => {
            Checkpoint::new()
                .module("model", &mut model)
                .optimizer("adam", &mut adam)
                .scaler("scaler", &mut scaler)
                .loader("data", &mut loader)
        };
    }
    scaler.backward(&model.forward(&noise(&[4, 3], &device)).mean_all()).and_then(|()| scaler.step(&mut adam))?;
    checkpoint!().save(&file)?;
    let sealed = std::fs::read(&file).unwrap();
    // Without its checksum, the damage reaches the parsers.
    let key = sealed.windows(6).position(|window| window == b"crc32c").unwrap();
    let unsealed = [&sealed[..key], b"x", &sealed[key + 1..]].concat();
    for round in 0..rounds(1500, 100_000) {
        let bytes = mutated(if round % 2 == 0 { &sealed } else { &unsealed }, &mut rng, 0);
        std::fs::write(&file, &bytes).unwrap();
        match checkpoint!().load(&file) {
            Err(error) => assert!(error.to_string().contains(file.path().to_str().unwrap()), "{error}"),
            Ok(()) => {
                assert!(bytes == sealed || !bytes.windows(13).any(|window| window == b"tenure.crc32c"));
                for batch in loader.epoch() {
                    adam.zero_grad();
                    scaler.backward(&model.forward(&batch?).mean_all()).and_then(|()| scaler.step(&mut adam))?;
                }
            }
        }
    }
    Ok(())
}

#[test]
fn a_damaged_npy_file_is_refused_by_name_or_read_whole() -> Result<()> {
    let (device, file, mut rng) = (device(), tempfile::NamedTempFile::new().unwrap(), Rng::with_seed(0));
    npy::save(&file, &noise(&[3, 2], &device))?;
    let good = std::fs::read(&file).unwrap();
    for _ in 0..rounds(2000, 200_000) {
        std::fs::write(&file, mutated(&good, &mut rng, 8)).unwrap();
        match npy::load(&file, &device) {
            Err(error) => assert!(error.to_string().contains(file.path().to_str().unwrap()), "{error}"),
            Ok(tensor) => assert_eq!(tensor.numel()?, 6),
        }
    }
    Ok(())
}

#[test]
fn any_equation_gives_an_error_or_the_sum_of_its_products() -> Result<()> {
    const PIECES: [&str; 12] = ["i", "j", "k", "i", "j", "Z", ",", "->", "...", " ", ".", "é"];
    let (device, mut rng, mut accepted) = (device(), Rng::with_seed(0), 0);
    for _ in 0..rounds(4000, 300_000) {
        let equation: String = (0..rng.usize(..9)).map(|_| rng.choice(PIECES).unwrap()).collect();
        let operands: Vec<_> = equation.split(',').map(|_| Tensor::ones(vec![2; rng.usize(..4)], &device)).collect();
        let result = einsum(&equation, &operands.iter().collect::<Vec<_>>());
        // Each letter has two values, and so has each dim under `...`.
        let letters = |text: &str| text.chars().filter(char::is_ascii_alphabetic).collect::<Vec<_>>();
        if result.check().is_ok() && {
            accepted += 1;
            accepted % 8 == 0
        } {
            let terms = equation.split("->").next().unwrap().split(',').zip(&operands);
            let spare = terms.map(|(term, operand)| operand.dim().unwrap() - letters(term).len()).max().unwrap();
            let labels = std::collections::BTreeSet::from_iter(letters(&equation)).len() + spare;
            assert_eq!(values(&result)?.iter().sum::<f64>(), f64::from(1 << labels), "{equation:?}");
        }
    }
    assert!(accepted > 100);
    Ok(())
}
