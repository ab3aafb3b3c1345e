//! The command line.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser};
use tenure::Device;

use crate::baseline::{Gate, check_folder};
use crate::ceilings::Ceilings;
use crate::estimate::estimate;
use crate::measure::{measure, profile};
use crate::ranks::Ranks;
use crate::{Settings, Workload, html, report, width};

/// Times workloads of tenure. WGPU_ADAPTER_NAME and WGPU_BACKEND choose the adapter.
///
/// The exit status is 1 if a result is worse than the baseline, and 2 after any other failure.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Lists the adapters, the best first.
    Devices,
    /// Lists the workloads.
    List,
    /// Times workloads, and gives their shares of the adapter's own ceilings.
    Run {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        output: Output,
        /// About how long to time each for.
        #[arg(long, default_value = "5", value_parser = seconds)]
        seconds: Duration,
        /// Writes a report with plots to this file.
        #[arg(long, value_name = "FILE")]
        html: Option<PathBuf>,
    },
    /// Counts workloads' dispatches, submits and bytes on an H100 and estimates their time there. It needs no GPU, and
    /// its counts are the same on every machine.
    Estimate {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        output: Output,
    },
    /// Times each kernel of one step, by kernel and by line.
    Profile {
        #[command(flatten)]
        choice: Choice,
        /// Writes each step's tables, Perfetto trace, plan and WGSL into a folder within this one.
        #[arg(long, value_name = "FOLDER")]
        out: Option<PathBuf>,
    },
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

#[derive(Args)]
struct Choice {
    /// Which workloads [default: all].
    workloads: Vec<String>,
    #[command(flatten)]
    settings: Settings,
    /// Batch sizes to sweep, such as 8,32,128 [default: each workload's own].
    #[arg(long = "batch", value_name = "SIZES", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    batches: Vec<u32>,
}

#[derive(Args)]
struct Output {
    /// Prints each result as one line of JSON.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    gate: Gate,
}

impl Choice {
    fn runs<'a>(&self, known: &'a [Workload]) -> Result<Vec<(&'a Workload, Settings)>> {
        let names = Vec::from_iter(known.iter().map(|workload| workload.name));
        let find = |name: &String| {
            known
                .iter()
                .find(|workload| workload.name == name)
                .with_context(|| format!("there is no workload {name:?}, only {names:?}"))
        };
        let chosen = if self.workloads.is_empty() {
            known.iter().collect()
        } else {
            self.workloads.iter().map(find).collect::<Result<Vec<_>>>()?
        };
        let sweep = |workload: &'a Workload| {
            let own = self.batches.is_empty().then_some(if self.settings.tiny {
                workload.tiny_batch
            } else {
                workload.batch
            });
            let batches = self.batches.iter().map(|&batch| batch as usize).chain(own);
            batches.map(move |batch| (workload, Settings { batch, ..self.settings }))
        };
        Ok(chosen.into_iter().flat_map(sweep).collect())
    }
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn subject(workload: &Workload, settings: Settings) -> String {
    format!("{} at batch {}", workload.name, settings.batch)
}

/// Whether nothing is worse than the baseline.
fn run(runs: &[(&Workload, Settings)], output: &Output, seconds: Duration, page: Option<PathBuf>) -> Result<bool> {
    page.iter().try_for_each(|page| check_folder(page))?;
    let (baseline, ranks) = (output.gate.baseline()?, Ranks::join()?);
    let (mut reports, mut ceilings) = (Vec::new(), None);
    for &(workload, settings) in runs {
        // A device of its own, so that its peak and its first step owe nothing to another workload.
        let time = || measure(workload, &ranks, settings, seconds).with_context(|| subject(workload, settings));
        let mut report = time()?;
        // A busy machine can slow a whole run, so a slowdown must show twice.
        if ranks.follow_first(baseline.is_slower(&report.entry()).into())? == 1 {
            report = std::cmp::min_by(report, time()?, |a, b| a.ms.total_cmp(&b.ms));
        }
        let known = ceilings.map_or_else(|| Ceilings::measure(&ranks.device()?, settings, seconds / 10), Ok)?;
        report.shares = ceilings.insert(known).shares(report.counts, report.ms / 1e3);
        if ranks.is_first() && output.json {
            println!("{}", serde_json::to_string(&report)?);
        } else if ranks.is_first() {
            reports.is_empty().then(|| println!("{}", report::heading(&report, &known)));
            println!("{report}");
        }
        reports.push(report);
    }
    if !ranks.is_first() {
        return Ok(true);
    }
    if let Some((page, ceilings)) = page.zip(ceilings) {
        std::fs::write(&page, html::page(&reports, &ceilings)?)
            .with_context(|| format!("cannot write {}", page.display()))?;
    }
    baseline.finish(reports.iter().map(report::Report::entry).collect())
}

fn execute(command: Command, workloads: &[Workload]) -> Result<bool> {
    match command {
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
        Command::List => workloads.iter().for_each(|workload| println!("{:8} {}", workload.name, workload.summary)),
        Command::Run { choice, output, seconds, html } => return run(&choice.runs(workloads)?, &output, seconds, html),
        Command::Estimate { choice, output } => {
            let (baseline, mut entries) = (output.gate.baseline()?, Vec::new());
            for (workload, settings) in choice.runs(workloads)? {
                let estimate = estimate(workload, settings).with_context(|| subject(workload, settings))?;
                println!("{}", if output.json { serde_json::to_string(&estimate)? } else { estimate.to_string() });
                entries.push(estimate.entry);
            }
            return baseline.finish(entries);
        }
        Command::Profile { choice, out } => {
            for (workload, settings) in choice.runs(workloads)? {
                let profile = profile(workload, &Device::best()?, settings)?;
                println!("{}: {profile}", subject(workload, settings));
                let size = if settings.tiny { "-tiny" } else { "" };
                let name = format!("{}{size}-{}-{}", workload.name, settings.precision, settings.batch);
                out.iter().try_for_each(|out| profile.save(out.join(&name)))?;
            }
        }
        Command::Width { filter, settings, seconds } => {
            let cases: Vec<_> = width::CASES.iter().filter(|case| case.name.contains(&filter)).collect();
            ensure!(!cases.is_empty(), "no case's name contains {filter:?}");
            let device = Device::best()?;
            let ceilings = Ceilings::measure(&device, settings, seconds)?;
            println!("{}: {ceilings}\n{:24}{:>18}{:>19}", device.info().name, "", "forward", "with backward");
            for case in cases {
                let [forward, both] = case.time(&device, settings, &ceilings, seconds)?;
                println!("{:24}{forward} {both}", case.name);
            }
        }
    }
    Ok(true)
}

/// Runs the command on this process's command line, with `workloads` to choose from.
pub fn main(workloads: &[Workload]) -> ExitCode {
    match execute(Command::parse(), workloads) {
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
