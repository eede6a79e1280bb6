//! Starting an exec or an attach.

use std::fmt;
use std::future::IntoFuture;
use std::pin::Pin;

use cri_api::v1::{AttachRequest, ExecRequest};
use cri_api::{ContainerId, Error, ErrorKind, Result};
use cri_streaming::channel::{ERROR, Protocol, RESIZE, STDERR, STDIN, STDOUT};
use cri_streaming::spdy::Headers;
use cri_streaming::upgrade::{Kind, Menu};
use cri_streaming::{Connection, STREAM_TYPES, Stream};

use super::child::{Child, Output};
use super::connect::ConnectOptions;
use crate::client::Client;

impl Client {
    /// Runs a command in a running container and streams its input and output. Await the result to
    /// start it.
    ///
    /// By default it has no stdin and no terminal, and both outputs are streamed.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// let output = cri.exec("4f2a", ["ls", "/"]).output().await?;
    /// assert!(output.status.success());
    /// # Ok(()) }
    /// ```
    pub fn exec(
        &self,
        container: impl Into<ContainerId>,
        command: impl IntoIterator<Item = impl Into<String>>,
    ) -> Command {
        Command::new(self, container.into(), Some(command.into_iter().map(Into::into).collect()))
    }

    /// Joins the streams of a running container's own process, from now on. Await the result to
    /// start.
    ///
    /// [`tty`](Command::tty) must match the container's setting, and [`stdin`](Command::stdin)
    /// needs a container that has one.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// let mut child = cri.attach("4f2a").await?;
    /// let stdout = child.stdout.take();
    /// # Ok(()) }
    /// ```
    pub fn attach(&self, container: impl Into<ContainerId>) -> Command {
        Command::new(self, container.into(), None)
    }
}

/// An exec or attach that has not started. Awaiting it gives a [`Child`].
///
/// # Errors
///
/// Awaiting fails if the runtime refuses the call or its streaming server cannot be reached. A
/// command that cannot be run is reported later, by [`Child::wait`].
///
/// # Cancel safety
///
/// Dropping the future closes the connection. The command may have started by then.
#[derive(Clone)]
#[must_use = "nothing happens until it is awaited"]
pub struct Command {
    client: Client,
    container: ContainerId,
    /// `None` for an attach.
    command: Option<Vec<String>>,
    stdin: bool,
    stdout: bool,
    stderr: bool,
    tty: bool,
    options: ConnectOptions,
}

impl Command {
    fn new(client: &Client, container: ContainerId, command: Option<Vec<String>>) -> Self {
        Self {
            client: client.clone(),
            container,
            command,
            stdin: false,
            stdout: true,
            stderr: true,
            tty: false,
            options: ConnectOptions::new(),
        }
    }

    /// Whether to stream standard input.
    pub fn stdin(mut self, stdin: bool) -> Self {
        self.stdin = stdin;
        self
    }

    /// Whether to stream standard output.
    pub fn stdout(mut self, stdout: bool) -> Self {
        self.stdout = stdout;
        self
    }

    /// Whether to stream standard error. A terminal has none.
    pub fn stderr(mut self, stderr: bool) -> Self {
        self.stderr = stderr;
        self
    }

    /// Whether the process has a terminal, whose output is all on stdout.
    pub fn tty(mut self, tty: bool) -> Self {
        self.tty = tty;
        self
    }

    /// Chooses the transport, timeout or trusted certificates.
    pub fn options(mut self, options: ConnectOptions) -> Self {
        self.options = options;
        self
    }

    /// Starts, and collects all output in memory until the end.
    ///
    /// # Errors
    ///
    /// As for awaiting this and for [`Child::wait_with_output`].
    pub async fn output(self) -> Result<Output> {
        self.start().await?.wait_with_output().await
    }

    async fn start(mut self) -> Result<Child> {
        self.stderr &= !self.tty;
        // Protocol versions before v4 do not report exit codes.
        let protocols = [Protocol::V5, Protocol::V4].map(|protocol| (protocol.name(), protocol));
        let menu = Menu::new().spdy(protocols).websocket(protocols);
        let upgraded = self.options.open(|| self.url(), menu).await?;
        // Both arrays are indexed by channel number.
        let wanted = [self.stdin, self.stdout, self.stderr, true, self.tty];
        let mut streams: [Option<Stream>; 5] = Default::default();
        if upgraded.kind == Kind::WebSocket {
            let (_, channels) =
                Connection::channels(upgraded.transport, upgraded.choice, wanted.len() as u8)?;
            for (index, channel) in channels.into_iter().enumerate() {
                streams[index] = wanted[index].then_some(channel);
            }
        } else {
            let connection = Connection::spdy(upgraded.transport);
            for index in [ERROR, STDIN, STDOUT, STDERR, RESIZE].map(usize::from) {
                if wanted[index] {
                    let headers = Headers::new().with("streamtype", STREAM_TYPES[index]);
                    streams[index] = Some(self.options.within(open(&connection, headers)).await?);
                }
            }
        }
        Ok(Child::new(streams))
    }

    async fn url(&self) -> Result<String> {
        let id = self.container.as_str();
        match &self.command {
            Some(command) => {
                let request = ExecRequest::new()
                    .with_container_id(id)
                    .with_cmd(command)
                    .with_tty(self.tty)
                    .with_stdin(self.stdin)
                    .with_stdout(self.stdout)
                    .with_stderr(self.stderr);
                self.client.exec_url(request).await
            }
            None => {
                let request = AttachRequest::new()
                    .with_container_id(id)
                    .with_tty(self.tty)
                    .with_stdin(self.stdin)
                    .with_stdout(self.stdout)
                    .with_stderr(self.stderr);
                self.client.attach_url(request).await
            }
        }
    }
}

/// Opens a SPDY stream and waits until the server accepts it.
pub(super) async fn open(connection: &Connection, headers: Headers) -> Result<Stream> {
    let failed = |error| {
        Error::caused_by(ErrorKind::Unavailable, "cannot open a stream to the runtime", error)
    };
    let stream = connection.open(headers).map_err(failed)?;
    stream.accepted().await.map_err(failed)?;
    Ok(stream)
}

impl IntoFuture for Command {
    type Output = Result<Child>;
    type IntoFuture = Pin<Box<dyn Future<Output = Result<Child>> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.start())
    }
}

/// Leaves out the command's arguments, which may hold secrets.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = self.command.as_ref().and_then(|command| command.first());
        f.debug_struct("Command")
            .field("container", &self.container)
            .field("program", &program)
            .field("stdin", &self.stdin)
            .field("tty", &self.tty)
            .finish_non_exhaustive()
    }
}
