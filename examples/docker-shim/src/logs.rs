//! Copies Docker's log of a container into the CRI log.
//!
//! Docker's log is the durable one, so output made while the shim is down is copied when it is
//! back, with its original times.

use std::pin::{Pin, pin};
use std::time::{Duration, SystemTime};

use bollard::container::LogOutput;
use bollard::query_parameters::LogsOptions;
use bytes::Bytes;
use cri_api::log::Stream;
use cri_api::{ErrorKind, Result};
use cri_server_kit::backend::Container;
use futures::StreamExt;

use crate::engine::{Engine, OrFail, docker_name};

/// Docker cuts a longer line into messages of this size, which share a timestamp.
const MESSAGE_SIZE: usize = 16 * 1024;
/// Docker stamps the two streams separately, so its log is in time order only to within this.
const DISORDER: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
struct Message {
    stream: Stream,
    time: SystemTime,
    content: Bytes,
}

/// The last message that was copied.
#[derive(Clone, Copy)]
struct Cursor {
    time: SystemTime,
    /// Which of the messages with this time it was. `None` stands for the one that ends the line.
    ordinal: Option<usize>,
}

pub struct LogCopier {
    cursor: Option<Cursor>,
}

impl LogCopier {
    pub fn after(last_logged: Option<SystemTime>) -> Self {
        Self { cursor: last_logged.map(|time| Cursor { time, ordinal: None }) }
    }

    /// Copies output as it comes, and returns what `end` does. Fails only if Docker is down.
    pub async fn follow_until<T>(
        &mut self,
        engine: &Engine,
        container: &Container,
        end: impl Future<Output = T>,
    ) -> Result<T> {
        let mut end = pin!(end);
        loop {
            if let Some(ended) = self.copy(engine, container, true, end.as_mut()).await? {
                return Ok(ended);
            }
            // Docker closes the log just before it reports the exit. If none comes, follow again.
            if let Ok(ended) = tokio::time::timeout(Duration::from_secs(1), end.as_mut()).await {
                return Ok(ended);
            }
        }
    }

    /// Copies the rest of an ended container's log. Fails only if Docker is down.
    pub async fn finish(&mut self, engine: &Engine, container: &Container) -> Result<()> {
        self.copy(engine, container, false, pin!(std::future::pending::<()>())).await.map(drop)
    }

    async fn copy<T>(
        &mut self,
        engine: &Engine,
        container: &Container,
        follow: bool,
        mut end: Pin<&mut impl Future<Output = T>>,
    ) -> Result<Option<T>> {
        if container.log_path().is_none() {
            return Ok(if follow { Some(end.await) } else { None });
        }
        let since = self.cursor.and_then(|it| it.time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let since = since.unwrap_or_default().saturating_sub(DISORDER).as_secs();
        let options = LogsOptions {
            follow,
            stdout: true,
            stderr: true,
            timestamps: true,
            since: since.try_into().unwrap_or(0),
            ..Default::default()
        };
        let api = engine.api().await?;
        let mut frames = pin!(api.logs(&docker_name(container.id()), Some(options)));
        let mut reading = Reading::new(self.cursor);
        loop {
            let frame = tokio::select! {
                ended = &mut end => return Ok(Some(ended)),
                frame = frames.next() => frame.transpose().or_fail("cannot read the log"),
            };
            let messages = match frame {
                Ok(Some(frame)) => parse(frame),
                Ok(None) => return Ok(None),
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                Err(error) => {
                    tracing::warn!(container = %container.id(), %error, "output may be missing");
                    return Ok(None);
                }
            };
            for message in messages {
                if let Some(cursor) = reading.advance(&message) {
                    container.write_log(message.stream, message.time, message.content).await;
                    self.cursor = Some(cursor);
                }
            }
        }
    }
}

/// One pass over Docker's log, which starts somewhat before the cursor.
struct Reading {
    skip_through: Option<Cursor>,
    /// For each stream, its last time and how many messages had it.
    runs: [(SystemTime, usize); 2],
}

impl Reading {
    fn new(skip_through: Option<Cursor>) -> Self {
        Self { skip_through, runs: [(SystemTime::UNIX_EPOCH, 0); 2] }
    }

    /// The message's position, or `None` if it has been copied before.
    fn advance(&mut self, message: &Message) -> Option<Cursor> {
        let time = message.time;
        let run = &mut self.runs[usize::from(message.stream == Stream::Stderr)];
        let ordinal = if run.0 == time { run.1 + 1 } else { 1 };
        *run = (time, ordinal);

        // A cursor that is long overdue has been rotated out of Docker's log.
        self.skip_through.take_if(|cursor| time > cursor.time + DISORDER);
        let Some(cursor) = self.skip_through else {
            return Some(Cursor { time, ordinal: Some(ordinal) });
        };
        let ends_line = message.content.len() < MESSAGE_SIZE || message.content.ends_with(b"\n");
        if time == cursor.time && cursor.ordinal.map_or(ends_line, |last| last == ordinal) {
            self.skip_through = None;
        }
        None
    }
}

/// A frame is one message, but for a terminal it is one line, with a timestamp before each piece.
fn parse(frame: LogOutput) -> Vec<Message> {
    let stream =
        if matches!(frame, LogOutput::StdErr { .. }) { Stream::Stderr } else { Stream::Stdout };
    let mut rest = frame.into_bytes();
    let mut messages = Vec::new();
    while let Some((time, length)) = timestamp(&rest) {
        let mut content = rest.split_off(length);
        let more = content.get(MESSAGE_SIZE..).and_then(timestamp).is_some();
        rest = content.split_off(if more { MESSAGE_SIZE } else { content.len() });
        messages.push(Message { stream, time, content });
    }
    messages
}

/// The time that `bytes` begin with, and its length with the space after it.
fn timestamp(bytes: &[u8]) -> Option<(SystemTime, usize)> {
    let space = bytes.iter().take(40).position(|byte| *byte == b' ')?;
    Some((cri_api::time::parse_rfc3339(&bytes[..space])?, space + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(stream: Stream, millis: u64, content: &str) -> Message {
        let time = SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
        Message { stream, time, content: content.to_owned().into() }
    }

    /// A long line in three pieces, and a line of the other stream that is out of order.
    fn log() -> Vec<Message> {
        let piece = "x".repeat(MESSAGE_SIZE);
        vec![
            message(Stream::Stdout, 5000, "one\n"),
            message(Stream::Stdout, 5002, &piece),
            message(Stream::Stderr, 5001, "late\n"),
            message(Stream::Stdout, 5002, &piece),
            message(Stream::Stdout, 5002, "end\n"),
            message(Stream::Stderr, 5003, "last\n"),
        ]
    }

    fn copied_after(cursor: Option<Cursor>) -> Vec<(usize, Cursor)> {
        let mut reading = Reading::new(cursor);
        log().iter().enumerate().filter_map(|(n, it)| Some((n, reading.advance(it)?))).collect()
    }

    fn positions(cursor: Option<Cursor>) -> Vec<usize> {
        copied_after(cursor).into_iter().map(|(n, _)| n).collect()
    }

    #[test]
    fn a_broken_read_resumes_exactly_wherever_it_broke() {
        assert_eq!(positions(None), [0, 1, 2, 3, 4, 5]);
        for (n, cursor) in copied_after(None) {
            assert_eq!(positions(Some(cursor)), (n + 1..6).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_new_shim_resumes_after_the_last_logged_line() {
        let after = |millis| {
            let time = SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
            positions(LogCopier::after(Some(time)).cursor)
        };
        assert_eq!(after(5002), [5]);
        assert_eq!(after(1000), [0, 1, 2, 3, 4, 5], "the cursor was rotated away");
    }

    #[test]
    fn a_terminals_long_line_loses_its_inner_timestamps() {
        let (stamp, piece) = ("1970-01-01T00:00:05.000000000Z", "x".repeat(MESSAGE_SIZE));
        let line = format!("{stamp} {piece}{stamp} {stamp} is output\r\n");
        let expected = [&piece, &format!("{stamp} is output\r\n")];
        let parsed = parse(LogOutput::Console { message: line.into() });
        assert_eq!(parsed, expected.map(|content| message(Stream::Stdout, 5000, content)));
    }
}
