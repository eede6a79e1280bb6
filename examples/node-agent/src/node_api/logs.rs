//! `kubectl logs`.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use cri_client::logs::{LogRecord, Stream};
use http::header::{CONTENT_TYPE, HeaderValue};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus};
use k8s_openapi::jiff::Timestamp;

use super::request::{HttpError, Query, bare_id, confirm_owner};
use crate::serve::Reply;

pub(super) async fn serve(
    runtime: &cri_client::Client,
    uid: &str,
    status: &ContainerStatus,
    query: &Query,
) -> Result<Reply, HttpError> {
    let id = instance(status, query.flag("previous"))?;
    confirm_owner(runtime, uid, id).await?;
    // A prompt with no newline should show at once, so pieces of lines are not held back.
    let mut logs = runtime.logs(id).max_line_size(0);
    if let Some(Ok(lines)) = query.value::<i64>("tailLines")?.map(u64::try_from) {
        logs = logs.tail(lines);
    }
    if let Some(seconds) = query.value("sinceSeconds")? {
        let since = SystemTime::now().checked_sub(Duration::from_secs(seconds));
        logs = logs.since(since.unwrap_or(SystemTime::UNIX_EPOCH));
    }
    if let Some(time) = query.value::<Timestamp>("sinceTime")? {
        logs = logs.since(time.into());
    }
    logs = match query.all("stream").next() {
        Some("Stdout") => logs.only(Stream::Stdout),
        Some("Stderr") => logs.only(Stream::Stderr),
        Some("All") | None => logs,
        Some(other) => return Err(HttpError::bad_request(format!("stream cannot be {other:?}"))),
    };
    if query.flag("follow") {
        logs = logs.follow();
    }
    let printer = Printer {
        timestamps: query.flag("timestamps"),
        bytes_left: query.value("limitBytes")?.unwrap_or(usize::MAX),
        in_line: false,
    };
    let frames =
        futures::stream::try_unfold((logs.await?, printer), async |(mut logs, mut printer)| {
            if printer.bytes_left == 0 {
                return Ok(None);
            }
            let batch = logs.next_batch().await.map_err(io::Error::other)?;
            Ok(batch.map(|batch| (Frame::data(printer.print(&batch)), (logs, printer))))
        });
    let mut reply = Reply::new(StreamBody::new(frames).boxed_unsync());
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    Ok(reply)
}

/// The id of the container to read, as in the kubelet's `validateContainerLogStatus`. While a
/// container waits to restart, that is its last run.
fn instance(status: &ContainerStatus, previous: bool) -> Result<&str, HttpError> {
    fn ended(state: &Option<ContainerState>) -> Option<&str> {
        bare_id(&state.as_ref()?.terminated.as_ref()?.container_id)
    }
    let name = &status.name;
    let last = ended(&status.last_state);
    if previous {
        let missing = || format!("previous terminated container {name:?} not found");
        return last.ok_or_else(|| HttpError::bad_request(missing()));
    }
    let waiting = status.state.as_ref().and_then(|state| state.waiting.as_ref());
    let current = bare_id(&status.container_id).filter(|_| waiting.is_none());
    current.or(ended(&status.state)).or(last).ok_or_else(|| {
        HttpError::bad_request(match waiting {
            Some(why) => format!(
                "container {name:?} is waiting to start: {}",
                why.reason.as_deref().unwrap_or_default()
            ),
            None => format!("container {name:?} has no log"),
        })
    })
}

struct Printer {
    timestamps: bool,
    /// What is left of `limitBytes`, which counts timestamps too.
    bytes_left: usize,
    in_line: bool,
}

impl Printer {
    fn print(&mut self, records: &[LogRecord]) -> Bytes {
        let mut out = Vec::new();
        for record in records {
            if self.timestamps && !self.in_line {
                _ = write!(out, "{:.9} ", Timestamp::try_from(record.time).unwrap_or_default());
            }
            record.write_to(&mut out);
            self.in_line = record.partial;
        }
        out.truncate(self.bytes_left);
        self.bytes_left -= out.len();
        out.into()
    }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_run_to_read_follows_the_status() {
        let read = |state, last, previous| {
            let status =
                json!({"name": "app", "containerID": "r://now", "state": state, "lastState": last});
            let status = serde_json::from_value(status).unwrap();
            instance(&status, previous).map(String::from).unwrap_or_else(|error| error.1)
        };
        let running = json!({"running": {}});
        let none = json!({});
        let waiting = json!({"waiting": {"reason": "ErrImagePull"}});
        let ended = json!({"terminated": {"exitCode": 1, "containerID": "r://before"}});
        assert_eq!(read(&running, &ended, false), "now");
        assert_eq!(read(&running, &ended, true), "before");
        assert_eq!(read(&waiting, &ended, false), "before");
        assert_eq!(
            read(&waiting, &none, false),
            "container \"app\" is waiting to start: ErrImagePull"
        );
        assert_eq!(read(&running, &none, true), "previous terminated container \"app\" not found");
    }

    #[tokio::test]
    async fn a_split_line_gets_one_timestamp_and_the_limit_counts_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let lines =
            ["P a", "F b", "F cdef"].map(|it| format!("2026-01-02T03:04:05.5Z stdout {it}\n"));
        std::fs::write(&file, lines.concat()).unwrap();
        let logs = cri_client::logs::Logs::from_file(file.path()).max_line_size(0).await.unwrap();
        let records: Vec<_> = logs.try_collect().await.unwrap();
        let printed = Printer { timestamps: true, bytes_left: 67, in_line: false }.print(&records);
        assert_eq!(printed, "2026-01-02T03:04:05.500000000Z ab\n2026-01-02T03:04:05.500000000Z cd");
    }
}
