//! What plugins are told of a pod, and the lookup of its ConfigMaps and Secrets.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Error, Result};
use cri_api::v1::RuntimeHandlerFeatures;
use cri_client::Client;

use crate::host::Host;
use crate::source::ObjectSource;
use crate::spec::{ParsedPod, PodExt, non_empty};

/// What a plugin is told of the pod that it works for.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct PodContext<'a> {
    /// The node.
    pub host: &'a Host,
    /// The pod. While a resize is pending, it has the resources that it was last allocated.
    pub pod: &'a ParsedPod,
    /// The objects that it may refer to.
    pub objects: &'a dyn ObjectSource,
    /// Its own addresses. Empty until it has a sandbox, and on the node's network.
    pub ips: &'a [String],
}

impl<'a> PodContext<'a> {
    /// A pod that has no address yet.
    pub fn new(host: &'a Host, pod: &'a ParsedPod, objects: &'a dyn ObjectSource) -> Self {
        Self { host, pod, objects, ips: &[] }
    }

    /// The addresses at which the pod is reached.
    pub fn addresses(&self) -> Vec<String> {
        if self.pod.host_network() {
            self.host.pod_ips(&self.host.ips())
        } else {
            self.ips.to_vec()
        }
    }

    /// The runtime handler that the pod's RuntimeClass names, or else the default one.
    pub(crate) async fn runtime_handler(&self) -> Result<String> {
        match non_empty(&self.pod.spec().runtime_class_name) {
            Some(class) => self.objects.runtime_handler(class).await.map_err(Error::from_boxed),
            None => Ok(String::new()),
        }
    }

    /// The features that the runtime reports for the pod's handler.
    pub(crate) async fn runtime_features(&self, client: &Client) -> Result<RuntimeHandlerFeatures> {
        let name = self.runtime_handler().await?;
        let handler = client.status().await?.handlers.into_iter().find(|it| it.name == name);
        Ok(handler.and_then(|handler| handler.features).unwrap_or_default())
    }
}

impl fmt::Debug for PodContext<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PodContext").field("pod", self.pod).finish_non_exhaustive()
    }
}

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
    pub(crate) async fn load(
        self,
        context: PodContext<'_>,
        optional: Option<bool>,
    ) -> Result<Data> {
        let namespace = context.pod.namespace();
        let data = match self {
            Self::ConfigMapText(name) | Self::ConfigMap(name) => context
                .objects
                .config_map(namespace, name)
                .await
                .map_err(Error::from_boxed)?
                .map(|map| {
                    let binary = map.binary_data.filter(|_| matches!(self, Self::ConfigMap(_)));
                    let binary = binary.into_iter().flatten().map(|(key, value)| (key, value.0));
                    let plain = map.data.into_iter().flatten().map(|(k, v)| (k, v.into_bytes()));
                    plain.chain(binary).collect()
                }),
            Self::Secret(name) => context
                .objects
                .secret(namespace, name)
                .await
                .map_err(Error::from_boxed)?
                .map(|secret| {
                    secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect()
                }),
        };
        let fallback = (optional == Some(true)).then(Data::new);
        data.or(fallback).with_context(|| format!("{self} not found"))
    }
}
