//! A daemon's own log, written so that it can neither block nor fail the daemon.
//!
//! `tracing_subscriber`'s default writer blocks the calling task while standard error is stalled,
//! and panics when the disk is full or the reader has gone. Here a thread does the writing.
//!
//! ```no_run
//! # fn main() -> cri_api::Result<()> {
//! let _log = cri_server_kit::logging::init()?;
//! tracing::info!("started");
//! # Ok(()) }
//! ```

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use cri_api::{Error, ErrorKind, Result};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use crate::util::lock;

const MAX_QUEUED_BYTES: usize = 1 << 20;
const MAX_LINE_BYTES: usize = 16 << 10;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Sends `tracing` events and panic messages to standard error, as `RUST_LOG` says (default
/// `info`).
///
/// Each event is one line of at most 16 KiB, with its control characters escaped. Up to 1 MiB of
/// lines wait for a slow reader. Those that do not fit, or cannot be written, are dropped, and
/// their number is logged when writing works again.
///
/// # Errors
///
/// If the program already has a global subscriber, or no thread can be started.
pub fn init() -> Result<Guard> {
    let failed = |cause| Error::caused_by(ErrorKind::Internal, "cannot start logging", cause);
    // A copy of the descriptor, so that a stalled write does not hold the lock of `io::stderr`.
    let stderr = io::stderr().as_fd().try_clone_to_owned().map_err(failed)?;
    let queue = Queue::writing_to(File::from(stderr)).map_err(failed)?;

    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env();
    let bad_filter = filter.as_ref().err().map(ToString::to_string);
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(filter.unwrap_or_else(|_| EnvFilter::new("info")))
        .with_writer(queue.clone())
        .log_internal_errors(false);
    subscriber.try_init().map_err(|error| failed(io::Error::other(error)))?;
    if let Some(error) = bad_filter {
        tracing::warn!(error, "ignoring RUST_LOG");
    }

    let panics = queue.clone();
    std::panic::set_hook(Box::new(move |panic| {
        panics.push(&panic.to_string());
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            backtrace.to_string().lines().for_each(|line| panics.push(line));
        }
        if cfg!(panic = "abort") {
            panics.wait_until_written();
        }
    }));
    Ok(Guard(queue))
}

/// Keep this until `main` ends. Dropping it waits up to a second for the last lines to be written.
#[derive(Debug)]
#[must_use = "without it, the last lines of the log are lost when the program ends"]
pub struct Guard(Arc<Queue>);

impl Guard {
    /// Logs a line with no time or level, whatever `RUST_LOG` says: the program's fatal error, say.
    pub fn print(&self, line: &str) {
        self.0.push(line);
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.wait_until_written();
    }
}

#[derive(Debug, Default)]
struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    text: String,
    /// How many lines were dropped because the queue was full. They are reported after `text`.
    dropped: usize,
    writing: bool,
}

impl Queue {
    fn writing_to(output: impl Write + Send + 'static) -> io::Result<Arc<Self>> {
        let queue = Arc::new(Self::default());
        let writer = queue.clone();
        std::thread::Builder::new().name("log".into()).spawn(move || writer.write_out(output))?;
        Ok(queue)
    }

    fn push(&self, line: &str) {
        let line = cri_api::escape_controls(&line[..line.floor_char_boundary(MAX_LINE_BYTES)]);
        let mut state = lock(&self.state);
        if state.dropped > 0 || state.text.len() + line.len() >= MAX_QUEUED_BYTES {
            state.dropped += 1;
        } else {
            state.text.extend([&*line, "\n"]);
        }
        self.changed.notify_all();
    }

    fn write_out(&self, mut output: impl Write) {
        let mut unreported = 0;
        loop {
            let waited = self.changed.wait_while(lock(&self.state), |state| state.text.is_empty());
            let busy = State { writing: true, ..State::default() };
            let batch =
                std::mem::replace(&mut *waited.unwrap_or_else(PoisonError::into_inner), busy);

            // One write for each line, so that other processes' lines cannot land inside one.
            for line in batch.text.split_inclusive('\n') {
                report_dropped(&mut output, &mut unreported);
                unreported += usize::from(output.write_all(line.as_bytes()).is_err());
            }
            unreported += batch.dropped;
            report_dropped(&mut output, &mut unreported);
            lock(&self.state).writing = false;
            self.changed.notify_all();
        }
    }

    fn wait_until_written(&self) {
        let pending = |state: &mut State| state.writing || !state.text.is_empty();
        drop(self.changed.wait_timeout_while(lock(&self.state), FLUSH_TIMEOUT, pending));
    }
}

fn report_dropped(output: &mut impl Write, count: &mut usize) {
    if *count > 0 && output.write_all(format!("{count} log lines were lost\n").as_bytes()).is_ok() {
        *count = 0;
    }
}

/// The subscriber hands over each event in one call, with its newline.
impl Write for &Queue {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        self.push(String::from_utf8_lossy(event).trim_end_matches('\n'));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_stalled_reader_costs_bounded_memory_and_learns_how_many_lines_it_lost() {
        const LINES: usize = 50_000;
        let (reader, writer) = io::pipe().unwrap();
        let queue = Queue::writing_to(writer).unwrap();
        for _ in 0..LINES {
            queue.push(&"x".repeat(100));
        }
        assert!(lock(&queue.state).text.len() <= MAX_QUEUED_BYTES);

        let mut lines = BufReader::new(reader).lines();
        let (mut kept, mut lost) = (0, 0);
        while kept + lost < LINES {
            match lines.next().unwrap().unwrap().strip_suffix(" log lines were lost") {
                Some(count) => lost += count.parse::<usize>().unwrap(),
                None => kept += 1,
            }
        }
        assert_eq!(kept + lost, LINES);
        assert!(kept > 10_000 && lost > 10_000, "{kept} kept and {lost} lost");
    }

    /// Refuses every write until one holds "freed".
    struct FullDisk(bool, mpsc::Sender<String>);

    impl Write for FullDisk {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let text = String::from_utf8_lossy(bytes).into_owned();
            self.0 &= !text.contains("freed");
            if self.0 {
                return Err(io::ErrorKind::StorageFull.into());
            }
            self.1.send(text).unwrap();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn logging_resumes_after_a_full_disk_and_escapes_control_characters() {
        let (sender, written) = mpsc::channel();
        let queue = Queue::writing_to(FullDisk(true, sender)).unwrap();
        for line in ["one\n", "two\n", "freed\n", "a\x1b[2J\nforged\n"] {
            (&*queue).write_all(line.as_bytes()).unwrap();
        }
        let written: Vec<_> = written.iter().take(3).collect();
        assert_eq!(written, ["freed\n", "2 log lines were lost\n", "a\\u{1b}[2J\\nforged\n"]);
    }
}
