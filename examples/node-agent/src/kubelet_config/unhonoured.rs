//! Settings that the agent lacks, and that must not be passed over because they protect the node.

use anyhow::{Result, ensure};
use serde_json::Value;

/// Each with the values that ask for no more than the agent does anyway.
const PROTECTIVE: &[(&str, &[&str])] = &[
    ("imagePullCredentialsVerificationPolicy", &["", "NeverVerify"]),
    ("registerWithTaints", &["[]"]),
    ("seccompDefault", &["false"]),
    ("tlsCertFile", &[""]),
    ("tlsCipherSuites", &["[]"]),
    ("tlsCurvePreferences", &["[]"]),
    ("tlsMinVersion", &["", "VersionTLS10", "VersionTLS11", "VersionTLS12"]),
];

pub(super) fn refuse_if_protective(key: &str, value: &Value) -> Result<()> {
    let Some((_, harmless)) = PROTECTIVE.iter().find(|(name, _)| *name == key) else {
        return Ok(());
    };
    let value = value.as_str().map_or_else(|| value.to_string(), String::from);
    ensure!(
        harmless.contains(&value.as_str()),
        "{key} is not supported, and the node would be less protected than the file says"
    );
    Ok(())
}
