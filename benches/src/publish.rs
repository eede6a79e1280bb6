//! Writes results into the repository.

use std::fs;
use std::path::Path;

use anyhow::Context;

use crate::report::{Row, tables};
use crate::trace::Trace;
use crate::{chart, suite, trace};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const TABLE_START: &str = "<!-- benches/run --save writes this table -->\n";
const TABLE_END: &str = "<!-- end of the table -->\n";

/// Replaces the earlier results of these benchmarks, and keeps those of the others.
pub fn save(measured: &[Row]) -> anyhow::Result<()> {
    let root = Path::new(ROOT);
    let results = root.join("benches/results.json");
    let mut rows: Vec<Row> = serde_json::from_slice(&fs::read(&results)?)?;
    rows.retain(|old| measured.iter().all(|new| new.benchmark != old.benchmark));
    rows.extend_from_slice(measured);
    let order = suite::all();
    rows.sort_by_key(|row| order.iter().position(|benchmark| benchmark.name == row.benchmark));
    let lines = rows.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    fs::write(results, format!("[\n{}\n]\n", lines.join(",\n")))?;

    let page = root.join("docs/performance.md");
    let text = fs::read_to_string(&page)?;
    let (before, rest) = text.split_once(TABLE_START).context("the table's start is not marked")?;
    let (_, after) = rest.split_once(TABLE_END).context("the table's end is not marked")?;
    fs::write(page, format!("{before}{TABLE_START}\n{}\n{TABLE_END}{after}", tables(&rows)))?;
    Ok(fs::write(root.join("docs/performance.svg"), chart::svg(&rows))?)
}

pub fn save_trace(traces: &[Trace]) -> anyhow::Result<()> {
    Ok(fs::write(Path::new(ROOT).join("docs/trace.svg"), trace::svg(traces))?)
}
