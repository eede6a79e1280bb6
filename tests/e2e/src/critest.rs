//! Running the upstream conformance suite.

use serde_json::Value;

use crate::{have, run};

const REPORT: &str = "/run/lab/critest.json";

/// The lab's images are stand-ins, so the one spec that pins a digest cannot pass.
const NEVER_PASSES: &str = "image with digest";

/// The full names of critest's specs, by outcome.
#[derive(Clone, Debug, Default)]
pub struct Critest {
    /// Those that passed.
    pub passed: Vec<String>,
    /// Those that failed.
    pub failed: Vec<String>,
    /// Those that were left out, or that skipped themselves.
    pub skipped: Vec<String>,
}

/// Runs critest against `socket`, leaving out the specs that match any regular expression in
/// `skip`. Gives `None`, and reports a skip, if critest is not on PATH.
///
/// `CRITEST_FOCUS` in the environment narrows the run.
pub async fn critest(socket: &str, skip: &[&str], flags: &[&str]) -> Option<Critest> {
    if !have("critest") {
        return None;
    }
    let endpoint = format!("unix://{socket}");
    let mut args = vec!["--runtime-endpoint", &endpoint, "--image-endpoint", &endpoint];
    args.extend(["--ginkgo.no-color", "--ginkgo.seed", "1", "--ginkgo.json-report", REPORT]);
    args.extend([NEVER_PASSES].iter().chain(skip).flat_map(|spec| ["--ginkgo.skip", spec]));
    let focus = std::env::var("CRITEST_FOCUS");
    args.extend(focus.iter().flat_map(|focus| ["--ginkgo.focus", focus]));
    args.extend(flags);
    let outcome = run("critest", &args, b"").await;
    let report = std::fs::read(REPORT).unwrap_or_else(|_| panic!("no report: {outcome:?}"));
    std::fs::remove_file(REPORT).unwrap();
    let report: Value = serde_json::from_slice(&report).unwrap();

    let mut result = Critest::default();
    for spec in report[0]["SpecReports"].as_array().expect("the report lists specs") {
        let parents = spec["ContainerHierarchyTexts"].as_array().into_iter().flatten();
        let words: Vec<_> =
            parents.chain([&spec["LeafNodeText"]]).filter_map(Value::as_str).collect();
        let name = words.join(" ");
        match spec["State"].as_str() {
            Some("passed") if spec["LeafNodeType"] != "It" => {}
            Some("passed") => result.passed.push(name),
            Some("skipped" | "pending") => result.skipped.push(name),
            _ => {
                let (failure, place) = (&spec["Failure"], &spec["Failure"]["Location"]);
                let message = failure["Message"].as_str().unwrap_or_default();
                println!(
                    "critest: {name}\n{}:{}\n{message:.700}\n",
                    place["FileName"], place["LineNumber"]
                );
                result.failed.push(name);
            }
        }
    }
    let Critest { passed, failed, skipped } = &result;
    let (passed, failed, skipped) = (passed.len(), failed.len(), skipped.len());
    println!("NOTE: of critest's specs {passed} pass, {failed} fail and {skipped} are left out");
    Some(result)
}
