//! Bind mounts.

use std::io;

use bollard::models::{
    Mount as DockerMount, MountBindOptions, MountBindOptionsPropagationEnum as Propagation,
    MountType,
};
use cri_api::v1::{Mount, MountPropagation};
use cri_api::{Error, ErrorKind, Result};

use crate::error::unsupported;

/// Uses Docker's structured mounts, in which a colon or a comma in a path is only text.
pub async fn binds(mounts: impl Iterator<Item = &Mount>) -> Result<Vec<DockerMount>> {
    let mut binds: Vec<DockerMount> = Vec::new();
    for mount in mounts {
        let bind = bind(mount).await?;
        // Docker refuses two mounts on one path. The later would have hidden the earlier.
        binds.retain(|earlier| earlier.target != bind.target);
        binds.push(bind);
    }
    Ok(binds)
}

async fn bind(mount: &Mount) -> Result<DockerMount> {
    let target = &mount.container_path;
    if !mount.image().image.is_empty() {
        return Err(unsupported(format_args!("the image volume at {target:?}")));
    }
    if !mount.uid_mappings.is_empty() || !mount.gid_mappings.is_empty() {
        return Err(unsupported(format_args!("the id-mapped mount at {target:?}")));
    }
    let propagation = match mount.propagation {
        // `None` leaves it to Docker. Its default is private, except for a source that contains
        // Docker's own root, for which it refuses an explicit private.
        MountPropagation::Private => None,
        MountPropagation::HostToContainer => Some(Propagation::RSLAVE),
        MountPropagation::Bidirectional => Some(Propagation::RSHARED),
        other => return Err(unsupported(format_args!("the mount propagation {other:?}"))),
    };
    let source = match tokio::fs::canonicalize(&mount.host_path).await {
        Ok(path) => path.into_os_string().into_string().unwrap_or_else(|_| mount.host_path.clone()),
        // Docker makes the directory, as a `hostPath` volume with no type expects.
        Err(error) if error.kind() == io::ErrorKind::NotFound => mount.host_path.clone(),
        Err(error) => {
            let what = format!("cannot mount {:?}", mount.host_path);
            return Err(Error::caused_by(ErrorKind::InvalidArgument, what, error));
        }
    };
    Ok(DockerMount {
        typ: Some(MountType::BIND),
        source: Some(source),
        target: Some(target.clone()),
        read_only: Some(mount.readonly),
        bind_options: Some(MountBindOptions {
            propagation,
            create_mountpoint: Some(true),
            read_only_non_recursive: Some(mount.readonly && !mount.recursive_read_only),
            read_only_force_recursive: Some(mount.recursive_read_only),
            ..Default::default()
        }),
        ..Default::default()
    })
}

pub fn kernel_has_recursive_read_only() -> bool {
    let uname = rustix::system::uname();
    let release = uname.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|n| n.parse().unwrap_or(0));
    (numbers.next(), numbers.next()) >= (Some(5u32), Some(12))
}
