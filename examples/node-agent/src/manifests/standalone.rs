//! The origin of pods that come from manifests.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use anyhow::{Result, bail};
use cri_api::async_trait;
use k8s_openapi::api::core::v1::{
    ConfigMap, Pod, PodStatus, Secret, ServiceAccountTokenProjection,
};

use super::decode::{Key, Object};
use crate::console::{Console, subject};
use crate::lock;
use crate::origin::{Origin, PodEvent};
use crate::spec::{PodExt, list, text};
use crate::status::is_terminal;

/// Looks objects up among the manifests, and reports on the console.
pub(crate) struct Standalone {
    console: Console,
    objects: Mutex<BTreeMap<Key, Object>>,
    /// The last line printed about each live pod's status, by UID.
    summaries: Mutex<HashMap<String, String>>,
}

impl Standalone {
    pub(super) fn new(console: Console) -> Self {
        Self { console, objects: Mutex::default(), summaries: Mutex::default() }
    }

    pub(super) fn replace<'a>(&self, objects: impl Iterator<Item = &'a Object>) {
        let others = objects.filter(|object| !matches!(object, Object::Pod(_)));
        *lock(&self.objects) = others.map(|object| (object.key(), object.clone())).collect();
    }

    fn get(&self, kind: &'static str, namespace: &str, name: &str) -> Option<Object> {
        lock(&self.objects).get(&(kind, namespace.into(), name.into())).cloned()
    }

    #[cfg(test)]
    pub(crate) fn holding(manifest: &str) -> Self {
        let host = crate::host::Host::for_tests("/state".as_ref());
        let origin = Self::new(Console::new(std::io::sink()));
        origin.replace(super::decode::decode(manifest.as_bytes(), &host).unwrap().values());
        origin
    }
}

#[async_trait]
impl Origin for Standalone {
    async fn config_map(&self, namespace: &str, name: &str) -> Result<Option<ConfigMap>> {
        let Some(Object::ConfigMap(map)) = self.get("ConfigMap", namespace, name) else {
            return Ok(None);
        };
        Ok(Some(*map))
    }

    async fn secret(&self, namespace: &str, name: &str) -> Result<Option<Secret>> {
        let Some(Object::Secret(secret)) = self.get("Secret", namespace, name) else {
            return Ok(None);
        };
        Ok(Some(*secret))
    }

    async fn token(&self, _: &Pod, _: &ServiceAccountTokenProjection) -> Result<String> {
        bail!("serviceAccountToken: only pods from an API server can have one")
    }

    async fn runtime_handler(&self, class: &str) -> Result<String> {
        match self.get("RuntimeClass", "default", class) {
            Some(Object::RuntimeClass(class)) => Ok(class.handler),
            _ => bail!("runtimeClassName: no manifest defines the RuntimeClass {class:?}"),
        }
    }

    async fn service_env(&self, _: &Pod) -> Result<Vec<(String, String)>> {
        Ok(Vec::new())
    }

    fn status(&self, pod: &Pod, status: &PodStatus) {
        let ready =
            list(&status.conditions).iter().any(|c| c.type_ == "Ready" && c.status == "True");
        let summary = match text(&status.phase) {
            "Running" if ready => "pod is Running and ready".into(),
            "Running" => "pod is Running, not ready".into(),
            "Pending" => "pod is Pending".into(),
            phase => format!("pod {phase}"),
        };
        let mut summaries = lock(&self.summaries);
        if summaries.get(pod.uid()) != Some(&summary) {
            self.console.event(&subject(pod, None), text(&status.phase) == "Failed", &summary);
        }
        if is_terminal(status) {
            summaries.remove(pod.uid());
        } else {
            summaries.insert(pod.uid().into(), summary);
        }
    }

    fn event(&self, pod: &Pod, event: &PodEvent) {
        if event.reason != "Created" {
            let subject = subject(pod, event.container.as_deref());
            self.console.event(&subject, event.warning, &event.message);
        }
    }
}
