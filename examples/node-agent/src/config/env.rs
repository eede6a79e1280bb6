//! A container's environment, and `$(VAR)` references to it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Container, EnvVarSource};

use super::{Scope, fields};
use crate::spec::{PodExt, list, text};

/// References can double a value with each variable. Linux takes 128 KiB per string.
const MAX_EXPANDED: usize = 1 << 20;

/// Keys and values of a ConfigMap or Secret.
pub(crate) type Data = BTreeMap<String, Vec<u8>>;

/// A reference to a ConfigMap or Secret in the pod's namespace.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Object<'a> {
    /// Its `data` alone, which is all that variables can come from.
    ConfigMapText(&'a str),
    ConfigMap(&'a str),
    Secret(&'a str),
}

impl std::fmt::Display for Object<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::ConfigMapText(name) | Self::ConfigMap(name) => write!(f, "configmap {name:?}"),
            Self::Secret(name) => write!(f, "secret {name:?}"),
        }
    }
}

impl Object<'_> {
    /// The object's contents. An optional one that does not exist is empty.
    pub(crate) async fn load(self, scope: Scope<'_>, optional: Option<bool>) -> Result<Data> {
        let namespace = scope.pod.namespace();
        let data = match self {
            Self::ConfigMapText(name) | Self::ConfigMap(name) => {
                scope.origin.config_map(namespace, name).await?.map(|map| {
                    let binary = map.binary_data.filter(|_| matches!(self, Self::ConfigMap(_)));
                    let binary = binary.into_iter().flatten().map(|(key, value)| (key, value.0));
                    let plain = map.data.into_iter().flatten().map(|(k, v)| (k, v.into_bytes()));
                    plain.chain(binary).collect()
                })
            }
            Self::Secret(name) => scope.origin.secret(namespace, name).await?.map(|secret| {
                secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect()
            }),
        };
        let fallback = (optional == Some(true)).then(Data::new);
        data.or(fallback).with_context(|| format!("{self} not found"))
    }
}

/// Variables by name. Values are bytes, as a Secret's are, and so it has no `Debug`.
#[derive(Default)]
pub(crate) struct Environment(Data);

impl Environment {
    /// Later sources win: Services, then `envFrom`, then `env`.
    pub(crate) async fn of(scope: Scope<'_>, container: &Container) -> Result<Self> {
        let services = scope.origin.service_env(scope.pod).await?;
        let mut env = Self(services.into_iter().map(|(k, v)| (k, v.into_bytes())).collect());
        for source in list(&container.env_from) {
            let map = source.config_map_ref.as_ref();
            let map = map.map(|map| (Object::ConfigMapText(&map.name), map.optional));
            let secret = source.secret_ref.as_ref().map(|s| (Object::Secret(&s.name), s.optional));
            if let Some((object, optional)) = map.or(secret) {
                let (data, prefix) = (object.load(scope, optional).await?, text(&source.prefix));
                env.0
                    .extend(data.into_iter().map(|(key, value)| (format!("{prefix}{key}"), value)));
            }
        }
        for variable in list(&container.env) {
            let value = match &variable.value_from {
                Some(source) => resolve(scope, container, source).await,
                None => Ok(Some(env.expand(text(&variable.value)))),
            };
            if let Some(value) = value.with_context(|| format!("variable {}", variable.name))? {
                ensure!(value.len() <= MAX_EXPANDED, "variable {} is over 1 MiB", variable.name);
                env.0.insert(variable.name.clone(), value);
            }
        }
        Ok(env)
    }

    /// The variables whose values the spec itself gives, which is what probes can refer to.
    pub(crate) fn literal(container: &Container) -> Self {
        let literal = list(&container.env).iter().filter(|variable| variable.value_from.is_none());
        Self(
            literal.map(|variable| (variable.name.clone(), text(&variable.value).into())).collect(),
        )
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_slice()))
    }

    /// [`Self::expand`], for places that take only text.
    pub(crate) fn expand_text(&self, template: &str) -> String {
        String::from_utf8_lossy(&self.expand(template)).into_owned()
    }

    /// Replaces `$(NAME)` by its value and `$$` by `$`. An unknown name stays as it is written.
    fn expand(&self, template: &str) -> Vec<u8> {
        let mut out = Vec::new();
        let mut rest = template;
        while let Some((before, after)) = rest.split_once('$') {
            if out.len() > MAX_EXPANDED {
                break;
            }
            out.extend(before.as_bytes());
            if let Some((name, after)) = after.strip_prefix('(').and_then(|a| a.split_once(')')) {
                match self.0.get(name) {
                    Some(value) => out.extend(value),
                    None => out.extend(format!("$({name})").as_bytes()),
                }
                rest = after;
            } else {
                out.push(b'$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
        out.extend(rest.as_bytes());
        out
    }
}

/// `None` for an optional key that is missing.
async fn resolve(
    scope: Scope<'_>,
    container: &Container,
    source: &EnvVarSource,
) -> Result<Option<Vec<u8>>> {
    let (object, key, optional) = if let Some(selector) = &source.field_ref {
        return Ok(Some(fields::field(scope, &selector.field_path)?.into()));
    } else if let Some(selector) = &source.resource_field_ref {
        return Ok(Some(fields::resource(scope, &container.name, selector)?.into()));
    } else if let Some(selector) = &source.config_map_key_ref {
        (Object::ConfigMapText(&selector.name), &selector.key, selector.optional)
    } else if let Some(selector) = &source.secret_key_ref {
        (Object::Secret(&selector.name), &selector.key, selector.optional)
    } else {
        bail!("its source is not supported");
    };
    let value = object.load(scope, optional).await?.remove(key);
    ensure!(value.is_some() || optional == Some(true), "{object} has no key {key:?}");
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_as_kubernetes_does() {
        let env = Environment([("A".into(), b"1".into()), ("B".into(), b"$(A)".into())].into());
        for (template, expected) in [
            ("$(A)-$(A)", "1-1"),
            ("$(B)", "$(A)"),
            ("$$(A)", "$(A)"),
            ("$$$(A)", "$1"),
            ("$(date +%s) $(A)", "$(date +%s) 1"),
            ("$A ${A} $", "$A ${A} $"),
            ("$(A", "$(A"),
            ("kill $$", "kill $"),
        ] {
            assert_eq!(env.expand_text(template), expected);
        }
    }
}
