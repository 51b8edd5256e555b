//! The results of a benchmark. They serialise as the JSON, and print as the table.

use std::fmt;

use bytesize::ByteSize;
use serde::Serialize;

use super::measure::Cell;

#[derive(Serialize)]
pub struct Report {
    pub device: String,
    pub threads: usize,
    pub budget_bytes: usize,
    pub results: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    pub workload: String,
    pub kernel: String,
    pub direction: &'static str,
    pub fused: Cell,
    pub unfused: Cell,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (device, threads, budget) = (&self.device, self.threads, ByteSize(self.budget_bytes as u64));
        writeln!(
            f,
            "Median time and peak memory (outputs and workspace). Device: {device}. Threads: {threads}. Unfused budget: {budget}.\n"
        )?;
        let width = self.results.iter().map(|row| row.workload.chars().count()).fold(14, usize::max);
        line(f, width, ["workload", "direction", "fused ms", "fused peak", "unfused ms", "unfused peak", "speed-up"])?;
        for Row { workload, direction, fused, unfused, .. } in &self.results {
            let speed_up = match (fused, unfused) {
                (Cell::Measured { median_ms: fused, .. }, Cell::Measured { median_ms: unfused, .. }) => {
                    format!("{:.1}x", unfused / fused)
                }
                _ => "-".into(),
            };
            let (fused, unfused) = (columns(fused), columns(unfused));
            line(f, width, [workload, direction, &fused[0], &fused[1], &unfused[0], &unfused[1], &speed_up])?;
        }
        Ok(())
    }
}

fn line(
    f: &mut fmt::Formatter<'_>,
    width: usize,
    [name, direction, time, peak, unfused_time, unfused_peak, ratio]: [&str; 7],
) -> fmt::Result {
    writeln!(f, "{name:width$} {direction:9} {time:>9} {peak:>11} {unfused_time:>11} {unfused_peak:>16} {ratio:>9}")
}

fn columns(cell: &Cell) -> [String; 2] {
    match *cell {
        Cell::Measured { median_ms, peak_bytes, .. } => {
            [format!("{median_ms:.2}"), ByteSize(peak_bytes as u64).to_string()]
        }
        Cell::Refused { .. } => ["-".into(), "refused".into()],
        Cell::TooLarge { needed_bytes } => {
            ["-".into(), format!("needs {}", ByteSize(needed_bytes.try_into().unwrap_or(u64::MAX)))]
        }
    }
}
