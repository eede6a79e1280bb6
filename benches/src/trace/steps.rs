//! Divides a span of time among the steps that the programs logged.

use std::time::Duration;

use cri_api::time::parse_rfc3339;
use serde::{Deserialize, Serialize};

use crate::node::{Span, millis};

/// What the agent is doing when neither program is in a logged step.
const BETWEEN: &str = "agent: plan, make configs, send and receive calls";

#[derive(Debug, Deserialize, Serialize)]
pub struct Step {
    pub name: String,
    pub millis: f64,
}

struct Logged {
    name: String,
    span: Span,
    /// Where steps overlap, the time goes to the one with the highest rank.
    rank: u8,
}

/// The steps in order of first appearance. Time before any logged step goes to `first_step`.
pub fn attribute(logs: &str, whole: &Span, first_step: &str) -> Vec<Step> {
    let overlaps = |it: &Logged| it.span.start < whole.end && it.span.end > whole.start;
    let logged: Vec<_> = logs.lines().filter_map(parse).filter(overlaps).collect();
    let mut cuts: Vec<_> = logged.iter().flat_map(|it| [it.span.start, it.span.end]).collect();
    cuts.retain(|time| whole.contains(time));
    cuts.extend([whole.start, whole.end]);
    cuts.sort();

    let mut steps = Vec::<Step>::new();
    for pair in cuts.windows(2) {
        let covering = logged.iter().filter(|it| it.span.contains(&pair[0]));
        let name = match covering.max_by_key(|it| it.rank) {
            Some(step) => step.name.as_str(),
            None if steps.is_empty() => first_step,
            None => BETWEEN,
        };
        let millis = millis(&(pair[0]..pair[1]));
        match steps.iter_mut().find(|step| step.name == name) {
            Some(step) => step.millis += millis,
            None => steps.push(Step { name: name.into(), millis }),
        }
    }
    steps
}

/// Reads a line such as `2027-01-01T10:00:00.5Z DEBUG kit: call ended rpc="Version" elapsed=1.5ms`.
fn parse(line: &str) -> Option<Logged> {
    let end = parse_rfc3339(line.split(' ').next()?.as_bytes())?;
    let quoted = |key: &str| line.rsplit_once(&format!(" {key}=\""))?.1.split('"').next();
    let (name, rank) = if line.contains(": record written") {
        ("shim: write and sync records".into(), 5)
    } else if let Some(plugin) = quoted("plugin") {
        (format!("CNI plugin: {plugin}"), 6)
    } else if let Some(hook) = quoted("hook") {
        (describe_hook(hook), 4)
    } else if let Some(step) = quoted("step") {
        (format!("agent: {step}"), 2)
    } else {
        match quoted("rpc")? {
            "RunPodSandbox" | "CreateContainer" | "StartContainer" => {
                ("shim: check calls, publish events".into(), 3)
            }
            _ => ("shim: answer lists and statuses".into(), 1),
        }
    };
    let elapsed = duration(line.rsplit_once(" elapsed=")?.1.split(' ').next()?)?;
    Some(Logged { name, span: end - elapsed..end, rank })
}

fn describe_hook(hook: &str) -> String {
    match hook {
        "running the sandbox" => "shim: namespaces, sysctls, the pod's files".into(),
        "creating the container" => "shim: root file system and OCI spec".into(),
        "starting the container" => "OCI runtime: start the container".into(),
        other => format!("shim: {other}"),
    }
}

/// Reads what `Duration`'s `Debug` prints.
fn duration(text: &str) -> Option<Duration> {
    text.parse::<jiff::SignedDuration>().ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn every_millisecond_goes_to_the_innermost_step() {
        let logs = "\
1970-01-01T00:00:00.007Z DEBUG cni: plugin ended plugin=\"bridge\" elapsed=4ms
1970-01-01T00:00:00.005Z DEBUG kit: call ended rpc=\"Status\" elapsed=500µs failure=None
1970-01-01T00:00:00.008Z DEBUG kit: call ended rpc=\"RunPodSandbox\" elapsed=6ms failure=None
1970-01-01T00:00:00.009Z  INFO kit: something else";
        let whole = SystemTime::UNIX_EPOCH..SystemTime::UNIX_EPOCH + Duration::from_millis(11);
        let steps = attribute(logs, &whole, "first");
        assert_eq!(
            Vec::from_iter(steps.iter().map(|step| (step.name.as_str(), step.millis.round()))),
            [
                ("first", 2.0),
                ("shim: check calls, publish events", 2.0),
                ("CNI plugin: bridge", 4.0),
                (BETWEEN, 3.0)
            ]
        );
    }
}
