//! The queue of unread events of each `GetContainerEvents` stream.

use std::collections::VecDeque;
use std::sync::{Mutex, Weak};

use bytes::Bytes;
use cri_api::v1::ContainerEventResponse;
use cri_api::{Error, ErrorKind, Message, Result};
use tokio::sync::Notify;

use crate::util::lock;

/// Subscribers share each event's bytes, so this also bounds all their queues together.
const MAX_UNREAD_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct Subscribers(pub(super) Mutex<Vec<Weak<Subscriber>>>);

#[derive(Default)]
pub(super) struct Subscriber {
    unread: Mutex<Unread>,
    changed: Notify,
}

#[derive(Default)]
struct Unread {
    /// Kept encoded, so that their size in bytes is known.
    events: VecDeque<Bytes>,
    bytes: usize,
    fell_behind: bool,
}

impl Subscriber {
    /// Returns false once the subscriber has fallen behind, which frees its queue at once.
    pub(super) fn push(&self, event: &Bytes, max_events: usize) -> bool {
        let mut unread = lock(&self.unread);
        let too_large = unread.bytes > 0 && unread.bytes + event.len() > MAX_UNREAD_BYTES;
        if too_large || unread.events.len() >= max_events {
            *unread = Unread { fell_behind: true, ..Unread::default() };
        } else {
            unread.bytes += event.len();
            unread.events.push_back(event.clone());
        }
        self.changed.notify_one();
        !unread.fell_behind
    }

    fn pop(&self) -> Result<Option<Bytes>> {
        let mut unread = lock(&self.unread);
        if unread.fell_behind {
            let problem = "the subscriber fell behind and missed events; list again";
            return Err(Error::new(ErrorKind::ResourceExhausted, problem));
        }
        Ok(unread.events.pop_front().inspect(|event| unread.bytes -= event.len()))
    }

    pub(super) async fn next(&self) -> Result<ContainerEventResponse> {
        loop {
            match self.pop()? {
                Some(event) => return ContainerEventResponse::from_bytes(&event),
                None => self.changed.notified().await,
            }
        }
    }
}
