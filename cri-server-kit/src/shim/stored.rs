//! The JSON parts of a record. New fields need defaults; anything else needs a new file version.

use std::net::IpAddr;

use cri_api::v1::{ContainerState, PodSandboxState, Signal};
use cri_api::{ImageId, reasons, time};
use serde::{Deserialize, Serialize};

use crate::backend::image::{ImageDefaults, ImageInfo};
use crate::backend::process::Exit;

/// The exit code of a container that could not start: containerd's `errorStartExitCode`.
const START_FAILED: i32 = 128;

/// What is fixed when a sandbox is created, besides its config.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct SandboxOrigin {
    pub(super) created_at: i64,
    pub(super) handler: String,
}

/// What changes during the life of a sandbox.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SandboxLifecycle {
    pub(super) phase: SandboxPhase,
    pub(crate) ips: Vec<IpAddr>,
    pub(crate) pid: Option<u32>,
    /// The boot in which it became ready, or empty if that is not known.
    pub(super) boot_id: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum SandboxPhase {
    /// Not listed. Rolled back if found after a restart.
    #[default]
    Creating,
    Ready,
    /// The backend has yet to stop it.
    NotReady,
    Stopped,
    /// Never stored. It tells tasks that still hold the entry that it is gone.
    Removed,
}

impl SandboxPhase {
    pub(super) fn is_listed(self) -> bool {
        !matches!(self, Self::Creating | Self::Removed)
    }

    pub(super) fn reported(self) -> PodSandboxState {
        if self == Self::Ready { PodSandboxState::Ready } else { PodSandboxState::NotReady }
    }
}

/// What is fixed when a container is created, besides its config: the time and the image.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ContainerOrigin {
    pub(super) created_at: i64,
    image_id: String,
    image_tag: Option<String>,
    image_digest: Option<String>,
    entrypoint: Vec<String>,
    cmd: Vec<String>,
    env: Vec<String>,
    working_dir: String,
    user: String,
    /// The CRI's number, not the system's.
    stop_signal: Option<i32>,
}

/// What a container remembers of its image, which may be removed before it is.
pub(crate) struct UsedImage {
    pub(crate) id: ImageId,
    pub(super) tag: Option<String>,
    pub(super) digest: Option<String>,
    pub(crate) defaults: ImageDefaults,
}

impl From<ImageInfo> for UsedImage {
    fn from(image: ImageInfo) -> Self {
        let tag = image.repo_tags.into_iter().next();
        let digest = image.repo_digests.into_iter().next();
        Self { id: image.id, tag, digest, defaults: image.defaults }
    }
}

impl ContainerOrigin {
    pub(super) fn new(created_at: i64, image: &UsedImage) -> Self {
        let ImageDefaults { entrypoint, cmd, env, working_dir, user, stop_signal } =
            image.defaults.clone();
        Self {
            created_at,
            image_id: image.id.to_string(),
            image_tag: image.tag.clone(),
            image_digest: image.digest.clone(),
            entrypoint,
            cmd,
            env,
            working_dir,
            user,
            stop_signal: stop_signal.map(|signal| signal.number()),
        }
    }

    pub(super) fn into_image(self) -> UsedImage {
        let Self { entrypoint, cmd, env, working_dir, user, .. } = self;
        let stop_signal = self.stop_signal.map(Signal::from_number);
        UsedImage {
            id: self.image_id.into(),
            tag: self.image_tag,
            digest: self.image_digest,
            defaults: ImageDefaults { entrypoint, cmd, env, working_dir, user, stop_signal },
        }
    }
}

/// What changes during the life of a container.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ContainerLifecycle {
    pub(crate) phase: ContainerPhase,
    pub(super) started_at: i64,
    pub(super) finished_at: i64,
    pub(super) exit_code: i32,
    pub(super) reason: String,
    pub(super) message: String,
    pub(super) user: Option<User>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct User {
    pub(super) uid: i64,
    pub(super) gid: i64,
    pub(super) groups: Vec<i64>,
}

impl ContainerLifecycle {
    pub(super) fn exited(self, exit: &Exit) -> Self {
        let started_at = match self.started_at {
            0 => exit.started_at.map_or(0, time::to_nanos),
            known => known,
        };
        // A short process can end before the kit has noted its start, so `finished_at` is raised to
        // `started_at` below.
        let finished_at = exit.finished_at.map_or_else(time::now_nanos, time::to_nanos);
        Self {
            phase: ContainerPhase::Exited,
            started_at,
            finished_at: finished_at.max(started_at),
            exit_code: exit.code,
            reason: exit.reason().to_owned(),
            message: exit.message.clone(),
            user: self.user,
        }
    }

    pub(super) fn failed_to_start(self, message: &str) -> Self {
        let exited = self.exited(&Exit::code(START_FAILED).with_message(message));
        Self { reason: reasons::START_ERROR.to_owned(), ..exited }
    }

    pub(super) fn lost(self, message: &str) -> Self {
        let reason = reasons::UNKNOWN.to_owned();
        let message = message.to_owned();
        Self { phase: ContainerPhase::Unknown, reason, message, ..self }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum ContainerPhase {
    /// Not listed. Rolled back if found after a restart.
    #[default]
    Creating,
    Created,
    Running,
    Exited,
    Unknown,
    /// Never stored. It tells tasks that still hold the entry that it is gone.
    Removed,
}

impl ContainerPhase {
    pub(super) fn is_listed(self) -> bool {
        !matches!(self, Self::Creating | Self::Removed)
    }

    pub(crate) fn reported(self) -> ContainerState {
        match self {
            Self::Creating | Self::Created => ContainerState::Created,
            Self::Running => ContainerState::Running,
            Self::Exited | Self::Removed => ContainerState::Exited,
            Self::Unknown => ContainerState::Unknown,
        }
    }
}

pub(super) fn json(value: &impl Serialize) -> Vec<u8> {
    // Plain structs of strings and numbers always encode.
    serde_json::to_vec(value).unwrap_or_default()
}
