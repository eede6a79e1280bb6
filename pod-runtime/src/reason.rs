//! The kubelet's words for why something happened, or did not.

use std::fmt;

/// A message can quote a manifest or a peer's reply, and is kept in the pod's status, so its length
/// is limited.
const MAX_MESSAGE_BYTES: usize = 4096;

macro_rules! reasons {
    ($($name:ident)*) => {
        /// The `reason` of a status or an Event. `Display` gives the word that kubectl shows.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Reason {
            $(#[doc = concat!("`", stringify!($name), "`")] $name,)*
            /// The node lacks this resource: `OutOfcpu`, `OutOfmemory`, `OutOfpods` and so on.
            OutOf(String),
            /// A plugin's own word.
            Other(String),
        }

        impl fmt::Display for Reason {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$name => f.write_str(stringify!($name)),)*
                    Self::OutOf(resource) => write!(f, "OutOf{resource}"),
                    Self::Other(word) => f.write_str(word),
                }
            }
        }

        impl From<&str> for Reason {
            fn from(word: &str) -> Self {
                match (word, word.strip_prefix("OutOf")) {
                    $((stringify!($name), _) => Self::$name,)*
                    (_, Some(resource)) => Self::OutOf(resource.into()),
                    (_, None) => Self::Other(word.into()),
                }
            }
        }
    };
}

reasons! {
    LifecycleHTTPFallback NodeAffinity ProbeWarning TaintToleration Terminated

    BackOff ContainerStatusUnknown CrashLoopBackOff CreateContainerConfigError CreateContainerError
    Created DeadlineExceeded ErrImageNeverPull ErrImagePull Evicted Exited Failed
    FailedCreatePodContainer FailedCreatePodSandBox FailedMount FailedPreStopHook
    FailedToRetrieveImagePullSecret ImageInspectError ImagePullBackOff InvalidImageName Killing
    NetworkNotReady NodePorts PodOSNotSupported PostStartHookError Preempting Pulled Pulling
    RunContainerError SandboxChanged Started SysctlForbidden Unhealthy UnsupportedPodSpec
}

/// Why something did not happen: a word for programs and a sentence for people.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {message}")]
#[non_exhaustive]
pub struct Failure {
    /// The kubelet's word for it.
    pub reason: Reason,
    /// The detail.
    pub message: String,
}

impl Failure {
    /// Takes the message from the alternate form of `cause`, cut at 4 KiB.
    pub fn new(reason: Reason, cause: impl fmt::Display) -> Self {
        let message = format!("{cause:#}");
        Self { reason, message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into() }
    }

    /// For `map_err`.
    pub(crate) fn of<E: fmt::Display>(reason: Reason) -> impl FnOnce(E) -> Self {
        move |cause| Self::new(reason, cause)
    }
}

impl From<&syncloop_core::Reason> for Failure {
    fn from(reason: &syncloop_core::Reason) -> Self {
        Self::new(reason.code().into(), reason.message())
    }
}

impl From<Failure> for syncloop_core::Reason {
    fn from(failure: Failure) -> Self {
        Self::new(failure.reason.to_string(), failure.message)
    }
}
