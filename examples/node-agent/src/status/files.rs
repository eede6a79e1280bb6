//! Each pod's status as a file, `<root>/status/<uid>.json`.
//!
//! People read them where there is no API server. The next agent reads them for what the runtime
//! does not keep: start times, probe results, and which pods are over.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use cri_api::PodUid;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use serde::{Deserialize, Serialize};
use syncloop_core::Manager;
use tokio::sync::Notify;

use super::is_terminal;
use crate::spec::{PodExt, is_uid};
use crate::{lock, stored, unblock, wakes};

#[derive(Deserialize, Serialize)]
struct Saved {
    namespace: String,
    name: String,
    status: PodStatus,
}

pub(crate) struct StatusFiles {
    dir: PathBuf,
    /// The pods that an earlier agent left files of, until a worker claims or removes them.
    inherited: Mutex<HashMap<PodUid, Option<Box<PodStatus>>>>,
    unwritten: Mutex<HashMap<PodUid, Vec<u8>>>,
    /// Held while files change, so that a late write cannot undo a removal.
    disk: Mutex<()>,
    changed: Arc<Notify>,
}

impl StatusFiles {
    pub(crate) async fn open(root: &Path) -> Result<Self> {
        let (dir, pods) = (root.join("status"), root.join("pods"));
        let context = format!("cannot read the state in {}", root.display());
        let open = move || -> Result<Self> {
            let mut inherited = HashMap::new();
            for folder in [&pods, &dir] {
                fs::create_dir_all(folder)?;
                for entry in fs::read_dir(folder)? {
                    let name = entry?.file_name().to_string_lossy().into_owned();
                    let uid = name.trim_end_matches(".tmp").trim_end_matches(".json");
                    if is_uid(uid) {
                        let saved = stored::read::<Saved>(&dir.join(format!("{uid}.json")))?;
                        inherited.insert(uid.into(), saved.map(|saved| Box::new(saved.status)));
                    }
                }
            }
            let (unwritten, disk, changed) = Default::default();
            Ok(Self { dir, inherited: Mutex::new(inherited), unwritten, disk, changed })
        };
        unblock(open).await.context(context)
    }

    pub(crate) fn unclaimed(&self) -> Vec<PodUid> {
        lock(&self.inherited).keys().cloned().collect()
    }

    pub(crate) fn claim(&self, uid: &str) -> Option<PodStatus> {
        lock(&self.inherited).remove(uid).flatten().map(|status| *status)
    }

    /// Whether an earlier agent saw the pod to its end.
    pub(crate) fn was_over(&self, uid: &str) -> bool {
        lock(&self.inherited).get(uid).and_then(Option::as_deref).is_some_and(is_terminal)
    }

    /// Queues a status for writing, in place of any that is still queued.
    pub(crate) fn save(&self, pod: &Pod, status: PodStatus) {
        let (namespace, name) = (pod.namespace().into(), pod.name().into());
        let saved = Saved { namespace, name, status };
        if is_uid(pod.uid())
            && let Ok(json) = stored::encode(saved)
        {
            lock(&self.unwritten).insert(pod.uid().into(), json);
            self.changed.notify_one();
        }
    }

    pub(crate) async fn remove(self: &Arc<Self>, uid: &PodUid) -> io::Result<()> {
        let (files, uid) = (self.clone(), uid.clone());
        unblock(move || {
            let _disk = lock(&files.disk);
            lock(&files.unwritten).remove(&uid);
            for extension in ["json", "json.tmp"] {
                match fs::remove_file(files.dir.join(format!("{uid}.{extension}"))) {
                    Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
            lock(&files.inherited).remove(&uid);
            Ok(())
        })
        .await
    }

    pub(crate) async fn flush(self: Arc<Self>) -> io::Result<()> {
        unblock(move || {
            let _disk = lock(&self.disk);
            let mut outcome = Ok(());
            let batch = std::mem::take(&mut *lock(&self.unwritten));
            for (uid, json) in batch {
                if let Err(error) = stored::replace(&self.dir.join(format!("{uid}.json")), &json) {
                    lock(&self.unwritten).entry(uid).or_insert(json);
                    outcome = Err(error);
                }
            }
            outcome
        })
        .await
    }

    pub(crate) fn manager(self: Arc<Self>) -> Manager {
        let changes = wakes(self.changed.clone());
        Manager::periodic(Duration::from_secs(60), move || self.clone().flush()).wake_on(changes)
    }
}
