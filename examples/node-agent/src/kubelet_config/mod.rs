//! A `KubeletConfiguration`: `--config`, then the drop-ins of `--config-dir`, then the flags.

mod files;
mod flags;
mod general;
mod node;
pub(crate) mod providers;
mod resources;
mod scalar;
#[cfg(test)]
mod tests;
mod unhonoured;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(crate) use self::flags::Flags;
pub(crate) use self::general::{AuthorizationMode, General, TlsVersion};
pub(crate) use self::node::NodeSettings;

#[derive(Debug, Default)]
pub(crate) struct KubeletConfig {
    /// `None` unless the agent is configured as a kubelet, since its own flags have other defaults.
    pub general: Option<General>,
    pub node: NodeSettings,
    pub resources: resources::Settings,
    /// The settings and flags that have no effect here.
    pub unhonoured: Vec<String>,
    /// The settings that were given and are honoured.
    honoured: Value,
}

impl KubeletConfig {
    /// Blocks.
    pub fn read(file: Option<&Path>, drop_ins: Option<&Path>, flags: &Flags) -> Result<Self> {
        let mut settings = files::read(file, drop_ins)?;
        flags.apply(&mut settings)?;
        let (general, unread) = part::<General>(&settings)?;
        let (node, unread_by_node) = part::<NodeSettings>(&settings)?;
        let (resources, unread_by_resources) = part::<resources::Settings>(&settings)?;
        general.validate()?;
        node.validate()?;
        resources.validate()?;

        let mut unhonoured = Vec::from_iter(flags.unhonoured());
        for key in &(&unread & &unread_by_node) & &unread_by_resources {
            let value = settings.as_object_mut().and_then(|all| all.remove(&key));
            let value = value.unwrap_or_default();
            unhonoured::refuse_if_protective(&key, &value)?;
            // kubeadm writes `0s` for a setting that it leaves at its default.
            if value != "0s" {
                unhonoured.push(key);
            }
        }
        let is_kubelets =
            file.or(drop_ins).is_some() || flags.keys().any(|key| !node::STANDALONE.contains(&key));
        Ok(Self {
            general: is_kubelets.then_some(general),
            resources: if is_kubelets {
                resources
            } else {
                resources::Settings::beside_a_kubelet()
            },
            node,
            unhonoured,
            honoured: settings,
        })
    }

    /// What `/configz` shows: the settings that have an effect, and the defaults that audits ask
    /// about.
    pub fn in_effect(&self) -> Value {
        let mut settings = json!({
            "readOnlyPort": 0,
            "registerNode": self.node.registers(),
            "rotateCertificates": self.node.rotate_certificates,
        });
        if let Some(honoured) = self.honoured.as_object() {
            files::merge(&mut settings, honoured.clone().into());
        }
        if let Some(general) = &self.general {
            files::merge(&mut settings, json!(general));
        }
        settings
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
