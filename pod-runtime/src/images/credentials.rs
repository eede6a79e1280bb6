//! Picks registry credentials out of pull secrets.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cri_api::v1::AuthConfig;
use serde::Deserialize;

use crate::context::Data;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    username: String,
    password: String,
    auth: String,
    identitytoken: String,
}

#[derive(Deserialize)]
struct ConfigJson {
    auths: BTreeMap<String, Entry>,
}

/// The secret's credentials that cover `registry/repository`, the most specific first.
///
/// `None` if the secret holds no Docker config.
pub(super) fn matching(secret: &Data, image: &str) -> Option<Vec<AuthConfig>> {
    let entries: BTreeMap<String, Entry> = match secret.get(".dockerconfigjson") {
        Some(json) => cri_json::from_slice::<ConfigJson>(json).ok()?.auths,
        None => cri_json::from_slice(secret.get(".dockercfg")?).ok()?,
    };
    let mut entries: Vec<_> = entries.into_iter().filter(|(key, _)| covers(key, image)).collect();
    entries.sort_by_key(|(key, _)| Reverse(scope_of(key).1.len()));
    Some(entries.into_iter().map(|(_, entry)| entry.into_config()).collect())
}

impl Entry {
    fn into_config(self) -> AuthConfig {
        let pair = STANDARD.decode(&self.auth).ok().and_then(|pair| String::from_utf8(pair).ok());
        let pair = pair.as_deref().and_then(|pair| pair.split_once(':'));
        let (username, password) = pair.unwrap_or((&self.username, &self.password));
        AuthConfig::new()
            .with_username(username)
            .with_password(password)
            .with_identity_token(&self.identitytoken)
    }
}

/// A key's host and path, without the decoration that Docker's own files have.
fn scope_of(key: &str) -> (&str, &str) {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest).trim_end_matches('/');
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    let hub = matches!(host, "index.docker.io" | "registry-1.docker.io");
    (if hub { "docker.io" } else { host }, if matches!(path, "v1" | "v2") { "" } else { path })
}

fn covers(key: &str, image: &str) -> bool {
    let (host, path) = scope_of(key);
    let (registry, repository) = image.split_once('/').unwrap_or((image, ""));
    let (patterns, labels) = (host.split('.'), registry.split('.'));
    patterns.clone().count() == labels.clone().count()
        && patterns.zip(labels).all(|(pattern, label)| pattern == "*" || pattern == label)
        && (path.is_empty() || format!("{repository}/").starts_with(&format!("{path}/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_only_to_their_registry() {
        for (key, image, expected) in [
            ("https://index.docker.io/v1/", "docker.io/library/busybox", true),
            ("reg.example:5000", "reg.example:5000/app", true),
            ("reg.example", "reg.example:5000/app", false),
            ("reg.example", "reg.example.evil/app", false),
            ("*.example", "eu.example/app", true),
            ("*.example", "a.eu.example/app", false),
            ("reg.example/team", "reg.example/team/app", true),
            ("reg.example/team", "reg.example/teammate", false),
        ] {
            assert_eq!(covers(key, image), expected, "{key} {image}");
        }
    }

    #[test]
    fn the_most_specific_entry_comes_first() {
        let json = br#"{"Auths": {"r.example": {"Username": "wide", "password": "p", "auth": null},
                                  "r.example/team": {"auth": "bmFycm93OnA6cQ=="}}}"#;
        let secret = [(".dockerconfigjson".into(), json.to_vec())].into();
        let found = matching(&secret, "r.example/team/app").unwrap();
        let pairs: Vec<_> = found.iter().map(|auth| (&*auth.username, &*auth.password)).collect();
        assert_eq!(pairs, [("narrow", "p:q"), ("wide", "p")]);
    }
}
