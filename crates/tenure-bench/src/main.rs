//! The headless benchmark runner.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use tenure::Device;
use tenure_bench::{WORKLOADS, measure};

/// Times tenure's workloads. WGPU_ADAPTER_NAME and WGPU_BACKEND choose the adapter.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Lists the adapters, the best first.
    Devices,
    /// Lists the workloads.
    List,
    /// Times one workload.
    Run {
        /// Which one.
        #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name)))]
        workload: String,
        /// Uses the size for software adapters.
        #[arg(long)]
        tiny: bool,
        /// Prints the report as one line of JSON.
        #[arg(long)]
        json: bool,
        /// About how long to time it for.
        #[arg(long, default_value = "5", value_parser = seconds)]
        seconds: Duration,
    },
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Devices => {
            let adapters = Device::adapters();
            if adapters.is_empty() {
                // Its error says what to install.
                Device::best()?;
            }
            for (position, info) in adapters.iter().enumerate() {
                println!(
                    "{position}: {} ({:?}, {}, {} {})",
                    info.name, info.device_type, info.backend, info.driver, info.driver_info
                );
            }
        }
        Command::List => WORKLOADS.iter().for_each(|workload| println!("{:8} {}", workload.name, workload.summary)),
        Command::Run { workload, tiny, json, seconds } => {
            let workload = WORKLOADS.iter().find(|known| known.name == workload).context("no such workload")?;
            let report = measure(workload, &Device::best()?, tiny, seconds)?;
            println!("{}", if json { serde_json::to_string(&report)? } else { report.to_string() });
        }
    }
    Ok(())
}
