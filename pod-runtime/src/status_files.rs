//! Each pod's status as a file, `<root>/status/<uid>.json`.
//!
//! People read them where there is no API server. The next agent reads them for what the runtime
//! does not keep: start times, probe results, and which pods are over.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, io};

use cri_api::PodUid;
use k8s_openapi::api::core::v1::PodStatus;
use serde::{Deserialize, Serialize};
use syncloop_core::Manager;
use tokio::sync::Notify;

use crate::error::Error;
use crate::sink::StatusSink;
use crate::spec::{ParsedPod, PodExt, is_uid};
use crate::stored::{self, VERSION};
use crate::util::{lock, unblock, wakes};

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
    pub(crate) async fn open(root: &Path) -> Result<Self, Error> {
        let root = root.to_owned();
        unblock(move || {
            let dir = root.join("status");
            let mut inherited = HashMap::new();
            for listed in ["pods", "starts", "status"].map(|name| root.join(name)) {
                for entry in fs::read_dir(&listed).map_err(Error::state(&listed))? {
                    let name = entry
                        .map_err(Error::state(&listed))?
                        .file_name()
                        .to_string_lossy()
                        .into_owned();
                    let uid = uid_of(&name);
                    if is_uid(uid) && !inherited.contains_key(uid) {
                        let saved =
                            stored::read::<Saved>(&dir.join(format!("{uid}.json")), VERSION)?;
                        inherited
                            .insert(PodUid::from(uid), saved.map(|saved| Box::new(saved.status)));
                    }
                }
            }
            let inherited = Mutex::new(inherited);
            Ok(Self {
                dir,
                inherited,
                unwritten: Mutex::default(),
                disk: Mutex::default(),
                changed: Arc::default(),
            })
        })
        .await
    }

    /// Adds the pods that plugins have found stored state of.
    pub(crate) fn inherit(&self, uids: Vec<PodUid>) {
        uids.into_iter().for_each(|uid| _ = lock(&self.inherited).entry(uid).or_default());
    }

    pub(crate) fn unclaimed(&self) -> Vec<PodUid> {
        lock(&self.inherited).keys().cloned().collect()
    }

    pub(crate) fn is_inherited(&self, uid: &str) -> bool {
        lock(&self.inherited).contains_key(uid)
    }

    /// The status that an earlier agent saved, until the pod is claimed.
    pub(crate) fn inherited(&self, uid: &str) -> Option<PodStatus> {
        lock(&self.inherited).get(uid)?.as_deref().cloned()
    }

    pub(crate) fn claim(&self, uid: &str) {
        lock(&self.inherited).remove(uid);
    }

    pub(crate) async fn remove(self: &Arc<Self>, uid: &PodUid) -> io::Result<()> {
        let files = self.clone();
        let uid = uid.clone();
        unblock(move || {
            let _disk = lock(&files.disk);
            lock(&files.unwritten).remove(&uid);
            stored::remove(&files.dir.join(format!("{uid}.json")))
        })
        .await
    }

    pub(crate) async fn flush(self: Arc<Self>) -> io::Result<()> {
        unblock(move || {
            let _disk = lock(&self.disk);
            let mut outcome = Ok(());
            let batch = std::mem::take(&mut *lock(&self.unwritten));
            for (uid, json) in batch {
                // Not synced, because the start journal has whatever must survive a power cut.
                if let Err(error) = cri_fs::Replace::new()
                    .sync(false)
                    .write(self.dir.join(format!("{uid}.json")), &json)
                {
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

/// The UID in the name of a pod's directory, of its file, or of a draft of that file.
fn uid_of(name: &str) -> &str {
    let stem = |extension: &&str| name.strip_suffix(&format!(".json.{extension}"));
    stored::DRAFT_EXTENSIONS.iter().find_map(stem).or(name.strip_suffix(".json")).unwrap_or(name)
}

impl StatusSink for StatusFiles {
    /// Queues a status for writing, in place of any that is still queued.
    fn status(&self, pod: &ParsedPod, status: &PodStatus) {
        let saved = Saved {
            namespace: pod.namespace().into(),
            name: pod.name().into(),
            status: status.clone(),
        };
        if is_uid(pod.uid())
            && let Ok(json) = stored::encode(VERSION, saved)
        {
            lock(&self.unwritten).insert(pod.uid().into(), json);
            self.changed.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draft_belongs_to_the_pod_of_its_file() {
        assert_eq!(["a", "a.json", "a.json.new", "a.json.tmp"].map(uid_of), ["a"; 4]);
        assert_eq!(uid_of("a.new"), "a.new");
    }
}
