//! Jobs under `mpirun`, on this machine's shared memory alone.

use std::path::Path;
use std::process::{Command, Output};

const RANK: &str = env!("CARGO_BIN_EXE_tenure-rank");

fn launch(ranks: usize, folder: &Path, arguments: &[&str]) -> Output {
    let mut command = Command::new(if ranks == 1 { RANK } else { "mpirun" });
    if ranks > 1 {
        let local = ["--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"];
        command.args(local).args([
            "--allow-run-as-root",
            "--oversubscribe",
            "--timeout",
            "120",
            "-n",
            &ranks.to_string(),
            RANK,
        ]);
    }
    command.arg(folder).args(arguments).output().expect("mpirun is installed")
}

/// The mean loss, the loss scale and the weights, which must have the same bits on all ranks.
fn resume(ranks: usize, folder: &Path, arguments: &[&str]) -> Vec<f64> {
    let output = launch(ranks, folder, arguments);
    assert!(output.status.success(), "{output:?}");
    let read = |rank| serde_json::from_slice(&std::fs::read(folder.join(format!("rank-{rank}"))).unwrap()).unwrap();
    let mut results: Vec<(Vec<f64>, f32)> = (0..ranks).map(read).collect();
    let (numbers, draw) = results.swap_remove(0);
    assert!(results.iter().all(|other| other.0 == numbers), "the ranks have different weights");
    assert!(results.iter().all(|other| other.1 != draw), "the ranks draw the same random numbers");
    numbers
}

fn train(ranks: usize, arguments: &[&str]) -> Vec<f64> {
    resume(ranks, tempfile::tempdir().unwrap().path(), arguments)
}

fn distance(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
}

#[test]
fn two_and_four_ranks_give_the_weights_of_one_process_with_the_whole_batch() {
    let alone = train(1, &[]);
    assert!(distance(&alone[2..], &train(1, &["--steps", "1"])[2..]) > 0.01, "it learns");
    for (ranks, arguments) in [(2, &[][..]), (4, &[]), (4, &["--ahead"])] {
        let gap = distance(&train(ranks, arguments), &alone);
        assert!(gap < 1e-5, "{ranks} ranks are {gap} away");
    }
    let gap = distance(&train(3, &["--f16-wire"]), &alone);
    assert!((1e-7..1e-3).contains(&gap), "f16 is {gap} away");
}

#[test]
fn the_same_ranks_resume_bit_for_bit_with_dropout_and_batch_norm() {
    let folder = tempfile::tempdir().unwrap();
    resume(2, folder.path(), &["--noisy", "--steps", "4"]);
    assert_eq!(
        resume(2, folder.path(), &["--noisy", "--steps", "8"])[1..],
        train(2, &["--noisy", "--steps", "8"])[1..]
    );
}

#[test]
fn an_overflow_on_one_rank_skips_the_step_on_all() {
    let alone = train(1, &["--mishap", "overflow"]);
    assert!(distance(&alone[2..], &train(1, &[])[2..]) > 1e-3 && alone[1] == 32768.0);
    for (wire, tolerance) in [(&[][..], 1e-5), (&["--f16-wire"], 1e-3)] {
        assert!(distance(&train(2, &[&["--mishap", "overflow"], wire].concat()), &alone) < tolerance);
    }
}

#[test]
fn a_rank_that_goes_wrong_ends_the_job_with_the_cause_and_other_ranks_resume() {
    let alone = train(1, &[]);
    let mishaps = [
        ("model", "\"unused\" is [6] of f32 on rank 1, but [5] of f32 on rank 0", 1),
        ("rate", "different learning rates", 1),
        ("error", "the cause of the failure", 3),
        ("panic", "the cause of the failure", 1),
        ("kill", "signal 9", 4),
        ("stall", "waited 1s for the others", 1),
        ("weights", "\"rare\" was written outside a step", 1),
        ("batch", "different numbers of batches", 1),
        ("index", "an index is outside 0..30", 1),
    ];
    for (mishap, cause, ranks) in mishaps {
        let folder = tempfile::tempdir().unwrap();
        let output = launch(2, folder.path(), &["--mishap", mishap]);
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(!output.status.success() && text.contains(cause) && !text.contains("time limit"), "{mishap}: {text}");
        assert_eq!(folder.path().join("checkpoint").exists(), mishap != "model");
        assert!(distance(&resume(ranks, folder.path(), &[])[2..], &alone[2..]) < 1e-5, "{mishap}");
    }
}

#[test]
fn tasks_of_slurm_that_mpi_does_not_connect_are_refused() {
    let output = Command::new(RANK).arg("unused").env("SLURM_STEP_NUM_TASKS", "2").output().unwrap();
    assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains("--mpi=pmix"));
}
