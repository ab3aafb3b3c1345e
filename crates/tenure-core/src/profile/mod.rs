//! The profiler: which kernels ran, for how long, and for which of the user's lines.

mod picture;
mod tables;
mod trace;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
pub use tables::ProfileRow;
use tenure_gpu::{Dispatch, Kernel, Plan, Shader, Timing};
use tenure_graph::{Graph, Node};

use crate::{Device, Result, Site, as_op};

/// One flush, as it is noted while a profile is taken.
pub(crate) struct Flush {
    host: Range<Instant>,
    timing: Timing,
    nodes: Vec<(Node, Site)>,
}

impl Flush {
    pub fn new(start: Instant, timing: Timing, graph: &Graph, sites: Vec<Site>) -> Self {
        Self { host: start..Instant::now(), timing, nodes: graph.nodes().iter().copied().zip(sites).collect() }
    }
}

/// A plan, with the primitives that it was made from.
struct Step {
    plan: Arc<Plan>,
    nodes: Vec<(Node, Site)>,
    /// For each dispatch, its place in [`Profile::shaders`].
    shaders: Vec<usize>,
}

impl Step {
    /// The primitives that a dispatch computes.
    fn primitives(&self, dispatch: usize) -> impl Iterator<Item = &(Node, Site)> + Clone {
        self.plan.dispatches[dispatch].nodes.iter().map(|&node| &self.nodes[node])
    }

    /// Its kernel's name, which is that of its WGSL.
    fn kernel(&self, dispatch: usize) -> String {
        format!("{}_{}", self.plan.dispatches[dispatch].shader.family(), self.shaders[dispatch])
    }

    /// The user's ops that it works for, each once.
    fn sites(&self, dispatch: usize) -> Vec<Site> {
        distinct(self.primitives(dispatch).map(|&(_, site)| site))
    }

    /// Its kernel and the names of those ops.
    fn title(&self, dispatch: usize) -> String {
        let ops = distinct(self.primitives(dispatch).map(|(_, site)| site.op));
        format!("{}: {}", self.kernel(dispatch), ops.join(", "))
    }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut known, item| {
        if !known.contains(&item) {
            known.push(item);
        }
        known
    })
}

/// One run of a step. Its times count from the start of the profile.
struct Run {
    step: usize,
    /// Planning, compiling and encoding.
    host: Range<Duration>,
    encoded: Duration,
    /// Each dispatch on the device's own clock. It is empty if the device has none.
    spans: Vec<Range<Duration>>,
}

impl Run {
    fn time(&self, dispatch: usize) -> Duration {
        self.spans.get(dispatch).map_or(Duration::ZERO, |span| span.end - span.start)
    }
}

/// The kernels that a device ran during [`Device::profile`]. It prints as a table by kernel and one by line.
///
/// ```
/// # use tenure::prelude::*;
/// let device = Device::best()?;
/// let x = Tensor::randn([64, 64], &device);
/// let profile = device.profile(|| x.matmul(&x).relu().sum_all().item::<f32>().map(drop))?;
/// println!("{profile}");
/// assert!(profile.by_kernel().iter().any(|row| row.name.contains("matmul, relu")));
/// # Ok::<(), tenure::Error>(())
/// ```
pub struct Profile {
    device: String,
    has_timestamps: bool,
    steps: Vec<Step>,
    runs: Vec<Run>,
    /// The name and the WGSL of each kernel.
    shaders: Vec<(String, String)>,
}

impl Device {
    /// Runs `body`, and times each kernel that this device runs meanwhile, for any thread.
    ///
    /// Earlier work is finished first, and what `body` leaves pending and alive is computed at its end. Each kernel runs
    /// in a pass of its own, so the whole takes longer than it otherwise would.
    #[track_caller]
    pub fn profile(&self, body: impl FnOnce() -> Result<()>) -> Result<Profile> {
        struct Stop<'a>(&'a Device);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.0.capture.lock().profile = None;
            }
        }
        as_op("profile", || {
            self.synchronize()?;
            let mut capture = self.0.capture.lock();
            ensure!(capture.profile.is_none(), Argument, "{self} is being profiled already");
            capture.profile = Some(Vec::new());
            Ok(())
        })?;
        let (_stop, start) = (Stop(self), Instant::now());
        body()?;
        as_op("profile", || {
            self.synchronize()?;
            let flushes = self.0.capture.lock().profile.as_mut().map(std::mem::take).unwrap_or_default();
            Profile::new(self, start, flushes)
        })
    }
}

impl Profile {
    fn new(device: &Device, start: Instant, flushes: Vec<Flush>) -> Result<Self> {
        let (mut steps, mut runs, mut shaders) = (Vec::<Step>::new(), Vec::new(), Vec::new());
        let mut numbers = FxHashMap::<Result<Kernel, u32>, usize>::default();
        let mut number = |Dispatch { shader, .. }: &Dispatch| {
            let key = match shader {
                Shader::Generated(kernel) => Ok(kernel.clone()),
                Shader::Custom(id) => Err(*id),
            };
            *numbers.entry(key).or_insert_with(|| {
                shaders.push((format!("{}_{}", shader.family(), shaders.len()), device.gpu().source(shader)));
                shaders.len() - 1
            })
        };
        for Flush { host, timing, nodes } in flushes {
            let known = steps.iter().rposition(|step| Arc::ptr_eq(&step.plan, &timing.plan) && step.nodes == nodes);
            let step = known.unwrap_or_else(|| {
                let shaders = timing.plan.dispatches.iter().map(&mut number).collect();
                steps.push(Step { plan: timing.plan.clone(), nodes, shaders });
                steps.len() - 1
            });
            let (host, encoded) = (host.start - start..host.end - start, timing.encoded - start);
            runs.push(Run { step, host, encoded, spans: timing.spans()? });
        }
        Ok(Self { device: device.to_string(), has_timestamps: device.gpu().has_timestamps(), steps, runs, shaders })
    }

    /// Every dispatch that ran: its run, its plan and its position there.
    fn dispatches(&self) -> impl Iterator<Item = (&Run, &Step, usize)> {
        self.runs.iter().flat_map(|run| {
            let step = &self.steps[run.step];
            (0..step.shaders.len()).map(move |dispatch| (run, step, dispatch))
        })
    }

    /// The time of all kernels, or `None` on a device that has no timestamps, where every time is zero.
    pub fn device_time(&self) -> Option<Duration> {
        self.has_timestamps.then(|| self.dispatches().map(|(run, _, dispatch)| run.time(dispatch)).sum())
    }

    /// The name and the WGSL of each kernel.
    pub fn shaders(&self) -> &[(String, String)] {
        &self.shaders
    }

    /// Writes `tables.txt`, `trace.json`, `plan.dot` and `KERNEL.wgsl` for each kernel into `folder`, which it makes.
    #[track_caller]
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        let reports =
            [("tables.txt", format!("{self:#}")), ("trace.json", self.trace_json()), ("plan.dot", self.plan_dot())];
        let write = || {
            std::fs::create_dir_all(folder)?;
            reports.iter().try_for_each(|(name, text)| std::fs::write(folder.join(name), text))?;
            self.shaders.iter().try_for_each(|(name, wgsl)| std::fs::write(folder.join(format!("{name}.wgsl")), wgsl))
        };
        as_op("Profile::save", || {
            write().map_err(|error| error!(File, "cannot write to {}: {error}", folder.display()))
        })
    }
}
