//! Replays conformance files through tenure's public API.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tenure::{Device, DeviceOptions};
use tenure_tests::conformance;

/// Replays conformance cases, one JSON object a line. Any failure, an unknown op included, makes the exit status 1.
#[derive(Parser)]
struct Arguments {
    /// The files of cases.
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Runs only the cases whose names contain this.
    #[arg(long, default_value = "")]
    filter: String,
}

fn main() -> anyhow::Result<ExitCode> {
    let arguments = Arguments::parse();
    let options = DeviceOptions::from_env()?;
    let devices = [Device::open(&options)?, Device::open(&options)?];
    println!("on {}", devices[0].info().name);
    let (mut passed, mut failed) = (0, 0);
    for file in &arguments.files {
        let outcome = conformance::run_file(file, &devices, |case| case.name.contains(&arguments.filter));
        outcome.failures.iter().for_each(|failure| println!("FAILED {failure}"));
        (passed, failed) = (passed + outcome.passed, failed + outcome.failures.len());
    }
    if passed + failed == 0 {
        println!("the files have no case to run");
    }
    println!("{passed} passed, {failed} failed");
    Ok(if failed == 0 && passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
