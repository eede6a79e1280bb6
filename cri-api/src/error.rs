//! The one error type of both ends.

use std::borrow::Cow;
use std::error::Error as StdError;
use std::sync::Arc;
use std::{fmt, io};

use crate::endpoint::Endpoint;
use crate::escape::escape_controls;
use crate::generated::rpc::Rpc;

/// A result whose error is [`Error`] unless said otherwise.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as a caller can act on it. All but the last two are gRPC status codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call was abandoned before it ended.
    Cancelled,
    /// The peer did not classify the failure. Go runtimes report most failures so.
    Unknown,
    /// The request is wrong, whatever the runtime's state.
    InvalidArgument,
    /// The deadline passed. A change may still have taken effect.
    TimedOut,
    /// The sandbox, container or image does not exist.
    NotFound,
    /// What was to be created exists.
    AlreadyExists,
    /// The caller may not do this.
    PermissionDenied,
    /// A limit on count or rate was reached.
    ResourceExhausted,
    /// The target is in the wrong state, or the name is taken.
    FailedPrecondition,
    /// Something concurrent got in the way.
    Aborted,
    /// A value lies outside the range that exists.
    OutOfRange,
    /// The runtime does not offer this.
    Unimplemented,
    /// The runtime or its host failed.
    Internal,
    /// The runtime cannot be reached or is not ready. Later it may be.
    Unavailable,
    /// Data was lost or damaged.
    DataLoss,
    /// Credentials are missing or wrong.
    Unauthenticated,
    /// A message is over the size limit. It is sent as `ResourceExhausted`.
    TooLarge,
    /// A reply cannot be decoded, or lacks what it must hold. It is sent as `Internal`.
    MalformedReply,
}

/// A failure of a CRI call, or of the work behind one.
///
/// It displays as the RPC and endpoint, where known, and then a message that already includes
/// every cause, so printing it with `{}` loses nothing. For that reason it has no
/// [`source`](StdError::source), which a printed chain would repeat; [`cause`](Self::cause) gives
/// the underlying error. Control characters in the message are [escaped](escape_controls).
#[derive(Clone, thiserror::Error)]
#[error("{}{}", self.location(), self.message())]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    rpc: Option<Rpc>,
    endpoint: Option<Endpoint>,
    cause: Option<Arc<dyn StdError + Send + Sync>>,
}

macro_rules! shorthands {
    ($($name:ident $kind:ident,)*) => {$(
        #[doc = concat!("An error of kind [`", stringify!($kind), "`](ErrorKind::", stringify!($kind), ").")]
        pub fn $name(message: impl Into<String>) -> Self {
            Self::new(ErrorKind::$kind, message)
        }
    )*};
}

impl Error {
    /// An error with no underlying cause.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if let Cow::Owned(escaped) = escape_controls(&message) {
            message = escaped;
        }
        Self(Box::new(Details { kind, message, rpc: None, endpoint: None, cause: None }))
    }

    /// An error whose message is `what` failed, followed by `source` and its causes.
    pub fn caused_by(
        kind: ErrorKind,
        what: impl Into<String>,
        source: impl Into<Box<dyn StdError + Send + Sync>>,
    ) -> Self {
        let source: Arc<dyn StdError + Send + Sync> = source.into().into();
        let mut message = escape_controls(&what.into()).into_owned();
        for cause in std::iter::successors(Some(&*source as &dyn StdError), |&e| e.source()) {
            // Many errors repeat their source in their own text.
            let text = cause.to_string();
            let text = escape_controls(&text);
            if !message.contains(&*text) {
                message += if message.is_empty() { "" } else { ": " };
                message += &text;
            }
        }
        let mut error = Self::new(kind, message);
        error.0.cause = Some(source);
        error
    }

    shorthands! {
        failed_precondition FailedPrecondition,
        internal Internal,
        invalid_argument InvalidArgument,
        not_found NotFound,
        unavailable Unavailable,
        unimplemented Unimplemented,
    }

    /// Puts what was being done in front of the message.
    #[must_use]
    pub fn context(mut self, doing: impl fmt::Display) -> Self {
        self.0.message = format!("{}: {}", escape_controls(&doing.to_string()), self.0.message);
        self
    }

    /// Records the RPC that failed.
    #[must_use]
    pub fn with_rpc(mut self, rpc: Rpc) -> Self {
        self.0.rpc = Some(rpc);
        self
    }

    /// Records the socket that the call went to.
    #[must_use]
    pub fn with_endpoint(mut self, endpoint: impl Into<Endpoint>) -> Self {
        self.0.endpoint = Some(endpoint.into());
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The text that a server sends: all causes, but not the RPC or endpoint.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The error that was given to [`caused_by`](Self::caused_by), for downcasting.
    pub fn cause(&self) -> Option<&(dyn StdError + Send + Sync + 'static)> {
        self.0.cause.as_deref()
    }

    /// The RPC that failed.
    pub fn rpc(&self) -> Option<Rpc> {
        self.0.rpc
    }

    /// The socket that the call went to.
    pub fn endpoint(&self) -> Option<&Endpoint> {
        self.0.endpoint.as_ref()
    }

    /// Whether the kind is [`NotFound`](ErrorKind::NotFound).
    pub fn is_not_found(&self) -> bool {
        self.kind() == ErrorKind::NotFound
    }

    /// Whether the kind is [`Unimplemented`](ErrorKind::Unimplemented).
    pub fn is_unimplemented(&self) -> bool {
        self.kind() == ErrorKind::Unimplemented
    }

    fn location(&self) -> String {
        let location = match (self.rpc(), self.endpoint()) {
            (Some(rpc), Some(endpoint)) => format!("{rpc} on {endpoint}: "),
            (Some(rpc), None) => format!("{rpc}: "),
            (None, Some(endpoint)) => format!("{endpoint}: "),
            (None, None) => String::new(),
        };
        escape_controls(&location).into_owned()
    }
}

/// One line, since it is what `main` prints when it returns an error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({:?})", self.kind())
    }
}

/// Always [`Internal`](ErrorKind::Internal), even for a missing file. A kubelet would read
/// `NotFound` as meaning that the container is gone.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::caused_by(ErrorKind::Internal, "", error)
    }
}

impl From<std::convert::Infallible> for Error {
    fn from(never: std::convert::Infallible) -> Self {
        match never {}
    }
}
