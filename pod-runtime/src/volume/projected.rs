//! The files of configMap, secret, downwardAPI and projected volumes.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use cri_api::async_trait;
use k8s_openapi::api::core::v1::{DownwardAPIVolumeFile, KeyToPath, Volume};

use super::atomic_writer::{self, FileSpec, Files};
use super::empty_dir::{kubelets_marker, mark_ready, open_to_all};
use super::mount;
use super::plugin::{Mounted, SetUp, VolumePlugin};
use crate::context::{Object, PodContext};
use crate::downward;
use crate::error::BoxError;
use crate::spec::{ParsedPod, PodExt, is_file, list, text};
use crate::util::unblock;

const DEFAULT_MODE: i32 = 0o644;
/// The limit for a volume's files. Many items can name one large key, so the objects' own sizes do
/// not bound it.
const MAX_VOLUME_BYTES: usize = 16 << 20;

/// The plugin for one of the kinds whose files the agent writes.
#[derive(Clone, Copy)]
pub(crate) struct Projected {
    name: &'static str,
    handles: fn(&Volume) -> bool,
    may_hold_credentials: bool,
}

impl Projected {
    pub(crate) const ALL: [Self; 4] = [
        Self {
            name: "configMap",
            handles: |it| it.config_map.is_some(),
            may_hold_credentials: false,
        },
        Self { name: "secret", handles: |it| it.secret.is_some(), may_hold_credentials: true },
        Self {
            name: "downwardAPI",
            handles: |it| it.downward_api.is_some(),
            may_hold_credentials: false,
        },
        Self {
            name: "projected",
            handles: |it| it.projected.is_some(),
            may_hold_credentials: true,
        },
    ];
}

#[async_trait]
impl VolumePlugin for Projected {
    fn name(&self) -> &str {
        self.name
    }

    fn handles(&self, volume: &Volume) -> bool {
        (self.handles)(volume)
    }

    async fn set_up(&self, request: SetUp<'_>) -> Result<Mounted, BoxError> {
        let group = request.fs_group();
        let files = gather(request.context, request.volume, group).await?;
        let PodContext { host, pod, .. } = request.context;
        let dir = host.volume_dir(pod.uid(), request.volume);
        let wrapped = format!("wrapped_{}", request.volume.name);
        let marker = host.replaces_kubelet.then(|| kubelets_marker(host, pod.uid(), &wrapped));
        let size = host.capacity.memory;
        let in_memory = self.may_hold_credentials;
        // The kubelet keeps every other kind on a tmpfs.
        let is_sticky = request.volume.config_map.is_none();
        unblock(move || {
            fs::create_dir_all(&dir)?;
            // Credentials go on a tmpfs if the agent may mount one. If not, they are still
            // protected by the mode of the `pods` directory.
            if in_memory
                && !mount::is_mount_point(&dir)?
                && let Err(error) = mount::tmpfs(&dir, size)
            {
                tracing::debug!(%error, "cannot keep a secret volume in memory");
            }
            open_to_all(&dir, is_sticky, group)?;
            atomic_writer::write(&dir, &files, group)?;
            marker.iter().filter(|it| !it.exists()).try_for_each(|it| mark_ready(it))?;
            Ok(Mounted { read_only: true, relabel: true, refresh: true, ..Mounted::at(dir) })
        })
        .await
    }
}

/// The user that every container runs as, if the spec names one: the kubelet's `FsUserFrom`.
fn common_user(pod: &ParsedPod) -> Option<u32> {
    let of_pod = pod.spec().security_context.as_ref().and_then(|it| it.run_as_user);
    let lasting = list(&pod.spec().init_containers).iter().chain(&pod.spec().containers);
    let mut users =
        lasting.map(|it| it.security_context.as_ref().and_then(|it| it.run_as_user).or(of_pod));
    let first = users.next()??;
    users.all(|user| user == Some(first)).then(|| first.try_into().ok())?
}

async fn gather(context: PodContext<'_>, volume: &Volume, group: Option<u32>) -> Result<Files> {
    let mut content = Content { context, files: Files::new(), default_mode: None, bytes: 0 };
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
                let token = context
                    .objects
                    .token(context.pod, projection)
                    .await
                    .map_err(anyhow::Error::from_boxed)?;
                // As with the kubelet, the token is private whenever its reader is known.
                let owner = common_user(context.pod);
                content.add(
                    &projection.path,
                    token.into(),
                    owner.or(group).map(|_| 0o600),
                    owner,
                )?;
            }
        }
    }
    Ok(content.files)
}

struct Content<'a> {
    context: PodContext<'a>,
    files: Files,
    default_mode: Option<i32>,
    bytes: usize,
}

impl Content<'_> {
    async fn object(
        &mut self,
        object: Object<'_>,
        items: &[KeyToPath],
        optional: Option<bool>,
    ) -> Result<()> {
        let data = object.load(self.context, optional).await?;
        if items.is_empty() {
            return data.into_iter().try_for_each(|(key, value)| self.add(&key, value, None, None));
        }
        for item in items {
            match data.get(&item.key) {
                Some(value) => self.add(&item.path, value.clone(), item.mode, None)?,
                None => ensure!(optional == Some(true), "{object} has no key {:?}", item.key),
            }
        }
        Ok(())
    }

    fn downward(&mut self, items: &[DownwardAPIVolumeFile]) -> Result<()> {
        for item in items {
            let value = match (&item.field_ref, &item.resource_field_ref) {
                (Some(selector), _) => downward::field(self.context, &selector.field_path)?,
                (_, Some(selector)) => downward::resource(self.context, "", selector)?,
                (None, None) => continue,
            };
            self.add(&item.path, value.into(), item.mode, None)?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        path: &str,
        data: Vec<u8>,
        mode: Option<i32>,
        owner: Option<u32>,
    ) -> Result<()> {
        self.bytes += path.len() + data.len();
        ensure!(self.bytes <= MAX_VOLUME_BYTES, "its files are over 16 MiB in all");
        ensure!(is_file(path), "{path:?} cannot be the name of a file in a volume");
        let parts = Path::new(path).components().filter(|part| *part != Component::CurDir);
        let mode = mode.or(self.default_mode).unwrap_or(DEFAULT_MODE).unsigned_abs() & 0o777;
        self.files.insert(parts.collect::<PathBuf>(), FileSpec { data, mode, owner });
        Ok(())
    }
}
