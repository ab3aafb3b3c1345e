//! The report as one page that needs no other file.

use anyhow::Result;
use minijinja::{Environment, context};
use plotters::prelude::*;

use crate::ceilings::Ceilings;
use crate::report::Report;

const INK: RGBColor = RGBColor(0x1f, 0x66, 0xa8);

/// Samples a second by batch size, with the quartiles as bars. It holds no text from a workload.
fn plot(sweep: &[&Report]) -> Result<String> {
    let rate = |report: &Report, ms: f64| (report.batch * report.ranks) as f64 / ms * 1e3;
    let top = sweep.iter().map(|report| rate(report, report.ms_low)).fold(0.0, f64::max);
    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (440, 260)).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(12)
        .x_label_area_size(40)
        .y_label_area_size(72)
        .build_cartesian_2d(-1..2 * sweep.len() as i32 - 1, 0.0..1.1 * top)?;
    let batch = |place: &i32| {
        sweep
            .get(*place as usize / 2)
            .filter(|_| place % 2 == 0)
            .map(|report| report.batch.to_string())
            .unwrap_or_default()
    };
    let mut mesh = chart.configure_mesh();
    mesh.disable_x_mesh()
        .light_line_style(TRANSPARENT)
        .x_labels(2 * sweep.len() + 1)
        .y_labels(6)
        .x_label_formatter(&batch)
        .y_label_formatter(&|rate| rate.to_string());
    mesh.label_style(("sans-serif", 14)).x_desc("batch").y_desc("samples a second").draw()?;
    let points = (0..).step_by(2).zip(sweep);
    chart.draw_series(LineSeries::new(
        points.clone().map(|(x, report)| (x, rate(report, report.ms))),
        INK.stroke_width(2),
    ))?;
    chart.draw_series(points.map(|(x, report)| {
        let [low, median, high] = [report.ms_high, report.ms, report.ms_low].map(|ms| rate(report, ms));
        ErrorBar::new_vertical(x, low, median, high, INK.filled(), 8)
    }))?;
    area.present()?;
    drop((chart, area));
    Ok(svg)
}

pub(crate) fn page(reports: &[Report], ceilings: &Ceilings) -> Result<String> {
    let sweep = |reports: &[Report]| {
        let mut sweep: Vec<_> = reports.iter().collect();
        sweep.sort_by_key(|report| report.batch);
        Ok(context! { name => reports[0].workload, svg => plot(&sweep)? })
    };
    let plots = reports.chunk_by(|a, b| a.workload == b.workload).map(sweep).collect::<Result<Vec<_>>>()?;
    // The name's ending turns escaping on.
    let context = context! { reports, plots, ceilings => ceilings.to_string() };
    Ok(Environment::new().render_named_str("report.html", include_str!("report.html"), context)?)
}
