//! A container's environment, and `$(VAR)` references to it.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Container, EnvVarSource};

use crate::context::{Data, Object, PodContext};
use crate::downward;
use crate::spec::{list, text};

/// The limit for all of a container's variables after expansion, and again for its command and
/// arguments. Without one, each variable could double the size of the last by referring to it
/// twice. By default, Linux allows 2 MiB for both together.
const MAX_BYTES: usize = 4 << 20;

/// What is left of [`MAX_BYTES`].
pub(crate) struct Budget(usize);

impl Budget {
    pub(crate) fn new() -> Self {
        Self(MAX_BYTES)
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.0 = self.0.checked_sub(bytes).context("the expanded text is over 4 MiB in all")?;
        Ok(())
    }
}

/// Variables by name. Values are bytes, as a Secret's are, and so it has no `Debug`.
#[derive(Default)]
pub(crate) struct Environment(Data);

impl Environment {
    /// The kubelet's `makeEnvironmentVariables`. Later sources win: Services, then `envFrom`, then
    /// `env`.
    pub(crate) async fn of(context: PodContext<'_>, container: &Container) -> Result<Self> {
        let services =
            context.objects.service_env(context.pod).await.map_err(anyhow::Error::from_boxed)?;
        let budget = &mut Budget::new();
        let mut env = Self(services.into_iter().map(|(k, v)| (k, v.into_bytes())).collect());
        for source in list(&container.env_from) {
            let map = source.config_map_ref.as_ref();
            let map = map.map(|map| (Object::ConfigMapText(&map.name), map.optional));
            let secret = source.secret_ref.as_ref().map(|s| (Object::Secret(&s.name), s.optional));
            if let Some((object, optional)) = map.or(secret) {
                for (key, value) in object.load(context, optional).await? {
                    let name = format!("{}{key}", text(&source.prefix));
                    budget.spend(name.len() + value.len()).context("envFrom")?;
                    env.0.insert(name, value);
                }
            }
        }
        for variable in list(&container.env) {
            let value = match &variable.value_from {
                Some(source) => resolve(context, container, source).await.and_then(|value| {
                    budget.spend(value.as_ref().map_or(0, Vec::len)).map(|()| value)
                }),
                None => env.expand(text(&variable.value), budget).map(Some),
            };
            if let Some(value) = value.with_context(|| format!("variable {}", variable.name))? {
                env.0.insert(variable.name.clone(), value);
            }
        }
        Ok(env)
    }

    /// What a probe's command can refer to: the kubelet's `ExpandContainerCommandOnlyStatic`, for
    /// which a variable with a `valueFrom` is empty.
    pub(crate) fn literal(container: &Container) -> Self {
        let variables = list(&container.env).iter();
        Self(variables.map(|it| (it.name.clone(), text(&it.value).into())).collect())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_slice()))
    }

    /// Expands each word of a command.
    pub(crate) fn expand_all(&self, words: &[String], budget: &mut Budget) -> Result<Vec<String>> {
        words.iter().map(|word| into_text(self.expand(word, budget)?)).collect()
    }

    /// Expands a `subPathExpr`. A missing or empty variable is an error, or the container would get
    /// more of the volume than its own part.
    pub(crate) fn expand_sub_path(&self, template: &str) -> Result<String> {
        let path = expand(template, &mut Budget::new(), |name| {
            let value = self.0.get(name).filter(|value| !value.is_empty());
            value.map(Some).with_context(|| format!("missing value for {name}"))
        });
        into_text(path?)
    }

    fn expand(&self, template: &str, budget: &mut Budget) -> Result<Vec<u8>> {
        expand(template, budget, |name| Ok(self.0.get(name)))
    }
}

/// CRI carries commands and paths as text. The error leaves out the bytes, which may be a Secret's.
fn into_text(expanded: Vec<u8>) -> Result<String> {
    String::from_utf8(expanded).ok().context("it refers to a variable whose value is not UTF-8")
}

/// Replaces `$(NAME)` by its value and `$$` by `$`. An unknown name stays as it is written.
fn expand<'a>(
    template: &str,
    budget: &mut Budget,
    value: impl Fn(&str) -> Result<Option<&'a Vec<u8>>>,
) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    let mut push = |bytes: &[u8]| budget.spend(bytes.len()).map(|()| out.extend_from_slice(bytes));
    // The length of the text after the last `)`. A `$(` in there is never closed, and searching for
    // its end each time would take quadratic time.
    let unclosed_tail = template.rsplit(')').next().map_or(0, str::len);
    let mut rest = template;
    while let Some((before, after)) = rest.split_once('$') {
        push(before.as_bytes())?;
        let reference = after.strip_prefix('(').filter(|inside| inside.len() > unclosed_tail);
        if let Some((name, after)) = reference.and_then(|inside| inside.split_once(')')) {
            match value(name)? {
                Some(value) => push(value)?,
                None => push(format!("$({name})").as_bytes())?,
            }
            rest = after;
        } else {
            push(b"$")?;
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    push(rest.as_bytes())?;
    Ok(out)
}

/// `None` for an optional key that is missing.
async fn resolve(
    context: PodContext<'_>,
    container: &Container,
    source: &EnvVarSource,
) -> Result<Option<Vec<u8>>> {
    let (object, key, optional) = if let Some(selector) = &source.field_ref {
        return Ok(Some(downward::field(context, &selector.field_path)?.into()));
    } else if let Some(selector) = &source.resource_field_ref {
        return Ok(Some(downward::resource(context, &container.name, selector)?.into()));
    } else if let Some(selector) = &source.config_map_key_ref {
        (Object::ConfigMapText(&selector.name), &selector.key, selector.optional)
    } else if let Some(selector) = &source.secret_key_ref {
        (Object::Secret(&selector.name), &selector.key, selector.optional)
    } else {
        bail!("its source is not supported");
    };
    let value = object.load(context, optional).await?.remove(key);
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
            assert_eq!(env.expand(template, &mut Budget::new()).unwrap(), expected.as_bytes());
        }
    }

    #[test]
    fn a_binary_value_is_refused_in_a_command_or_a_path() {
        let env = Environment([("KEY".into(), b"a\xff".into())].into());
        let in_command = env.expand_all(&["$(KEY)".into()], &mut Budget::new());
        for error in [in_command.unwrap_err(), env.expand_sub_path("$(KEY)").unwrap_err()] {
            assert!(error.to_string().ends_with("is not UTF-8"), "{error}");
        }
    }

    #[test]
    fn a_sub_path_needs_every_variable() {
        let env = Environment([("A".into(), b"a".into()), ("EMPTY".into(), Vec::new())].into());
        assert_eq!(env.expand_sub_path("x/$(A)").unwrap(), "x/a");
        for template in ["$(EMPTY)", "x/$(EMPTY)", "$(A)/$(UNSET)"] {
            assert!(env.expand_sub_path(template).is_err(), "{template}");
        }
    }
}
