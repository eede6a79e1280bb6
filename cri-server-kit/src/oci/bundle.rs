//! The `config.json` of a bundle.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use cri_api::Result;
use oci_spec::runtime::Spec;
use tempfile::NamedTempFile;

use super::error::cannot;
use crate::util::unblock;

const FILE: &str = "config.json";

/// Replaces `config.json` in the directory `bundle` in one step. Only its owner can read the file,
/// since it holds the environment.
///
/// # Errors
///
/// If the file cannot be written. An earlier one then stands.
pub async fn write_spec(bundle: &Path, spec: &Spec) -> Result<()> {
    let bundle = bundle.to_owned();
    let file = bundle.join(FILE);
    let text = serde_json::to_vec(spec).map_err(cannot("encode", &file))?;
    unblock(move || {
        let write = || {
            let mut draft = NamedTempFile::new_in(bundle)?;
            draft.write_all(&text)?;
            draft.persist(&file)?;
            io::Result::Ok(())
        };
        write().map_err(cannot("write", &file))
    })
    .await
}

/// Reads `config.json` in the directory `bundle`.
///
/// # Errors
///
/// If the file is missing or is not a spec.
pub async fn read_spec(bundle: &Path) -> Result<Spec> {
    let file = bundle.join(FILE);
    unblock(move || {
        let text = fs::read(&file).map_err(cannot("read", &file))?;
        serde_json::from_slice(&text).map_err(cannot("parse", &file))
    })
    .await
}
