//! `--config`: a `KubeletConfiguration` file.

mod general;
mod resources;
mod scalar;
mod unhonoured;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub(crate) use self::general::{AuthorizationMode, General};
use crate::manifests::syntax;

const API_VERSION: &str = "kubelet.config.k8s.io/v1beta1";
const KIND: &str = "KubeletConfiguration";

#[derive(Debug, Default)]
pub(crate) struct KubeletConfig {
    /// `None` without a file, since the flags have defaults of their own.
    pub general: Option<General>,
    pub resources: resources::Settings,
    /// The settings in the file that have no effect here.
    pub unhonoured: Vec<String>,
}

impl KubeletConfig {
    /// Blocks.
    pub fn read(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else {
            return Ok(Self {
                resources: resources::Settings::beside_a_kubelet(),
                ..Self::default()
            });
        };
        let read = || Self::parse(&std::fs::read(path)?);
        read().with_context(|| format!("--config {}", path.display()))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let mut settings = only_document(bytes)?;
        for (key, expected) in [("kind", KIND), ("apiVersion", API_VERSION)] {
            let found = settings.remove(key).unwrap_or_default();
            ensure!(found == expected, "{key} must be {expected}, not {found}");
        }
        // As in Go, a key with no value is the same as no key.
        settings.retain(|_, value| !value.is_null());
        let settings = Value::Object(settings);

        let (general, unread_by_general) = part(&settings)?;
        let (resources, unread_by_resources) = part::<resources::Settings>(&settings)?;
        resources.validate()?;
        let unread = unread_by_general.intersection(&unread_by_resources);
        let unhonoured: Vec<_> = unread.cloned().collect();
        for key in &unhonoured {
            unhonoured::refuse_if_protective(key, &settings[key])?;
        }
        Ok(Self { general: Some(general), resources, unhonoured })
    }
}

fn only_document(bytes: &[u8]) -> Result<Map<String, Value>> {
    let documents = syntax::parse(bytes).map_err(|fault| match fault.line {
        Some(line) => anyhow!("line {line}: {}", fault.cause),
        None => anyhow!(fault.cause),
    })?;
    let mut documents = documents.into_iter().map(|it| it.value).filter(|it| !it.is_null());
    match (documents.next(), documents.next()) {
        (Some(Value::Object(settings)), None) => Ok(settings),
        _ => bail!("the file must hold one {KIND}"),
    }
}

/// Reads the settings that `T` knows, and names the top-level keys that it does not.
fn part<T: DeserializeOwned>(settings: &Value) -> Result<(T, BTreeSet<String>)> {
    let mut unread = BTreeSet::new();
    let mut note = |path: serde_ignored::Path<'_>| _ = unread.insert(path.to_string());
    let part =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(settings, &mut note))?;
    Ok((part, unread))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(settings: &str) -> Result<KubeletConfig, String> {
        let file = format!("apiVersion: {API_VERSION}\nkind: {KIND}\n{settings}");
        KubeletConfig::parse(file.as_bytes()).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn an_empty_file_has_the_kubelets_closed_defaults() {
        let general = parse("clusterDNS:\n").unwrap().general.unwrap();
        assert_eq!((general.max_pods, general.port, general.healthz_port), (110, 10250, 10248));
        assert!(!general.authentication.anonymous.enabled);
        assert!(general.authentication.webhook.enabled);
        assert_eq!(general.authorization.mode, AuthorizationMode::Webhook);
    }

    #[test]
    fn a_file_saved_on_windows_or_as_json_reads_the_same() {
        for file in [
            format!("\u{feff}---\r\nkind: {KIND}\r\napiVersion: {API_VERSION}\r\nmaxPods: 7\r\n"),
            format!(r#"{{"kind": "{KIND}", "apiVersion": "{API_VERSION}", "maxPods": 7}}"#),
        ] {
            assert_eq!(KubeletConfig::parse(file.as_bytes()).unwrap().general.unwrap().max_pods, 7);
        }
    }

    #[test]
    fn a_bad_setting_is_named() {
        for (settings, named) in [
            ("allowedUnsafeSysctls: [kernel.panic]", "allowedUnsafeSysctls"),
            ("maxPods: many", "maxPods"),
            ("clusterDNS: [dns.example]", "clusterDNS[0]"),
            ("authorization: {mode: Open}", "authorization.mode"),
            ("authentication: {anonymus: {enabled: false}}", "anonymus"),
            ("containerLogMaxSize: 10 MB", "containerLogMaxSize"),
            ("imageMinimumGCAge: soon", "imageMinimumGCAge"),
            ("seccompDefault: true", "seccompDefault"),
            ("maxPods: 1\n---\nmaxPods: 2", "one KubeletConfiguration"),
        ] {
            let error = parse(settings).unwrap_err();
            assert!(error.contains(named), "{settings}: {error}");
        }
        assert!(KubeletConfig::parse(b"kind: Pod").unwrap_err().to_string().contains("kind must"));
    }

    #[test]
    fn settings_that_have_no_effect_are_listed() {
        let config = parse("maxPods: 1\nhairpinMode: none\nseccompDefault: false").unwrap();
        assert_eq!(config.unhonoured, ["hairpinMode", "seccompDefault"]);
    }
}
