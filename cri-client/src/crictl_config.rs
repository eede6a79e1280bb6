//! crictl's config file, from which discovery takes the endpoints.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use cri_api::{Endpoint, Error, Result};
use serde_json::Value;

use crate::host::file_error;

/// A real file has a few hundred bytes.
const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Endpoints {
    pub runtime: Option<Endpoint>,
    pub image: Option<Endpoint>,
}

type Config = BTreeMap<String, Value>;

/// Does blocking I/O.
pub(crate) fn read(path: &Path) -> Result<Endpoints> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| file_error(path, error))?;
    parse(&bytes).map_err(|error| error.context(path.display()))
}

fn parse(bytes: &[u8]) -> Result<Endpoints> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Error::invalid_argument("the file is larger than 1 MiB"));
    }
    let text = encoding_rs::UTF_8.decode(bytes).0;
    // As in crictl, a repeated key has its last value, and only the first document counts.
    let options = serde_saphyr::options! {
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        with_snippet: false,
    };
    let documents: Vec<Config> = serde_saphyr::from_multiple_with_options(&text, options)
        .map_err(|error| Error::invalid_argument(format!("not a crictl config: {error}")))?;
    let mut config = documents.into_iter().next().unwrap_or_default();

    let endpoints = Endpoints {
        runtime: take_endpoint(&mut config, "runtime-endpoint")?,
        image: take_endpoint(&mut config, "image-endpoint")?,
    };

    // Unknown keys are ignored, since a later crictl may add some. A misspelt endpoint key is an
    // error, because ignoring it would make discovery pick some other runtime.
    if let Some(key) = config.keys().find(|key| looks_like_an_endpoint_key(key)) {
        let problem = format!("unknown key {key:?}; write runtime-endpoint or image-endpoint");
        return Err(Error::invalid_argument(problem));
    }
    Ok(endpoints)
}

fn take_endpoint(config: &mut Config, key: &str) -> Result<Option<Endpoint>> {
    match config.remove(key).unwrap_or_default() {
        Value::Null => Ok(None),
        Value::String(text) if text.trim().is_empty() => Ok(None),
        Value::String(text) => text.trim().parse().map(Some).map_err(|e: Error| e.context(key)),
        _ => Err(Error::invalid_argument(format!("{key} is not a string"))),
    }
}

fn looks_like_an_endpoint_key(key: &str) -> bool {
    let key = key.to_lowercase();
    key.contains("runtime") || key.contains("endpoint")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_writing_the_file_names_the_same_runtime() {
        let utf16 = "\u{feff}runtime-endpoint: /a.sock\r\n".encode_utf16();
        let utf16: Vec<_> = utf16.flat_map(u16::to_le_bytes).collect();
        for file in [
            &b"runtime-endpoint: unix:///a.sock\nimage-endpoint: \"\"\ntimeout: 2\n"[..],
            b"# caf\xe9\r\n---\r\n\"runtime-endpoint\": '/a.sock' # ours\r\nimage-endpoint:\r\n",
            b"\xef\xbb\xbfruntime-endpoint: /a.sock",
            b"{\"timeout\":2,\"runtime-endpoint\":\"unix:\\/\\/\\/a.sock\"}",
            b"{\n\t\"runtime-endpoint\": \"/a.sock\"\n}\n",
            b"{runtime-endpoint: /a.sock, debug: false}",
            b"runtime-endpoint:\n  unix:///a.sock\n",
            b"runtime-endpoint: >\n  /a.sock\n",
            b"runtime-endpoint: /old.sock\nruntime-endpoint: /a.sock\n",
            b"runtime-endpoint: /a.sock\n---\nruntime-endpoint: /b.sock\n",
            &utf16,
        ] {
            let expected = Endpoints { runtime: Some("/a.sock".parse().unwrap()), image: None };
            let parsed = parse(file).map_err(|error| error.to_string());
            assert_eq!(parsed, Ok(expected), "{}", file.escape_ascii());
        }
    }

    #[test]
    fn a_file_that_sets_nothing_names_none() {
        for file in ["", "# nothing\n", "---\n", "{}", "runtime-endpoint: ~\nmax-retries: 3\n"] {
            assert_eq!(parse(file.as_bytes()).unwrap(), Endpoints::default(), "{file}");
        }
    }

    #[test]
    fn a_file_that_cannot_be_understood_is_an_error_and_not_an_empty_config() {
        for (file, cause) in [
            ("runtime-endpoint: \"/a.sock\n", "not a crictl config"),
            ("runtime-endpoint:/a.sock\n", "not a crictl config"),
            ("runtime-endpoint = \"/a.sock\"\n", "not a crictl config"),
            ("runtime-endpoint: [/a.sock]\n", "runtime-endpoint is not a string"),
            ("runtime_endpoint: /a.sock\n", "unknown key \"runtime_endpoint\""),
            ("Runtime-Endpoint: /a.sock\n", "unknown key"),
            ("runtime-endpoint: tcp://host:1\n", "runtime-endpoint: "),
            (&"#".repeat(MAX_FILE_BYTES + 1), "larger than"),
        ] {
            let error = parse(file.as_bytes()).unwrap_err();
            assert!(error.message().contains(cause), "{file:.40}: {error}");
        }
    }
}
