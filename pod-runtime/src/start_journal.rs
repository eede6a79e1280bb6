//! The starts that must be remembered through a crash, in `<root>/starts/<uid>.json`.
//!
//! A reboot can make the runtime forget its containers, and the status files are not synced. So a
//! start is written here first, if the container must not run twice or has a postStart hook.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::host::Host;
use crate::stored::{self, VERSION};
use crate::util::unblock;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct StartJournal {
    /// The latest start of each container, by name.
    pub containers: BTreeMap<String, Start>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Start {
    pub id: String,
    pub attempt: u32,
    pub image: String,
    pub post_start_pending: bool,
}

impl StartJournal {
    pub(crate) fn path(host: &Host, uid: &str) -> PathBuf {
        host.root.join("starts").join(format!("{uid}.json"))
    }

    pub(crate) async fn load(path: PathBuf) -> Result<Self, Error> {
        Ok(unblock(move || stored::read(&path, VERSION)).await?.unwrap_or_default())
    }

    pub(crate) async fn save(self, path: PathBuf) -> Result<(), Error> {
        unblock(move || stored::write(&path, VERSION, &self)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn version_1_is_read_and_written() {
        const FROZEN: &str = r#"{"version":1,"containers":{"app":{"id":"c1","attempt":2,"image":"app:1","postStartPending":true}}}"#;
        let dir = tempfile::tempdir().unwrap();
        let [old, new] = ["old.json", "new.json"].map(|name| dir.path().join(name));
        std::fs::write(&old, FROZEN).unwrap();
        StartJournal::load(old).await.unwrap().save(new.clone()).await.unwrap();
        assert_eq!(std::fs::read_to_string(new).unwrap(), FROZEN);
    }
}
