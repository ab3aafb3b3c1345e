//! The headless benchmark runner.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use serde::Serialize;
use tenure::Device;
use tenure_bench::width::{CASES, Width};
use tenure_bench::{Settings, WORKLOADS, Workload, estimate, measure};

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
        #[command(flatten)]
        choice: Choice,
        /// About how long to time it for.
        #[arg(long, default_value = "5", value_parser = seconds)]
        seconds: Duration,
    },
    /// Counts a workload's dispatches, bytes and FLOPs on an H100 and estimates its time there. It needs no GPU.
    Estimate(Choice),
    /// Times each family of ops on odd shapes, as a share of the adapter's own ceilings.
    Width {
        /// Only the cases whose names contain this.
        #[arg(default_value = "")]
        filter: String,
        #[command(flatten)]
        settings: Settings,
        /// About how long to time each for.
        #[arg(long, default_value = "0.3", value_parser = seconds)]
        seconds: Duration,
    },
}

#[derive(clap::Args)]
struct Choice {
    /// Which workload.
    #[arg(value_parser = PossibleValuesParser::new(WORKLOADS.iter().map(|workload| workload.name)))]
    workload: String,
    #[command(flatten)]
    settings: Settings,
    /// Prints the report as one line of JSON.
    #[arg(long)]
    json: bool,
}

impl Choice {
    fn report<R: Serialize + Display>(
        &self,
        make: impl FnOnce(&Workload, Settings) -> tenure::Result<R>,
    ) -> Result<()> {
        let workload = WORKLOADS.iter().find(|known| known.name == self.workload).context("no such workload")?;
        let report = make(workload, self.settings)?;
        println!("{}", if self.json { serde_json::to_string(&report)? } else { report.to_string() });
        Ok(())
    }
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
        Command::Run { choice, seconds } => {
            choice.report(|workload, settings| measure(workload, &Device::best()?, settings, seconds))?
        }
        Command::Estimate(choice) => choice.report(estimate)?,
        Command::Width { filter, settings, seconds } => {
            let cases: Vec<_> = CASES.iter().filter(|case| case.name.contains(&filter)).collect();
            ensure!(!cases.is_empty(), "no case's name contains {filter:?}");
            let device = Device::best()?;
            let width = Width::new(&device, settings, seconds)?;
            println!("{}: {}\n{:24}{:>18}{:>19}", device.info().name, width.ceilings, "", "forward", "with backward");
            for case in cases {
                let [forward, both] = width.time(case)?;
                println!("{:24}{forward} {both}", case.name);
            }
        }
    }
    Ok(())
}
