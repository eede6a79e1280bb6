//! Which log to read, and which of its lines.

use std::path::PathBuf;
use std::time::SystemTime;

use cri_api::ContainerId;
use cri_api::log::Stream;

use super::cursor::Cursor;
use crate::client::Client;
use crate::host::Host;

#[derive(Clone, Debug)]
pub(super) enum Origin {
    Container(Client, ContainerId),
    File(Host, PathBuf),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub after: Option<Cursor>,
    pub tail: Option<u64>,
    pub since: Option<SystemTime>,
    pub limit_bytes: Option<u64>,
    pub only: Option<Stream>,
    pub max_line_size: usize,
    pub follow: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            after: None,
            tail: None,
            since: None,
            limit_bytes: None,
            only: None,
            max_line_size: 1 << 20,
            follow: false,
        }
    }
}

impl Options {
    pub fn wants(&self, stream: Stream) -> bool {
        self.only.is_none_or(|only| only == stream)
    }
}
