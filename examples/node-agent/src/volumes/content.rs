//! The files of configMap, secret, downwardAPI and projected volumes.

use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{DownwardAPIVolumeFile, KeyToPath, Volume};

use super::files::Files;
use crate::config::env::Object;
use crate::config::{Scope, fields};
use crate::spec::{is_file, list, text};

const DEFAULT_MODE: i32 = 0o644;

/// Whether the agent supplies the volume's files.
pub(super) fn is_generated(volume: &Volume) -> bool {
    is_secret(volume) || volume.config_map.is_some() || volume.downward_api.is_some()
}

/// Whether the volume may hold credentials.
pub(super) fn is_secret(volume: &Volume) -> bool {
    volume.secret.is_some() || volume.projected.is_some()
}

pub(super) async fn gather(scope: Scope<'_>, volume: &Volume) -> Result<Files> {
    let mut content = Content { scope, files: Files::new(), default_mode: None };
    if let Some(map) = &volume.config_map {
        content.default_mode = map.default_mode;
        content.object(Object::ConfigMap(&map.name), list(&map.items), map.optional).await?;
    } else if let Some(secret) = &volume.secret {
        content.default_mode = secret.default_mode;
        let object = Object::Secret(text(&secret.secret_name));
        content.object(object, list(&secret.items), secret.optional).await?;
    } else if let Some(downward) = &volume.downward_api {
        content.default_mode = downward.default_mode;
        content.downward(list(&downward.items))?;
    } else if let Some(projected) = &volume.projected {
        content.default_mode = projected.default_mode;
        for source in list(&projected.sources) {
            if let Some(map) = &source.config_map {
                content
                    .object(Object::ConfigMap(&map.name), list(&map.items), map.optional)
                    .await?;
            }
            if let Some(secret) = &source.secret {
                let object = Object::Secret(&secret.name);
                content.object(object, list(&secret.items), secret.optional).await?;
            }
            if let Some(downward) = &source.downward_api {
                content.downward(list(&downward.items))?;
            }
            if let Some(projection) = &source.service_account_token {
                let token = scope.origin.token(scope.pod, projection).await?;
                content.add(&projection.path, token.into(), None)?;
            }
        }
    }
    Ok(content.files)
}

struct Content<'a> {
    scope: Scope<'a>,
    files: Files,
    default_mode: Option<i32>,
}

impl Content<'_> {
    async fn object(
        &mut self,
        object: Object<'_>,
        items: &[KeyToPath],
        optional: Option<bool>,
    ) -> Result<()> {
        let data = object.load(self.scope, optional).await?;
        if items.is_empty() {
            return data.into_iter().try_for_each(|(key, value)| self.add(&key, value, None));
        }
        for item in items {
            match data.get(&item.key) {
                Some(value) => self.add(&item.path, value.clone(), item.mode)?,
                None => ensure!(optional == Some(true), "{object} has no key {:?}", item.key),
            }
        }
        Ok(())
    }

    fn downward(&mut self, items: &[DownwardAPIVolumeFile]) -> Result<()> {
        for item in items {
            let value = match (&item.field_ref, &item.resource_field_ref) {
                (Some(selector), _) => fields::field(self.scope, &selector.field_path)?,
                (_, Some(selector)) => fields::resource(self.scope, "", selector)?,
                (None, None) => continue,
            };
            self.add(&item.path, value.into(), item.mode)?;
        }
        Ok(())
    }

    fn add(&mut self, path: &str, data: Vec<u8>, mode: Option<i32>) -> Result<()> {
        ensure!(is_file(path), "{path:?} cannot be the name of a file in a volume");
        let parts = Path::new(path).components().filter(|part| *part != Component::CurDir);
        let mode = mode.or(self.default_mode).unwrap_or(DEFAULT_MODE).unsigned_abs() & 0o777;
        self.files.insert(parts.collect::<PathBuf>(), (data, mode));
        Ok(())
    }
}
