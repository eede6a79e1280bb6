//! Settings that the agent does not implement, and that would be unsafe to ignore.

use anyhow::{Result, ensure};
use serde_json::Value;

const UNPROTECTED: &str = "the node would be less protected than the file says";

/// Each setting, the values that match what the agent does anyway, and the harm in ignoring any
/// other value.
const PROTECTIVE: &[(&str, &[&str], &str)] = &[
    ("imagePullCredentialsVerificationPolicy", &["", "NeverVerify"], UNPROTECTED),
    ("staticPodURL", &[""], "the pods from there would be stopped"),
    ("tlsCurvePreferences", &["[]"], UNPROTECTED),
    ("userNamespaces", &["{}", r#"{"idsPerPod":65536}"#], "pods could be given the same ids"),
];

pub(super) fn refuse_if_protective(key: &str, value: &Value) -> Result<()> {
    let Some((_, harmless, harm)) = PROTECTIVE.iter().find(|(name, ..)| *name == key) else {
        return Ok(());
    };
    let value = value.as_str().map_or_else(|| value.to_string(), String::from);
    ensure!(harmless.contains(&value.as_str()), "{key} is not supported, and {harm}");
    Ok(())
}
