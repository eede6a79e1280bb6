//! Port-forward: pairs of streams, each joined to a connection into the sandbox.

use std::collections::HashMap;
use std::io;
use std::num::NonZeroU16;
use std::sync::Arc;

use cri_api::Result;
use cri_streaming::channel::Protocol;
use cri_streaming::upgrade::{Agreement, Menu, Refusal};
use cri_streaming::{
    Connection, MAX_WRITE_LEN, PORT_FORWARD, PORT_FORWARD_TUNNEL, Stream, Transport, Writer,
};
use futures::future::BoxFuture;
use http::header::USER_AGENT;
use http::{Request, StatusCode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::session::Timeouts;
use crate::backend;

type Pod = Box<dyn backend::Connection>;
type Dial = Arc<dyn Fn(u16) -> BoxFuture<'static, Result<Pod>> + Send + Sync>;

pub(super) struct Forward {
    pub(super) ports: Vec<u16>,
    pub(super) dial: Dial,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Spdy,
    Channels(Protocol),
}

impl Forward {
    pub(super) fn negotiate(
        self,
        request: &mut Request<()>,
        timeouts: Timeouts,
    ) -> Result<Agreement<Relay>, Refusal> {
        let channels = |protocol: Protocol| (protocol.name(), Form::Channels(protocol));
        let agreement = Menu::new()
            .spdy([(PORT_FORWARD, Form::Spdy)])
            .websocket([(PORT_FORWARD_TUNNEL, Form::Spdy)])
            .websocket([Protocol::V4, Protocol::V4Base64].map(channels))
            .unnamed_websocket(Form::Channels(Protocol::V4))
            .negotiate(request)?;
        self.check(*agreement.choice())?;
        Ok(agreement.map(|form| Relay {
            forward: self,
            form,
            timeouts,
            errors_are_fatal: form == Form::Spdy && is_client_go(request),
            connected: Arc::default(),
        }))
    }

    fn check(&self, form: Form) -> Result<(), Refusal> {
        let Form::Channels(protocol) = form else { return Ok(()) };
        let limit = usize::from(protocol.max_channels() / 2);
        match self.ports.len() {
            count if (1..=limit).contains(&count) => Ok(()),
            count => Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                format!(
                    "port-forward over {} needs 1 to {limit} ports in the request, not {count}",
                    protocol.name()
                ),
            )),
        }
    }
}

fn is_client_go(request: &Request<()>) -> bool {
    let agent = request.headers().get(USER_AGENT).and_then(|agent| agent.to_str().ok());
    agent.is_some_and(|it| it.contains(" kubernetes/") || it.starts_with("Go-http-client/"))
}

/// Starts a forward for each error stream and data stream that belong together, until the
/// connection ends.
async fn pair_streams(connection: &mut Connection, relay: &Arc<Relay>, forwards: &mut JoinSet<()>) {
    let setup_timeout = relay.timeouts.setup;
    let mut unpaired: HashMap<String, (Instant, Half)> = HashMap::new();
    loop {
        let oldest = unpaired.values().map(|(since, _)| since.elapsed()).max();
        let stream = tokio::select! {
            Some(_) = forwards.join_next() => continue,
            () = sleep(setup_timeout.saturating_sub(oldest.unwrap_or_default())), if oldest.is_some() => {
                unpaired.retain(|_, (since, _)| since.elapsed() < setup_timeout);
                continue;
            }
            stream = connection.incoming() => stream,
        };
        let Some(stream) = stream else { return };
        let Some(half) = Half::new(stream) else { continue };
        let key = half.key();
        if unpaired.get(&key).is_some_and(|(_, other)| other.is_data == half.is_data) {
            continue;
        }
        half.stream.accept();
        match unpaired.remove(&key) {
            None => drop(unpaired.insert(key, (Instant::now(), half))),
            Some((_, other)) => {
                let (data, error) = if half.is_data { (half, other) } else { (other, half) };
                forwards.spawn(relay.clone().run(
                    data.port.get(),
                    data.stream,
                    error.stream.writer,
                ));
            }
        }
    }
}

struct Half {
    stream: Stream,
    port: NonZeroU16,
    is_data: bool,
}

impl Half {
    fn new(stream: Stream) -> Option<Self> {
        let kind =
            stream.headers.get("streamtype").filter(|kind| ["data", "error"].contains(kind))?;
        Some(Self {
            is_data: kind == "data",
            port: stream.headers.get("port")?.parse().ok()?,
            stream,
        })
    }

    /// Old clients send no request id, and open the data stream right after the error stream.
    fn key(&self) -> String {
        match self.stream.headers.get("requestid") {
            Some(id) => format!("request {id}"),
            None => format!(
                "stream {}",
                self.stream.id().wrapping_sub(if self.is_data { 2 } else { 0 })
            ),
        }
    }
}

/// What the forwards of one connection share.
pub(super) struct Relay {
    forward: Forward,
    form: Form,
    timeouts: Timeouts,
    /// client-go closes the connection, with all its forwards, on any text in an error stream.
    errors_are_fatal: bool,
    /// Each forward holds a clone while it is connected.
    connected: Arc<()>,
}

impl Relay {
    pub(super) async fn serve(self, transport: Transport) -> io::Result<()> {
        let relay = Arc::new(self);
        let mut forwards = JoinSet::new();
        let mut connection = match relay.form {
            Form::Spdy => {
                let mut connection = Connection::spdy(transport);
                pair_streams(&mut connection, &relay, &mut forwards).await;
                connection
            }
            Form::Channels(protocol) => {
                let ports = &relay.forward.ports;
                let (connection, channels) =
                    Connection::channels(transport, protocol, ports.len() as u8 * 2)?;
                let mut channels = channels.into_iter();
                let mut pairs = Vec::new();
                for &port in ports {
                    let Some((mut data, mut error)) = channels.next().zip(channels.next()) else {
                        break;
                    };
                    data.writer.send_now(&port.to_le_bytes())?;
                    error.writer.send_now(&port.to_le_bytes())?;
                    pairs.push(relay.clone().run(port, data, error.writer));
                }
                forwards.extend(pairs);
                connection
            }
        };
        while forwards.join_next().await.is_some() {}
        connection.close().await;
        connection.failure().map_or(Ok(()), |cause| Err(io::Error::other(cause)))
    }

    async fn run(self: Arc<Self>, port: u16, mut data: Stream, mut errors: Writer) {
        let stopped = data.writer.stopped();
        let forward = async {
            match (self.forward.dial)(port).await {
                Ok(pod) => {
                    let _connected = self.connected.clone();
                    self.join(data, errors, pod).await;
                }
                Err(error) => {
                    tracing::info!(port, %error, "cannot forward a port");
                    if !self.errors_are_fatal || Arc::strong_count(&self.connected) == 1 {
                        let _ = errors
                            .write_all(
                                format!("cannot forward port {port}: {}", error.message())
                                    .as_bytes(),
                            )
                            .await;
                    }
                    drop(errors);
                    data.writer.reset();
                }
            }
        };
        let abandoned = async {
            stopped.await;
            // The client has left, but the pod may still be reading what it sent. The upload gets
            // the idle timeout to finish.
            sleep(self.timeouts.idle).await;
        };
        tokio::select! {
            biased;
            () = forward => {}
            () = abandoned => {}
        }
    }

    async fn join(&self, data: Stream, mut errors: Writer, pod: Pod) {
        let Stream { mut reader, mut writer, .. } = data;
        if self.form == Form::Spdy {
            // Clients wait for the error stream to end before they close the data stream, so it is
            // closed now. A later failure shows as a reset of the data stream.
            let _ = errors.shutdown().await;
        }
        let (mut from_pod, mut to_pod) = tokio::io::split(pod);
        let upload = async move {
            if tokio::io::copy_buf(&mut reader, &mut to_pod).await.is_ok() {
                let _ = to_pod.shutdown().await;
            }
        };
        let stopped = writer.stopped();
        let download = async {
            let copied = tokio::select! {
                biased;
                copied = copy(&mut from_pod, &mut writer) => copied,
                () = stopped => return false,
            };
            if let Err(error) = &copied {
                writer.reset();
                // A WebSocket channel cannot be reset. Without this message the client would take
                // the truncated data for complete.
                if self.form != Form::Spdy {
                    let _ = errors.send_now(format!("the forward broke: {error}").as_bytes());
                }
            }
            copied.is_ok()
        };
        if self.form == Form::Spdy {
            tokio::join!(upload, download);
            return;
        }
        // A channel cannot be half-closed, so the end of the sandbox's side is the end of the
        // forward.
        let mut upload = std::pin::pin!(futures::future::maybe_done(upload));
        let finished = tokio::select! {
            finished = download => finished,
            never = async { upload.as_mut().await; std::future::pending().await } => never,
        };
        if !finished {
            upload.await;
        }
    }
}

async fn copy(from: &mut (impl AsyncRead + Unpin), to: &mut Writer) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(MAX_WRITE_LEN);
    while from.read_buf(&mut buffer).await? > 0 {
        to.write_all(&buffer).await?;
        buffer.clear();
    }
    to.shutdown().await
}
