//! From what the user typed to pods and containers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use cri_client::{Client, Container, Sandbox};

/// The flags that narrow a command to some pods.
#[derive(Clone, Debug, clap::Args)]
pub struct Selector {
    /// Only pods in this namespace [default: all]
    #[arg(long, short)]
    pub namespace: Option<String>,
    /// Only pods with this label; repeat it, or use commas, for several
    #[arg(long = "label", short, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    pub labels: Vec<(String, String)>,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        // Refuse kubectl's `!=` and `==`, which would otherwise parse and match nothing.
        Some((key, value)) if !key.is_empty() && !key.ends_with('!') && !value.starts_with('=') => {
            Ok((key.into(), value.into()))
        }
        _ => Err("a label is written KEY=VALUE"),
    }
}

impl Selector {
    pub fn matches(&self, namespace: &str, labels: &BTreeMap<String, String>) -> bool {
        self.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
            && self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
    }

    pub fn matches_sandbox(&self, sandbox: &Sandbox) -> bool {
        self.matches(&sandbox.pod.namespace, &sandbox.labels)
    }

    pub fn is_empty(&self) -> bool {
        self.namespace.is_none() && self.labels.is_empty()
    }
}

/// What a name or id on the command line stands for.
pub struct Target {
    pub namespace: String,
    pub pod: String,
    /// All those of the pod, or the one whose id was given.
    pub containers: Vec<Container>,
    pub is_container: bool,
}

impl Target {
    /// Takes `POD`, `NAMESPACE/POD`, or the start of a container's id, in that order.
    pub async fn find(cri: &Client, text: &str, selector: &Selector) -> Result<Self> {
        let (mut containers, mut sandboxes) =
            tokio::try_join!(cri.containers().into_future(), cri.sandboxes().into_future())?;
        sandboxes.retain(|sandbox| selector.matches_sandbox(sandbox));
        let is_named = |it: &Sandbox| it.pod.name == text || it.pod.to_string() == text;
        let is_container = !sandboxes.iter().any(is_named);
        if is_container {
            containers.retain(|container| !text.is_empty() && container.id.starts_with(text));
            sandboxes.retain(|sandbox| containers.iter().any(|it| it.sandbox_id == sandbox.id));
        } else {
            sandboxes.retain(is_named);
        }
        containers.retain(|container| sandboxes.iter().any(|it| it.id == container.sandbox_id));

        let pods: BTreeSet<_> = sandboxes.iter().map(|sandbox| sandbox.pod.to_string()).collect();
        let Some(sandbox) = sandboxes.pop() else {
            bail!(
                "no pod is named {text:?}, and no container's id starts with it; `cri ps -a` lists them"
            );
        };
        if is_container && containers.len() > 1 {
            bail!(
                "the ids of {} containers start with {text:?}; give more of one",
                containers.len()
            );
        }
        if pods.len() > 1 {
            bail!("several pods are named {text:?}; choose one of {}", list(pods));
        }
        Ok(Self {
            namespace: sandbox.pod.namespace,
            pod: sandbox.pod.name,
            containers,
            is_container,
        })
    }

    /// Keeps the containers with this name, if one is given.
    pub fn narrow(&mut self, name: Option<&str>) -> Result<()> {
        let Some(name) = name else { return Ok(()) };
        let names = self.names();
        self.containers.retain(|container| container.name == name);
        if self.containers.is_empty() {
            bail!("{self} has no container {name:?}; it has {names}");
        }
        Ok(())
    }

    pub fn names(&self) -> String {
        list(self.containers.iter().map(|container| container.name.clone()).collect())
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.pod)
    }
}

fn list(names: BTreeSet<String>) -> String {
    if names.is_empty() { "none".into() } else { Vec::from_iter(names).join(", ") }
}
