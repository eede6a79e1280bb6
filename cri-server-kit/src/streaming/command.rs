//! Exec and attach: gathers the client's streams, starts the work, and reports how it ended.

use std::io;

use cri_api::Result;
use cri_streaming::Status;
use cri_streaming::channel::{self, Protocol};
use cri_streaming::upgrade::{Kind, Menu};
use cri_streaming::{Connection, STREAM_TYPES, Stream, Transport, Writer};
use futures::future::BoxFuture;
use tokio::time::{sleep, timeout};

use super::pump::{self, Client};
use super::session::{Session, Timeouts};

/// A longer failure message is cut to this.
const MAX_MESSAGE_LEN: usize = 8 * 1024;

/// The streams that a request asks for.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub(super) stdin: bool,
    pub(super) stdout: bool,
    pub(super) stderr: bool,
    pub(super) tty: bool,
}

pub(super) struct Command {
    pub(super) wanted: Wanted,
    pub(super) start: Box<dyn FnOnce() -> BoxFuture<'static, Result<Session>> + Send>,
}

/// By channel number.
type Streams = [Option<Stream>; 5];

impl Command {
    pub(super) fn menu() -> Menu<Protocol> {
        use Protocol::{V1, V1Base64, V2, V3, V4, V4Base64, V5};
        let named = |protocol: Protocol| (protocol.name(), protocol);
        Menu::new()
            .spdy([V5, V4, V3, V2, V1].map(named))
            .websocket([V5, V4, V4Base64, V1, V1Base64].map(named))
            .unnamed_websocket(V1)
    }

    pub(super) async fn serve(
        self,
        transport: Transport,
        kind: Kind,
        protocol: Protocol,
        timeouts: Timeouts,
    ) -> io::Result<()> {
        let wanted = self.wanted;
        let setup_timeout = timeouts.setup;
        let websocket = kind == Kind::WebSocket;
        let resizes = wanted.tty && (websocket || protocol.version() >= 3);
        let expected = [wanted.stdin, wanted.stdout, wanted.stderr, true, resizes];

        let mut streams = Streams::default();
        let (mut connection, gathered) = if websocket {
            let (connection, channels) =
                Connection::channels(transport, protocol, expected.len() as u8)?;
            channels
                .into_iter()
                .enumerate()
                .filter(|(index, _)| expected[*index])
                .for_each(|(index, channel)| streams[index] = Some(channel));
            // An empty message on the first outgoing channel says that the server is ready.
            let first = streams[channel::STDOUT.into()..].iter_mut().flatten().next();
            (connection, first.map_or(Ok(()), |stream| stream.writer.send_now(&[])))
        } else {
            let mut connection = Connection::spdy(transport);
            let gathered =
                timeout(setup_timeout, gather(&mut connection, expected, &mut streams)).await;
            connection.refuse_incoming();
            (
                connection,
                gathered.unwrap_or_else(|_| {
                    Err(io::Error::other(format!(
                        "the client did not open its streams within {setup_timeout:?}"
                    )))
                }),
            )
        };

        let [stdin, stdout, stderr, error, resize] = streams;
        let mut client = Client {
            stdin,
            stdout,
            stderr,
            resize,
            tty: wanted.tty,
            close_ends_stdin: websocket && protocol.version() < 5,
            idle_timeout: timeouts.idle,
        };
        // Declared after `client`, so that it is dropped first. A v1 client stops reading once its
        // output streams end, and would miss the status.
        let mut report = Report { writer: error.map(|stream| stream.writer), protocol };
        if let Err(error) = gathered {
            report.send(Status::Failed(error.to_string()));
            return Err(error);
        }
        let abandoned = async {
            connection.closed().await;
            sleep(pump::GRACE).await;
        };
        let started = tokio::select! {
            started = (self.start)() => started,
            () = abandoned => return Err(io::Error::other("the client left while the runtime hung")),
        };
        report.send(match started {
            Ok(session) => pump::run(session, &mut client, &connection).await,
            Err(error) => Status::Failed(error.message().to_owned()),
        });
        drop(client);
        connection.close().await;
        connection.failure().map_or(Ok(()), |cause| Err(io::Error::other(cause)))
    }
}

/// Accepts one stream of each expected type, and refuses any other.
async fn gather(
    connection: &mut Connection,
    expected: [bool; 5],
    streams: &mut Streams,
) -> io::Result<()> {
    while streams.iter().zip(expected).any(|(stream, expected)| expected && stream.is_none()) {
        let stream = connection.incoming().await.ok_or_else(|| {
            io::Error::other(
                connection.failure().unwrap_or("the client left before it opened its streams"),
            )
        })?;
        let index =
            STREAM_TYPES.iter().position(|name| stream.headers.get("streamtype") == Some(name));
        if let Some(index) = index.filter(|&index| expected[index] && streams[index].is_none()) {
            stream.accept();
            streams[index] = Some(stream);
        }
    }
    Ok(())
}

/// The error stream. Go clients take an empty one for success, so it reports a failure if it is
/// dropped unused.
struct Report {
    writer: Option<Writer>,
    protocol: Protocol,
}

impl Report {
    fn send(&mut self, mut status: Status) {
        let Some(mut writer) = self.writer.take() else { return };
        if let Status::Failed(message) = &mut status {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_LEN));
        }
        let bytes = if self.protocol.version() >= 4 {
            status.to_json()
        } else {
            status.to_text().into_bytes()
        };
        if !bytes.is_empty() {
            let _ = writer.send_now(&bytes);
        }
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        self.send(Status::Failed(
            "the runtime ended the session before the exit status was known".into(),
        ));
    }
}
