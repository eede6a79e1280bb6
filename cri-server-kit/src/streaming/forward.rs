//! Port-forward: pairs of streams, each joined to a connection into the sandbox.

use std::collections::HashMap;
use std::io;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use cri_api::Result;
use cri_api::streaming::channel::Protocol;
use cri_api::streaming::driver::{
    Connection, Head, MAX_WRITE_LEN, PORT_FORWARD, PORT_FORWARD_TUNNEL, Stream, Writer,
};
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::upgrade::{Menu, Refusal, Upgrade};
use crate::backend;

/// How long the sandbox gets to take what a client had already sent when it left.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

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
    pub(super) async fn serve(self, upgrade: Upgrade, setup_timeout: Duration) -> io::Result<()> {
        let channels = |protocol: Protocol| (protocol.name(), Form::Channels(protocol));
        let menu = Menu {
            spdy: &[(PORT_FORWARD, Form::Spdy)],
            websocket: &[
                (PORT_FORWARD_TUNNEL, Form::Spdy),
                channels(Protocol::V4),
                channels(Protocol::V4Base64),
            ],
            unnamed: Form::Channels(Protocol::V4),
        };
        let agreement = match upgrade
            .negotiate(&menu)
            .and_then(|agreement| self.check(agreement.choice).map(|()| agreement))
        {
            Ok(agreement) => agreement,
            Err(refusal) => return refusal.send(upgrade.socket).await,
        };
        let (form, role) = (agreement.choice, upgrade.role);
        let relay = Relay {
            dial: self.dial,
            form,
            errors_are_fatal: form == Form::Spdy && is_client_go(&upgrade.head),
            connected: Arc::default(),
        };
        let transport = upgrade.accept(&agreement).await?;

        let mut forwards = JoinSet::new();
        let mut connection = match form {
            Form::Spdy => {
                let mut connection = Connection::spdy(transport, role);
                pair_streams(&mut connection, setup_timeout, &Arc::new(relay), &mut forwards).await;
                connection
            }
            Form::Channels(protocol) => {
                let (connection, channels) =
                    Connection::channels(transport, role, protocol, self.ports.len() as u8 * 2);
                let (relay, mut channels) = (Arc::new(relay), channels.into_iter());
                let mut pairs = Vec::new();
                for port in self.ports {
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

    fn check(&self, form: Form) -> Result<(), Refusal> {
        let Form::Channels(protocol) = form else { return Ok(()) };
        let limit = usize::from(protocol.max_channels() / 2);
        match self.ports.len() {
            count if (1..=limit).contains(&count) => Ok(()),
            count => Err(Refusal::bad_request(format!(
                "port-forward over {} needs 1 to {limit} ports in the request, not {count}",
                protocol.name()
            ))),
        }
    }
}

fn is_client_go(head: &Head) -> bool {
    head.values("user-agent")
        .any(|agent| agent.contains(" kubernetes/") || agent.starts_with("Go-http-client/"))
}

/// Starts a forward for each error stream and data stream that belong together, until the
/// connection ends.
async fn pair_streams(
    connection: &mut Connection,
    setup_timeout: Duration,
    relay: &Arc<Relay>,
    forwards: &mut JoinSet<()>,
) {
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
struct Relay {
    dial: Dial,
    form: Form,
    /// client-go closes the connection, with all its forwards, on any text in an error stream.
    errors_are_fatal: bool,
    /// Each forward holds a clone while it is connected.
    connected: Arc<()>,
}

impl Relay {
    async fn run(self: Arc<Self>, port: u16, mut data: Stream, mut errors: Writer) {
        let stopped = data.writer.stopped();
        let forward = async {
            match (self.dial)(port).await {
                Ok(pod) => {
                    // Nothing later is reported, and clients wait for the end of this stream before
                    // they close theirs.
                    let _ = errors.shutdown().await;
                    let _connected = self.connected.clone();
                    self.join(data, pod).await;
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
            sleep(DRAIN_TIMEOUT).await;
        };
        tokio::select! {
            biased;
            () = forward => {}
            () = abandoned => {}
        }
    }

    async fn join(&self, Stream { mut reader, mut writer, .. }: Stream, pod: Pod) {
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
            copied.inspect_err(|_| writer.reset()).is_ok()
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
