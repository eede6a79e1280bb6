//! Errors that say what was being done.

use std::io;
use std::path::Path;

use cri_api::{Error, ErrorKind};
use oci_spec::OciSpecError;

/// For `map_err`: gives "cannot `verb` `path`: cause".
pub(super) fn cannot<E: Into<io::Error>>(verb: &str, path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| {
        let message = format!("cannot {verb} {}", path.display());
        Error::caused_by(ErrorKind::Internal, message, cause.into())
    }
}

/// For the builders of `oci_spec`, which return a `Result` even when every field is set.
pub(super) fn build_error(cause: OciSpecError) -> Error {
    Error::caused_by(ErrorKind::Internal, "cannot build the OCI spec", cause)
}
