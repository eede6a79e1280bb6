//! Results as a Markdown table.

use serde::{Deserialize, Serialize};

use crate::benchmark::{Target, median};

/// Every trial of one figure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub benchmark: String,
    pub work: String,
    pub unit: String,
    pub peer_name: String,
    pub target: Target,
    pub ours: Vec<f64>,
    pub peer: Vec<f64>,
}

impl Row {
    pub fn ratio(&self) -> f64 {
        median(&self.ours) / median(&self.peer)
    }

    /// Whether the target is met, if there is one.
    pub fn met(&self) -> Option<bool> {
        match self.target {
            Target::AtMost(limit) => Some(self.ratio() <= limit),
            Target::AtLeast(limit) => Some(self.ratio() >= limit),
            Target::Under(limit) => Some(median(&self.ours) <= limit),
            Target::None => None,
        }
    }
}

/// Three significant digits, or more for a large number.
pub fn rounded(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 4.0) as usize)
}

fn with_spread(values: &[f64]) -> String {
    let low = values.iter().copied().fold(f64::INFINITY, f64::min);
    let high = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    format!("{} ({}–{})", rounded(median(values)), rounded(low), rounded(high))
}

pub fn table(rows: &[Row]) -> String {
    let mut table = String::from(
        "| Work | Unit | Ours | Peer | Peer's | Ratio | Target |\n|---|---|---|---|---|---|---|\n",
    );
    for row in rows {
        let Row { work, unit, peer_name, .. } = row;
        let (ours, peer) = (with_spread(&row.ours), with_spread(&row.peer));
        let target = match row.target {
            Target::AtMost(limit) => format!("≤ {limit}"),
            Target::AtLeast(limit) => format!("≥ {limit}"),
            Target::Under(limit) => format!("≤ {limit} {unit}"),
            Target::None => String::new(),
        };
        let verdict = row.met().map_or("", |met| if met { ", met" } else { ", **missed**" });
        let ratio = rounded(row.ratio());
        table += &format!(
            "| {work} | {unit} | {ours} | {peer_name} | {peer} | {ratio} | {target}{verdict} |\n"
        );
    }
    table
}
