//! Pictures of a report, drawn from its JSON so that a saved run can be drawn anywhere.

use anyhow::{Context, Result, bail, ensure};
use plotters::prelude::*;
use serde_json::Value;

use crate::Latency;

const SIZE: (u32, u32) = (960, 560);
const LEGEND_LEFT: i32 = 780;
const FONT: &str = "sans-serif";
const COLOURS: [RGBColor; 13] = [
    RGBColor(0xd6, 0x27, 0x28),
    RGBColor(0x1f, 0x77, 0xb4),
    RGBColor(0x2c, 0xa0, 0x2c),
    RGBColor(0xff, 0x7f, 0x0e),
    RGBColor(0x94, 0x67, 0xbd),
    RGBColor(0x17, 0xbe, 0xcf),
    RGBColor(0x8c, 0x56, 0x4b),
    RGBColor(0xe3, 0x77, 0xc2),
    RGBColor(0x7f, 0x7f, 0x7f),
    RGBColor(0xbc, 0xbd, 0x22),
    RGBColor(0x39, 0x3b, 0x79),
    RGBColor(0x00, 0x5a, 0x32),
    RGBColor(0x20, 0x20, 0x20),
];

/// A name, and points whose coordinates are both logarithms.
type Line = (String, Vec<(f64, f64)>);

struct Picture {
    title: &'static str,
    x_title: &'static str,
    x_ticks: Vec<f64>,
    x_label: fn(f64) -> String,
    lines: Vec<Line>,
}

/// Pairs of a percentile and its microseconds, for a row's `curve`. They go up to the 99.9th,
/// and stop earlier where fewer than ten samples would lie beyond.
pub(super) fn curve(latency: &Latency) -> Vec<Vec<f64>> {
    let beyond = (0..=24).map(|step| 10f64.powf(-f64::from(step) / 8.0));
    let beyond =
        beyond.take_while(|&share| share == 1.0 || share * latency.samples() as f64 >= 10.0);
    let percents = beyond.map(|share| ((1.0 - share) * 1e5).round() / 1e3);
    percents
        .map(|p| vec![p, latency.percentile_us(p)])
        .collect()
}

/// Draws the JSON of `compare` (latency by percentile) or `sweep` (latency by size) as SVG.
pub fn plot(report: &Value) -> Result<String> {
    let rows = report["rows"].as_array().context("it has no rows")?;
    let paused = rows.iter().filter(|row| row["pacing"] == "paused");
    let mut picture = match report["command"].as_str() {
        Some("compare") => by_percentile(paused),
        Some("sweep") => by_size(paused),
        _ => bail!("only a run of compare or sweep can be drawn"),
    };
    for (_, points) in &mut picture.lines {
        points.retain(|&(x, y)| x.abs() < 64.0 && y.abs() < 16.0);
    }
    picture.lines.retain(|(_, points)| !points.is_empty());
    ensure!(!picture.lines.is_empty(), "it has no paused row to draw");
    let device = report["device"].as_str().unwrap_or("unknown device");
    let caption = match report["backend"].as_str() {
        Some("cuda") => format!("{}: {device}", picture.title),
        _ => format!("{}: CPU backend, not GPU figures", picture.title),
    };
    let mut svg = String::new();
    draw(&picture, &caption, &mut svg)?;
    Ok(svg)
}

fn by_percentile<'a>(rows: impl Iterator<Item = &'a Value>) -> Picture {
    let nines = |percent: f64| -(1.0 - percent / 100.0).log10();
    let point = |pair: &Value| Some((nines(pair[0].as_f64()?), pair[1].as_f64()?.log10()));
    let line = |row: &Value| {
        let name = format!("{} ({} B)", row["name"].as_str()?, row["bytes"].as_u64()?);
        Some((
            name,
            row["curve"].as_array()?.iter().filter_map(point).collect(),
        ))
    };
    Picture {
        title: "Round trip by percentile",
        x_title: "percentile",
        x_ticks: [0.0, 50.0, 90.0, 99.0, 99.9].map(nines).to_vec(),
        x_label: |nines| format!("{}", ((1.0 - 10f64.powf(-nines)) * 1e3).round() / 10.0),
        lines: rows.filter_map(line).collect(),
    }
}

fn by_size<'a>(rows: impl Iterator<Item = &'a Value>) -> Picture {
    let sample = |row: &'a Value| {
        let (bytes, us) = (row["bytes"].as_f64()?, row["p50_us"].as_f64()?);
        Some((row["name"].as_str()?, (bytes.log2(), us.log10())))
    };
    let (mut lines, mut x_ticks) = (Vec::<Line>::new(), Vec::new());
    for (name, point) in rows.filter_map(sample) {
        match lines.iter_mut().find(|(other, _)| other == name) {
            Some((_, points)) => points.push(point),
            None => lines.push((name.to_owned(), vec![point])),
        }
        if point.0.is_finite() && !x_ticks.contains(&point.0) {
            x_ticks.push(point.0);
        }
    }
    Picture {
        title: "Median round trip by size",
        x_title: "bytes each way",
        x_ticks,
        x_label: |log| format!("{:.0}", log.exp2()),
        lines,
    }
}

/// The span of `values`, with `margin` added at each end.
fn span(values: impl Iterator<Item = f64> + Clone, margin: f64) -> std::ops::Range<f64> {
    values.clone().fold(f64::MAX, f64::min) - margin..values.fold(f64::MIN, f64::max) + margin
}

fn draw(picture: &Picture, caption: &str, svg: &mut String) -> Result<()> {
    let points = picture.lines.iter().flat_map(|(_, points)| points);
    let xs = span(points.clone().map(|point| point.0), 0.05);
    let ys = span(points.map(|point| point.1), 0.06);
    let x_ticks = picture.x_ticks.iter().copied().filter(|x| xs.contains(x));
    let steps: &[f64] = match ys.end - ys.start {
        ..2.0 => &[1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 7.0],
        _ => &[1.0, 2.0, 5.0],
    };
    let y_ticks = (-3..9).flat_map(|power| steps.iter().map(move |s| s.log10() + f64::from(power)));
    let y_ticks = y_ticks.filter(|y| ys.contains(y));

    let canvas = SVGBackend::with_string(svg, SIZE).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(caption, (FONT, 22))
        .margin(14)
        .margin_right(SIZE.0 as i32 - LEGEND_LEFT + 20)
        .x_label_area_size(48)
        .y_label_area_size(60)
        .build_cartesian_2d(
            Axis(xs.clone().into(), x_ticks.collect()),
            Axis(ys.clone().into(), y_ticks.collect()),
        )?;
    chart
        .configure_mesh()
        .x_desc(picture.x_title)
        .y_desc("microseconds")
        .x_label_formatter(&|&x| (picture.x_label)(x))
        .y_label_formatter(&|&y| format!("{}", (10f64.powf(y) * 1e4).round() / 1e4))
        .label_style((FONT, 16))
        .bold_line_style(BLACK.mix(0.12))
        .light_line_style(TRANSPARENT)
        .draw()?;

    // The legend runs from the slowest line to the fastest, as the lines themselves do.
    let mut lines: Vec<_> = picture.lines.iter().zip(COLOURS.iter().cycle()).collect();
    let height = |line: &Line| line.1[line.1.len() / 4].1;
    lines.sort_by(|a, b| height(b.0).total_cmp(&height(a.0)));
    for (((name, points), colour), y) in lines.into_iter().zip((70..).step_by(26)) {
        let pen = colour.stroke_width(if colour == &COLOURS[0] { 3 } else { 2 });
        let dot = if points.len() < 10 { 4 } else { 0 };
        chart.draw_series(LineSeries::new(points.iter().copied(), pen.filled()).point_size(dot))?;
        let sample = [(LEGEND_LEFT - 6, y), (LEGEND_LEFT + 12, y)];
        canvas.draw(&PathElement::new(sample, pen))?;
        canvas.draw(&Text::new(
            name.as_str(),
            (LEGEND_LEFT + 18, y - 6),
            (FONT, 15),
        ))?;
    }
    Ok(canvas.present()?)
}

/// A linear axis with ticks at the given places.
struct Axis(plotters::coord::types::RangedCoordf64, Vec<f64>);

impl Ranged for Axis {
    type FormatOption = plotters::coord::ranged1d::DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, pixels: (i32, i32)) -> i32 {
        self.0.map(value, pixels)
    }

    fn key_points<Hint: plotters::coord::ranged1d::KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.1.clone()
    }

    fn range(&self) -> std::ops::Range<f64> {
        self.0.range()
    }
}
