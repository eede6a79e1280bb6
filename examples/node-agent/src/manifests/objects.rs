//! The objects that pods from manifests can refer to.

use std::collections::BTreeMap;
use std::sync::Mutex;

use examples_common::lock;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use pod_runtime::{BoxError, ObjectSource, async_trait};

use super::decode::{Key, Object};

#[derive(Default)]
pub(super) struct Objects {
    objects: Mutex<BTreeMap<Key, Object>>,
}

impl Objects {
    pub(super) fn replace<'a>(&self, objects: impl Iterator<Item = &'a Object>) {
        let others = objects.filter(|object| !matches!(object, Object::Pod(_)));
        *lock(&self.objects) = others.map(|object| (object.key(), object.clone())).collect();
    }

    fn get(&self, kind: &'static str, namespace: &str, name: &str) -> Option<Object> {
        lock(&self.objects).get(&(kind, namespace.into(), name.into())).cloned()
    }
}

#[async_trait]
impl ObjectSource for Objects {
    async fn config_map(&self, namespace: &str, name: &str) -> Result<Option<ConfigMap>, BoxError> {
        let Some(Object::ConfigMap(map)) = self.get("ConfigMap", namespace, name) else {
            return Ok(None);
        };
        Ok(Some(*map))
    }

    async fn secret(&self, namespace: &str, name: &str) -> Result<Option<Secret>, BoxError> {
        let Some(Object::Secret(secret)) = self.get("Secret", namespace, name) else {
            return Ok(None);
        };
        Ok(Some(*secret))
    }

    async fn runtime_handler(&self, class: &str) -> Result<String, BoxError> {
        match self.get("RuntimeClass", "default", class) {
            Some(Object::RuntimeClass(class)) => Ok(class.handler),
            _ => {
                Err(format!("runtimeClassName: no manifest defines the RuntimeClass {class:?}")
                    .into())
            }
        }
    }
}
