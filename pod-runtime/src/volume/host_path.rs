//! `hostPath` volumes.

use std::fs::{self, File};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cri_api::async_trait;
use k8s_openapi::api::core::v1::{HostPathVolumeSource, Volume};

use super::plugin::{Mounted, SetUp, VolumePlugin};
use crate::error::BoxError;
use crate::spec::text;
use crate::util::unblock;

pub(crate) struct HostPath;

#[async_trait]
impl VolumePlugin for HostPath {
    fn name(&self) -> &str {
        "hostPath"
    }

    fn handles(&self, volume: &Volume) -> bool {
        volume.host_path.is_some()
    }

    async fn set_up(&self, request: SetUp<'_>) -> Result<Mounted, BoxError> {
        let source = request.volume.host_path.clone().unwrap_or_default();
        Ok(unblock(move || check_host_path(&source).map(|()| Mounted::at(source.path))).await?)
    }
}

/// The kubelet's `checkType`.
fn check_host_path(source: &HostPathVolumeSource) -> Result<()> {
    let path = Path::new(&source.path);
    let wanted = text(&source.type_);
    let context = || format!("hostPath {}", path.display());
    match wanted {
        "" => return Ok(()),
        "DirectoryOrCreate" if !path.exists() => fs::create_dir_all(path).with_context(context)?,
        "FileOrCreate" if !path.exists() => drop(File::create(path).with_context(context)?),
        _ => {}
    }
    let found = fs::metadata(path).with_context(context)?.file_type();
    let wanted = wanted.trim_end_matches("OrCreate");
    let matches = match wanted {
        "Directory" => found.is_dir(),
        "File" => found.is_file(),
        "Socket" => found.is_socket(),
        "CharDevice" => found.is_char_device(),
        _ => found.is_block_device(),
    };
    ensure!(matches, "{} is not a {wanted}", context());
    Ok(())
}
