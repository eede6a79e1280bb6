//! How far each container's log has been read. This is a stored format.

use std::collections::BTreeMap;

use cri_client::logs::Cursor;
use pleg::Pod;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::source::LogSource;

const VERSION: u32 = 1;

/// How far a [`NodeLogs`](crate::NodeLogs) has got in every log. Store it with serde, and give it to
/// [`resume`](crate::NodeLogsBuilder::resume).
///
/// It carries a version. Later releases read it, and an earlier one refuses it. It forgets a container
/// once that has been removed and its log has ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    version: Version,
    pub(super) containers: BTreeMap<String, Progress>,
}

impl Checkpoint {
    /// The place reached in a container's log.
    pub fn cursor(&self, container: &str) -> Option<Cursor> {
        self.containers.get(container).map(|progress| progress.cursor)
    }

    pub(super) fn progress(&mut self, source: &LogSource) -> &mut Progress {
        self.containers.entry(source.id.to_string()).or_insert_with(|| Progress {
            pod_namespace: source.pod.namespace.clone(),
            pod_name: source.pod.name.clone(),
            pod_uid: source.pod.uid.to_string(),
            name: source.name.clone(),
            attempt: source.attempt,
            log_path: source.log_path.to_string_lossy().into(),
            cursor: Cursor::START,
            complete: false,
        })
    }
}

/// One log's entry. It holds the container's identity and path too, so that the log can be finished
/// after the runtime has removed the container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Progress {
    pod_namespace: String,
    pod_name: String,
    pod_uid: String,
    name: String,
    attempt: u32,
    log_path: String,
    pub cursor: Cursor,
    /// The container had exited and its log was read to the end, so deleting the log loses nothing.
    pub complete: bool,
}

impl Progress {
    pub fn source(&self, id: &str) -> LogSource {
        let mut pod = Pod::new(&self.pod_uid);
        pod.namespace.clone_from(&self.pod_namespace);
        pod.name.clone_from(&self.pod_name);
        LogSource {
            pod: pod.into(),
            id: id.into(),
            name: self.name.clone(),
            attempt: self.attempt,
            log_path: self.log_path.clone().into(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Version;

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_u32(VERSION)
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match u32::deserialize(input)? {
            VERSION => Ok(Self),
            other => Err(de::Error::custom(format!(
                "the log checkpoint has version {other}, and this release reads only version {VERSION}"
            ))),
        }
    }
}
