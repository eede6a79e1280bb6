//! Prometheus' text format, for samples that carry the time at which they were taken.

use std::collections::BTreeMap;
use std::fmt::Write;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

/// The format wants each metric's samples together, so they are collected by name.
#[derive(Default)]
pub(super) struct Exposition(BTreeMap<&'static str, String>);

/// A set of labels, written out.
#[derive(Clone, Default)]
pub(super) struct Labels(String);

impl Labels {
    pub(super) fn with(mut self, name: &str, value: &str) -> Self {
        let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let separator = if self.0.is_empty() { "" } else { "," };
        let _ = write!(self.0, "{separator}{name}=\"{value}\"");
        self
    }
}

impl Exposition {
    /// Adds nothing for an unknown value.
    pub(super) fn add(
        &mut self,
        name: &'static str,
        labels: &Labels,
        value: Option<f64>,
        time: &Option<Time>,
    ) {
        let Some(value) = value else { return };
        let lines = self.0.entry(name).or_insert_with(|| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            format!("# TYPE {name} {kind}\n")
        });
        let _ = match labels.0.as_str() {
            "" => write!(lines, "{name} {value}"),
            labels => write!(lines, "{name}{{{labels}}} {value}"),
        };
        let _ = match time {
            Some(time) => writeln!(lines, " {}", time.0.as_millisecond()),
            None => writeln!(lines),
        };
    }

    pub(super) fn finish(self) -> String {
        self.0.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::convert::time;

    #[test]
    fn samples_are_grouped_by_name_and_label_values_stay_text() {
        let mut text = Exposition::default();
        let labels = Labels::default().with("a", "x\"} 1\n\\").with("b", "");
        text.add("used_total", &labels, Some(1.5), &time(2_000_000_000));
        text.add("size", &Labels::default(), Some(3e10), &None);
        text.add("used_total", &Labels::default(), Some(0.0), &None);
        text.add("unknown", &labels, None, &None);
        let expected = r#"# TYPE size gauge
size 30000000000
# TYPE used_total counter
used_total{a="x\"} 1\n\\",b=""} 1.5 2000
used_total 0
"#;
        assert_eq!(text.finish(), expected);
    }
}
