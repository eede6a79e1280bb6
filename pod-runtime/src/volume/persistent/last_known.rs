//! Where each of a pod's volumes was mounted, for an agent that starts while the API server or the
//! driver is away. With this it can still restart the pod's containers.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::spec::PodExt;
use crate::stored;
use crate::util::unblock;
use crate::volume::mount;
use crate::volume::plugin::{Mounted, SetUp};

const VERSION: u64 = 1;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct LastKnown {
    path: PathBuf,
    read_only: bool,
    relabel: bool,
    bound_to: Option<String>,
}

fn file(request: SetUp<'_>) -> PathBuf {
    let pod_dir = request.context.host.pod_dir(request.context.pod.uid());
    pod_dir.join(format!("persistent/{}.json", request.volume.name))
}

/// The file is not synced, because the mount would not survive a power cut either.
pub(super) async fn save(request: SetUp<'_>, mounted: &Mounted) -> io::Result<()> {
    let Mounted { path, read_only, relabel, bound_to, .. } = mounted.clone();
    let json = stored::encode(VERSION, LastKnown { path, read_only, relabel, bound_to })?;
    let file = file(request);
    unblock(move || {
        std::fs::create_dir_all(file.parent().unwrap_or(&file))?;
        cri_fs::Replace::new().sync(false).write(&file, &json)
    })
    .await
}

/// The volume as an earlier agent set it up, if it is still there.
pub(super) async fn find(request: SetUp<'_>) -> Option<Mounted> {
    let file = file(request);
    let root = request.context.host.root.clone();
    unblock(move || read(&file, &root)).await
}

fn read(file: &Path, root: &Path) -> Option<Mounted> {
    let LastKnown { path, read_only, relabel, bound_to } = stored::read(file, VERSION).ok()??;
    // A path in the state directory must still be mounted. One outside is a `hostPath` directory,
    // which is accepted, or a device, which is not, because a reboot can renumber devices.
    let is_there = if path.starts_with(root) {
        mount::points_below(&path).ok()?.contains(&path)
    } else {
        path.is_dir()
    };
    is_there.then(|| Mounted { read_only, relabel, bound_to, refresh: true, ..Mounted::at(path) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_opens_and_a_volume_that_has_gone_is_not_used() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("root");
        std::fs::create_dir(&root).unwrap();
        let find = |path: &Path| {
            let json = format!(
                r#"{{"version":1,"path":{path:?},"readOnly":true,"relabel":false,"boundTo":"pv"}}"#
            );
            std::fs::write(root.join("v.json"), json).unwrap();
            read(&root.join("v.json"), &root)
        };
        let found = find(dir.path()).unwrap();
        assert!(found.read_only && found.refresh && found.bound_to.unwrap() == "pv");
        assert!(find(&root).is_none() && find(Path::new("/dev/null")).is_none());
    }
}
