//! Tables and histograms for a terminal.

use serde_json::Value;

use super::Row;
use crate::Latency;

const EVEN_BINS: usize = 14;
const LONGEST_BAR: u64 = 50;

/// Lines up `rows`, with a new heading wherever the keys change. Lists are left to JSON.
pub(super) fn table(rows: &[Row]) -> String {
    let shown = |row: &Row| -> Vec<(&'static str, Value)> {
        let fields = row.fields.iter().filter(|(_, value)| !value.is_array());
        fields.cloned().collect()
    };
    let keys = |row: &[(&'static str, Value)]| row.iter().map(|f| f.0).collect::<Vec<_>>();
    let rows: Vec<_> = rows.iter().map(shown).collect();
    let mut text = String::new();
    for group in rows.chunk_by(|a, b| keys(a) == keys(b)) {
        let mut lines = vec![String::new(); group.len() + 1];
        for (column, (key, first)) in group[0].iter().enumerate() {
            let values = group.iter().map(|row| cell(&row[column].1));
            let cells: Vec<_> = [key.to_string()].into_iter().chain(values).collect();
            let width = cells.iter().map(|cell| cell.chars().count()).max();
            let width = width.unwrap_or(0);
            for (line, cell) in lines.iter_mut().zip(cells) {
                *line += &if first.is_string() {
                    format!("{cell:<width$}  ")
                } else {
                    format!("{cell:>width$}  ")
                };
            }
        }
        text.push('\n');
        text.extend(lines.iter().flat_map(|line| [line.trim_end(), "\n"]));
    }
    text
}

fn cell(value: &Value) -> String {
    match (value, value.as_f64()) {
        (Value::String(text), _) => text.clone(),
        (Value::Null, _) => "-".to_owned(),
        (_, Some(number)) if value.is_f64() && number >= 1e6 => format!("{:.2} M", number / 1e6),
        (_, Some(number)) if number > 0.0 && number < 0.005 => format!("{number:.1e}"),
        (_, Some(number)) if value.is_f64() => format!("{number:.2}"),
        _ => value.to_string(),
    }
}

/// Draws every sample: in even bins up to the 99th percentile, then in bins that double.
pub(super) fn histogram(latency: &Latency) -> String {
    let [least, p99, most] = [0.0, 99.0, 100.0].map(|percent| latency.percentile_us(percent));
    let step = ((p99 - least) / EVEN_BINS as f64).max(0.01);
    let mut ends: Vec<_> = (1..=EVEN_BINS).map(|n| least + step * n as f64).collect();
    while let Some(&last) = ends.last().filter(|&&last| last < most) {
        ends.push(last * 2.0);
    }
    let mut counts = vec![0; ends.len()];
    for (us, count) in latency.counts() {
        counts[ends.partition_point(|&end| end < us).min(ends.len() - 1)] += count;
    }
    let highest = counts.iter().copied().max().unwrap_or(0).max(1);
    let line = |(end, count): (&f64, u64)| {
        let bar = "#".repeat((count * LONGEST_BAR).div_ceil(highest) as usize);
        let line = format!("  up to {end:9.2} us {count:9} {bar}");
        format!("{}\n", line.trim_end())
    };
    ends.iter().zip(counts).map(line).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_table_gets_a_heading_for_each_kind_of_row() {
        let rows = [
            Row::new("a").with("p50_us", 1.5).with("curve", vec![1]),
            Row::new("longer").with("p50_us", 12.0),
            Row::new("c").with("per_second", 2.5e7),
        ];
        let expected = "\nname    p50_us\na         1.50\nlonger   12.00\n\
                        \nname  per_second\nc        25.00 M\n";
        assert_eq!(table(&rows), expected);
    }

    #[test]
    fn a_histogram_trims_no_sample() {
        let mut latency = Latency::default();
        (2000..3000).for_each(|ns| latency.record(Duration::from_nanos(ns)));
        latency.record(Duration::from_millis(70));
        let count = |line: &str| line.split_whitespace().nth(4).unwrap().parse().unwrap();
        let counts: Vec<u64> = histogram(&latency).lines().map(count).collect();
        assert_eq!(
            (counts.iter().sum::<u64>(), counts.last()),
            (1001, Some(&1))
        );
    }
}
