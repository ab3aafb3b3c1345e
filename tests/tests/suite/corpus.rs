//! The conformance runner, and the corpus where it is present.

use std::path::Path;
use std::process::Command;

use tenure::{DeviceClass, DeviceOptions};
use tenure_tests::conformance::run_file;
use tenure_tests::{device_with, rounds};

fn passes(one_in: usize, change: fn(&mut DeviceOptions)) {
    let devices = [device_with(change), device_with(change)];
    let files = Path::new(env!("CORPUS")).read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|path| path.extension().is_some_and(|extension| extension == "jsonl")).collect();
    assert!(!files.is_empty());
    for file in files {
        let rng = std::cell::RefCell::new(fastrand::Rng::with_seed(1));
        let outcome = run_file(&file, &devices, |_| rng.borrow_mut().usize(..one_in) == 0);
        assert!(outcome.passed > 0 && outcome.failures.is_empty(), "{}: {:#?}", file.display(), outcome.failures);
    }
}

#[test]
#[cfg_attr(not(has_corpus), ignore = "the corpus is not beside the project")]
fn the_corpus_passes() {
    passes(1, |_| {});
}

#[test]
#[cfg_attr(not(has_corpus), ignore = "the corpus is not beside the project")]
fn a_sample_passes_with_the_gpu_kernels() {
    passes(rounds(5, 1), |options| options.kernels = Some(DeviceClass::Gpu));
}

#[test]
#[cfg_attr(not(has_corpus), ignore = "the corpus is not beside the project")]
fn a_sample_passes_with_the_adapters_limits() {
    passes(5, |_| {});
}

#[test]
#[cfg_attr(not(has_corpus), ignore = "the corpus is not beside the project")]
fn a_sample_passes_with_default_limits() {
    passes(rounds(5, 1), |options| options.portable_limits = true);
}

#[test]
#[cfg_attr(not(has_corpus), ignore = "the corpus is not beside the project")]
fn a_sample_passes_with_guards() {
    passes(rounds(16, 1), |options| options.guarded = true);
}

/// The exit status and last line of the runner on a file with this text.
fn run_binary(text: &str) -> (bool, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_tenure-conformance")).arg(file.path()).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap().lines().last().unwrap().to_owned())
}

fn case(op: &str, wanted: f32) -> String {
    let steps = serde_json::json!([
        {"op": "tensor", "args": {"shape": [], "dtype": "f32", "values": [2], "requires_grad": false}, "out": ["x"]},
        {"op": op, "args": {"input": "x"}, "out": ["y"]},
        {"op": "expect", "out": [], "args":
            {"tensor": "y", "shape": [], "dtype": "f32", "values": [wanted], "rtol": 0, "atol": 0,
             "requires_grad": null, "is_leaf": null}},
    ]);
    serde_json::json!({"name": op, "steps": steps}).to_string()
}

#[test]
fn the_runner_reads_a_file_as_editors_save_it() {
    assert_eq!(
        run_binary(&format!("\u{feff}{}\r\n\r\n{}", case("neg", -2.0), case("square", 4.0))),
        (true, "2 passed, 0 failed".into())
    );
}

#[test]
fn a_wrong_value_an_unknown_op_and_a_broken_line_each_fail() {
    let text = [case("neg", -2.0), case("neg", 2.0), case("levitate", 2.0), "{\"name\":".into()].join("\n");
    assert_eq!(run_binary(&text), (false, "1 passed, 3 failed".into()));
}
