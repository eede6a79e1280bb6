//! When to open the runtime's event stream, and how far to rely on it.

use std::time::{Duration, Instant};

use cri_api::Error;

use crate::limits;

#[derive(Clone, Copy)]
enum State {
    Disabled,
    Closed {
        retry_at: Instant,
    },
    /// Runtimes send nothing, not even headers, before their first event. So a stream counts as
    /// open once it has delivered an event or has gone `STREAM_SETTLE` without failing.
    Opening {
        since: Instant,
    },
    Open {
        since: Instant,
    },
}

pub(super) struct EventStream {
    state: State,
    failures: u32,
    distrusted_until: Instant,
    last_heard: Instant,
}

impl EventStream {
    pub(super) fn new(now: Instant, enabled: bool) -> Self {
        let state = if enabled { State::Closed { retry_at: now } } else { State::Disabled };
        Self { state, failures: 0, distrusted_until: now, last_heard: now }
    }

    pub(super) fn open_since(&self) -> Option<Instant> {
        match self.state {
            State::Open { since } => Some(since),
            _ => None,
        }
    }

    pub(super) fn is_trusted(&self, now: Instant) -> bool {
        self.open_since().is_some() && now >= self.distrusted_until
    }

    pub(super) fn distrust_until(&mut self, until: Instant) {
        self.distrusted_until = self.distrusted_until.max(until);
    }

    /// Records that a relist found a change that the stream did not announce. Returns true if the
    /// stream has also been silent for so long that it is closed, to be opened again.
    pub(super) fn missed(&mut self, now: Instant) -> bool {
        self.distrust_until(now + limits::DISTRUST);
        let silent = |since: Instant| now >= since.max(self.last_heard) + limits::DISTRUST;
        let dead = self.open_since().is_some_and(silent);
        if dead {
            self.state = State::Closed { retry_at: now };
        }
        dead
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::Closed { retry_at } => Some(retry_at),
            State::Opening { since } => Some(since + limits::STREAM_SETTLE),
            State::Disabled | State::Open { .. } => None,
        }
    }

    /// Whether to subscribe now.
    pub(super) fn poll_subscribe(&mut self, now: Instant) -> bool {
        let due = matches!(self.state, State::Closed { retry_at } if retry_at <= now);
        if due {
            self.state = State::Opening { since: now };
        }
        due
    }

    /// Returns whether the stream counts as open from this moment.
    pub(super) fn settle(&mut self, now: Instant, heard: bool) -> bool {
        if heard {
            self.last_heard = now;
        }
        let State::Opening { since } = self.state else { return false };
        let settled = heard || now >= since + limits::STREAM_SETTLE;
        if settled {
            self.state = State::Open { since: now };
        }
        settled
    }

    /// Returns whether the stream had been open.
    pub(super) fn end(&mut self, now: Instant, error: &Error, max_delay: Duration) -> bool {
        let since = self.open_since();
        if since.is_some_and(|since| now >= since + max_delay) {
            self.failures = 0;
        }
        self.failures = self.failures.saturating_add(1);
        let delay = if error.is_unimplemented() {
            limits::UNIMPLEMENTED_RETRY
        } else {
            limits::backoff(self.failures, max_delay.max(limits::FIRST_RETRY))
        };
        self.state = State::Closed { retry_at: now + delay };
        since.is_some()
    }

    /// The runtime has come back, perhaps as a newer version.
    pub(super) fn retry_now(&mut self, now: Instant) {
        if let State::Closed { retry_at } = &mut self.state {
            *retry_at = now;
        }
    }
}
