//! A profile in the Trace Event Format, which Perfetto opens.

use std::time::Duration;

use serde_json::json;

use super::Profile;

const HOST: u32 = 1;
const DEVICE: u32 = 2;

impl Profile {
    /// The host's flushes and the device's kernels on a timeline, as JSON for <https://ui.perfetto.dev>.
    ///
    /// The two have clocks of their own. The device's is set to the earliest at which no kernel precedes its submit.
    pub fn trace_json(&self) -> String {
        let nanoseconds = |time: Duration| time.as_nanos() as i128;
        let lags =
            self.runs.iter().filter_map(|run| Some(nanoseconds(run.encoded) - nanoseconds(run.spans.first()?.start)));
        let lag = lags.max().unwrap_or(0);
        let slice = |track: u32, name: &str, start: i128, end: i128, args| {
            let (ts, dur) = (start as f64 / 1e3, (end - start) as f64 / 1e3);
            json!({"ph": "X", "pid": 1, "tid": track, "name": name, "ts": ts, "dur": dur, "args": args})
        };
        let name =
            |(track, name)| json!({"ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": {"name": name}});
        let mut events = Vec::from([(HOST, "host"), (DEVICE, self.device.as_str())].map(name));
        for run in &self.runs {
            for (name, start, end) in [("plan", run.host.start, run.encoded), ("submit", run.encoded, run.host.end)] {
                events.push(slice(HOST, name, nanoseconds(start), nanoseconds(end), json!({"plan": run.step})));
            }
        }
        // Independent kernels may overlap on a GPU, which slices of one track must not.
        let mut free = i128::MIN;
        for (run, step, dispatch) in self.dispatches() {
            let Some(span) = run.spans.get(dispatch) else { continue };
            let (cost, lines) = (
                step.plan.dispatches[dispatch].cost,
                Vec::from_iter(step.sites(dispatch).iter().map(ToString::to_string)),
            );
            let start = (nanoseconds(span.start) + lag).max(free);
            free = (nanoseconds(span.end) + lag).max(start);
            let args = json!({"lines": lines, "bytes": cost.bytes, "flops": cost.flops});
            events.push(slice(DEVICE, &step.title(dispatch), start, free, args));
        }
        json!({"traceEvents": events}).to_string()
    }
}
