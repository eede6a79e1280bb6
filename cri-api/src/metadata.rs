//! The keys and values that gRPC sends beside a request.

use std::fmt;
use std::sync::Arc;

use crate::error::{Error, Result};

/// Headers that gRPC or HTTP/2 gives a meaning of its own, besides those that start with `grpc-`.
const RESERVED: [&str; 9] = [
    "connection",
    "content-length",
    "content-type",
    "host",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// gRPC metadata, such as a token or a trace id. A key may repeat, and its case does not matter.
///
/// A value is printable ASCII, unless its key ends in `-bin`. `Debug` shows the keys alone.
///
/// ```
/// let metadata = cri_api::Metadata::new().with("Authorization", "Bearer hunter2")?;
/// assert_eq!(metadata.get("authorization"), Some("Bearer hunter2"));
/// assert!(!format!("{metadata:?}").contains("hunter2"));
/// # Ok::<(), cri_api::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Metadata(Option<Arc<Vec<Entry>>>);

type Entry = (String, Vec<u8>);

impl Metadata {
    /// No entries.
    pub const fn new() -> Self {
        Self(None)
    }

    /// Adds an entry. As in HTTP, white space around a text value is no part of it.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if gRPC cannot carry the key or the value. The error never quotes the value.
    pub fn with(mut self, key: &str, value: impl AsRef<[u8]>) -> Result<Self> {
        self.append(key, value.as_ref())?;
        Ok(self)
    }

    pub(crate) fn append(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let key = key.to_ascii_lowercase();
        if key.is_empty() || !key.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
        {
            // A bad key is often a whole header line, secret included, so it is not quoted.
            let rule = "a metadata key must consist of letters, digits, '-', '_' and '.'";
            return Err(Error::invalid_argument(rule));
        }
        if is_reserved(&key) {
            return Err(Error::invalid_argument(format!("gRPC reserves the metadata key {key}")));
        }
        let is_text = !key.ends_with("-bin");
        let value = if is_text { value.trim_ascii() } else { value };
        if is_text && !value.iter().all(|byte| (b' '..=b'~').contains(byte)) {
            return Err(Error::invalid_argument(format!(
                "the value of the metadata key {key} is not printable ASCII; bytes need a key that ends in -bin"
            )));
        }
        Arc::make_mut(self.0.get_or_insert_default()).push((key, value.to_vec()));
        Ok(())
    }

    /// The first value of `key`, if it is text.
    pub fn get(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.get_bytes(key)?).ok()
    }

    /// The first value of `key`.
    pub fn get_bytes(&self, key: &str) -> Option<&[u8]> {
        self.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    }

    /// Every entry, with its key in lower case.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.entries().map(|(key, value)| (key.as_str(), value.as_slice()))
    }

    /// The entries whose key passes `keep`.
    #[must_use]
    pub fn filter(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self::from_entries(self.entries().filter(|(key, _)| keep(key)))
    }

    /// These entries, and those of `defaults` whose key is not among them.
    #[must_use]
    pub fn or(&self, defaults: &Self) -> Self {
        if self.0.is_none() {
            return defaults.clone();
        }
        let missing = defaults.entries().filter(|(key, _)| self.get_bytes(key).is_none());
        Self::from_entries(self.entries().chain(missing))
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.iter().flat_map(|entries| entries.iter())
    }

    fn from_entries<'a>(entries: impl Iterator<Item = &'a Entry>) -> Self {
        Self(Some(Arc::new(entries.cloned().collect())))
    }
}

pub(crate) fn is_reserved(key: &str) -> bool {
    key.starts_with("grpc-") || RESERVED.contains(&key)
}

impl fmt::Debug for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(key, _)| (key, format_args!("<hidden>")))).finish()
    }
}
