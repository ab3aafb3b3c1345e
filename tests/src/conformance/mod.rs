//! Replays small programs with expected results. Each line of a file is one case: a name and a list of steps, each an
//! op with named arguments, the names of its results, and perhaps the kind of error that it must give.

mod arguments;
mod effects;
mod functions;
mod layers;
mod sequences;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};
use tenure::{Device, ErrorKind, GradMode, Tensor};

use self::arguments::Arguments;

/// One program.
#[derive(Deserialize)]
pub struct Case {
    /// Its name.
    pub name: String,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    op: String,
    args: Map<String, Value>,
    out: Vec<String>,
    #[serde(default)]
    no_grad: bool,
    error: Option<String>,
}

/// How the cases of a file went.
#[derive(Default)]
pub struct Outcome {
    /// The number that passed.
    pub passed: usize,
    /// The name and cause of each failure. A line or file that cannot be read is one too.
    pub failures: Vec<String>,
}

/// Runs the cases of `file` that `selected` accepts.
pub fn run_file(file: &Path, devices: &[Device; 2], selected: impl Fn(&Case) -> bool) -> Outcome {
    let mut outcome = Outcome::default();
    let text = std::fs::read_to_string(file).unwrap_or_else(|error| {
        outcome.failures.push(format!("{}: {error}", file.display()));
        String::new()
    });
    for (line, text) in
        (1..).zip(text.trim_start_matches('\u{feff}').lines()).filter(|(_, text)| !text.trim().is_empty())
    {
        match serde_json::from_str::<Case>(text) {
            Err(error) => outcome.failures.push(format!("{}, line {line}: {error}", file.display())),
            Ok(case) if !selected(&case) => {}
            Ok(case) => match catch_unwind(AssertUnwindSafe(|| run_case(&case, devices)))
                .unwrap_or_else(|_| Err(anyhow!("it panicked")))
            {
                Ok(()) => outcome.passed += 1,
                Err(error) => outcome.failures.push(format!("{}: {error:#}", case.name.escape_debug())),
            },
        }
    }
    outcome
}

type OptimizerStep = Box<dyn FnMut() -> tenure::Result<()>>;

/// What a case has named so far.
struct Scope<'a> {
    devices: &'a [Device; 2],
    tensors: HashMap<String, Tensor>,
    optimizers: HashMap<String, OptimizerStep>,
    /// For the indices from each sort that need not be stable, its input and its dim.
    unstable: HashMap<String, (Tensor, isize)>,
}

fn run_case(case: &Case, devices: &[Device; 2]) -> Result<()> {
    let mut scope = Scope { devices, tensors: HashMap::new(), optimizers: HashMap::new(), unstable: HashMap::new() };
    for (number, step) in case.steps.iter().enumerate() {
        scope.run(step).with_context(|| format!("step {number} ({})", step.op.escape_debug()))?;
    }
    Ok(())
}

impl Scope<'_> {
    fn run(&mut self, step: &Step) -> Result<()> {
        let _mode = GradMode::set(!step.no_grad);
        let results =
            self.apply(step).and_then(|results| Ok(results.iter().try_for_each(Tensor::check).map(|()| results)?));
        let Some(expected) = &step.error else {
            let results = results?;
            let names = step.out.iter().filter(|name| !self.optimizers.contains_key(*name));
            ensure!(
                results.len() == names.clone().count(),
                "it gave {} results for {} names",
                results.len(),
                step.out.len()
            );
            self.tensors.extend(names.cloned().zip(results));
            return Ok(());
        };
        // An index out of range may show only when a result is read.
        let read =
            results.and_then(|results| Ok(results.iter().try_for_each(|result| crate::values(result).map(drop))?));
        let Err(error) = read else { bail!("it should have failed with `{expected}`") };
        let is_expected = |kind| match kind {
            ErrorKind::Shape | ErrorKind::Dim => ["shape", "dim"].contains(&expected.as_str()),
            ErrorKind::Index => expected == "index",
            ErrorKind::View => expected == "view",
            ErrorKind::InplaceLeaf => expected == "inplace_leaf",
            ErrorKind::Overlap => expected == "overlap",
            ErrorKind::NoHistory => expected == "no_history",
            ErrorKind::GraphFreed => expected == "graph_freed",
            _ => false,
        };
        ensure!(
            error.downcast_ref().is_some_and(|error: &tenure::Error| is_expected(error.kind())),
            "it should have failed with `{expected}`, not: {error:#}"
        );
        Ok(())
    }

    fn apply(&mut self, step: &Step) -> Result<Vec<Tensor>> {
        let arguments = Arguments { values: &step.args, tensors: &self.tensors };
        if let ("sort", [_, indices]) = (step.op.as_str(), step.out.as_slice())
            && !arguments.get::<bool>("stable")?
        {
            self.unstable.insert(indices.clone(), (arguments.tensor("input")?.detach().clone(), arguments.get("dim")?));
        }
        match step.op.as_str() {
            "expect" => effects::expect_values(&arguments, self.unstable.get(&arguments.get::<String>("tensor")?))?,
            "drop" => drop(self.tensors.remove(&arguments.get::<String>("tensor")?)),
            "optimizer_step" => {
                self.optimizers.get_mut(&arguments.get::<String>("optimizer")?).context("no such optimizer")?()?
            }
            op @ ("sgd" | "adam" | "adamw" | "rmsprop" | "adagrad") => {
                self.optimizers.insert(
                    step.out.first().context("no name for the optimizer")?.clone(),
                    effects::optimizer(op, &arguments)?,
                );
            }
            op if op.starts_with("expect") => effects::expect(op, &arguments)?,
            op => return effects::apply(op, &arguments, self.devices),
        }
        Ok(Vec::new())
    }
}
