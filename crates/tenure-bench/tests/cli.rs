//! The runner as its users call it.

use std::process::Command;

/// The exit status, and what it printed.
fn bench(folder: &tempfile::TempDir, arguments: &str) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_tenure-bench"))
        .args(arguments.split(' '))
        .current_dir(folder)
        .output()
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_sweep_gives_json_a_page_and_a_baseline() {
    let folder = tempfile::tempdir().unwrap();
    let (status, text) = bench(&folder, "run tagger --batch 1,4 --seconds 0 --json --html page.html --save base.json");
    let reports: Vec<serde_json::Value> = text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    assert_eq!((status, reports.len()), (0, 2), "{text}");
    for (report, batch) in reports.iter().zip([1, 4]) {
        let number = |key: &str| report.pointer(key).and_then(serde_json::Value::as_f64).unwrap();
        assert!(report["batch"] == batch && report["submits"].as_u64() >= Some(1) && number("/shares/bandwidth") > 0.0);
        assert!(number("/ms_low") <= number("/ms") && number("/ms") <= number("/ms_high"));
    }
    let page = std::fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert_eq!((page.matches("<svg").count(), page.matches("<th>tagger").count()), (1, 2));
    assert_eq!(bench(&folder, "run tagger --batch 4 --seconds 0 --baseline base.json --tolerance 1000000").0, 0);
}

#[test]
fn the_exit_status_tells_a_regression_from_a_mistake() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("base.json");
    assert_eq!(bench(&folder, "estimate matmul --save base.json").0, 0);
    let saved = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, format!("\u{feff}{}", saved.replace('\n', "\r\n"))).unwrap();
    assert_eq!(bench(&folder, "estimate matmul --baseline base.json").0, 0);
    std::fs::write(&path, saved.replace("\"dispatches\":1", "\"dispatches\":0")).unwrap();
    let cases = [
        ("estimate matmul --baseline base.json", 1, "1 dispatches, from 0"),
        ("estimate vae --baseline base.json", 1, "no result for"),
        ("estimate vae --baseline missing.json", 2, "missing.json"),
        ("run nothing", 2, "no workload \"nothing\""),
        ("run vae --batch 0", 2, "--batch"),
    ];
    for (arguments, wanted, cause) in cases {
        let (status, text) = bench(&folder, arguments);
        assert!(status == wanted && text.contains(cause), "{arguments}: {text}");
    }
}
