//! The JSON files under the root, each of which starts with its format's version.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u64 = 1;

#[derive(Serialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    content: T,
}

/// The content of a file that holds only its version.
#[derive(Deserialize, Serialize)]
pub(crate) struct Nothing {}

pub(crate) fn encode(content: impl Serialize) -> serde_json::Result<Vec<u8>> {
    serde_json::to_vec(&Versioned { version: VERSION, content })
}

/// A damaged file, as a power cut can leave, counts as absent: the runtime has the essentials.
/// A newer agent's is an error, so that it is not written over. This blocks.
pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Head {
        version: u64,
    }
    let json = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let json = str::from_utf8(&json).unwrap_or_default();
    let Ok(Head { version }) = serde_json::from_str(json) else { return Ok(None) };
    ensure!(
        version <= VERSION,
        "{} has format version {version}, and this node-agent reads up to {VERSION}; \
         run a newer one, or give this one another --root",
        path.display()
    );
    Ok(serde_json::from_str(json).ok())
}

/// Replaces a file in one step. This blocks.
pub(crate) fn replace(path: &Path, json: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("json.tmp");
    fs::write(&draft, json)?;
    fs::rename(draft, path)
}
