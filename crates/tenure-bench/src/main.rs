//! The headless benchmark runner.

fn main() -> std::process::ExitCode {
    tenure_bench::main(tenure_bench::WORKLOADS)
}
