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
    /// Ours on the OCI runtime that `oci-shim` picks, where that was measured too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ours_by_default: Vec<f64>,
}

impl Row {
    pub fn ratio(&self) -> f64 {
        median(&self.ours) / median(&self.peer)
    }

    /// Whether `ours` meets the target, if there is one.
    pub fn is_met_by(&self, ours: &[f64]) -> Option<bool> {
        let ratio = median(ours) / median(&self.peer);
        match self.target {
            Target::AtMost(limit) => Some(ratio <= limit),
            Target::AtLeast(limit) => Some(ratio >= limit),
            Target::Under(limit) => Some(median(ours) <= limit),
            Target::None => None,
        }
    }

    fn target_text(&self) -> String {
        match self.target {
            Target::AtMost(limit) => format!("≤ {limit}"),
            Target::AtLeast(limit) => format!("≥ {limit}"),
            Target::Under(limit) => format!("≤ {limit} {}", self.unit),
            Target::None => String::new(),
        }
    }

    fn verdict(&self, ours: &[f64]) -> &'static str {
        self.is_met_by(ours).map_or("", |met| if met { ", met" } else { ", **missed**" })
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

/// One table for the rows that have a column for each OCI runtime, and one for the rest.
pub fn tables(rows: &[Row]) -> String {
    let (rest, whole_node): (Vec<_>, Vec<_>) =
        rows.iter().partition(|row| row.ours_by_default.is_empty());
    let whole_node = table(
        "Whole node | Unit | Kubelet, containerd, runc | Ours, runc | Ratio | Ours, by default | Ratio | Target",
        &whole_node,
        |row| {
            let ours = [&row.ours, &row.ours_by_default].map(|ours| {
                let ratio = rounded(median(ours) / median(&row.peer));
                format!("{} | {ratio}{}", with_spread(ours), row.verdict(ours))
            });
            format!("{} | {} | {}", with_spread(&row.peer), ours.join(" | "), row.target_text())
        },
    );
    let rest = table("Work | Unit | Ours | Peer | Peer's | Ratio | Target", &rest, |row| {
        let target = row.target_text() + row.verdict(&row.ours);
        let ours = with_spread(&row.ours);
        let peer = with_spread(&row.peer);
        format!("{ours} | {} | {peer} | {} | {target}", row.peer_name, rounded(row.ratio()))
    });
    Vec::from_iter(whole_node.into_iter().chain(rest)).join("\n")
}

/// `cells` gives what follows a row's work and unit.
fn table(head: &str, rows: &[&Row], cells: impl Fn(&Row) -> String) -> Option<String> {
    let rule = "|---".repeat(head.split('|').count());
    let lines =
        rows.iter().map(|row| format!("| {} | {} | {} |\n", row.work, row.unit, cells(row)));
    (!rows.is_empty()).then(|| format!("| {head} |\n{rule}|\n{}", String::from_iter(lines)))
}
