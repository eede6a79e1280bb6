//! A runtime with no `Shim`, whose commands are futures and whose ports lead to the test.

use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use cri_api::v1::*;
use cri_api::{Context, Error, ImageService, Result, RuntimeService, async_trait};
use cri_client::Client;
use cri_server_kit::backend::Stdio;
use cri_server_kit::streaming::{Attachment, Builder, Execution, StreamingServer};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use super::pattern;

pub const OPEN_PORT: u16 = 80;
pub const CLOSED_PORT: u16 = 81;
const PIPE_LEN: usize = 64 * 1024;

#[derive(Default)]
pub struct Record {
    /// Each live command holds a clone.
    running: Arc<()>,
    pub bytes_written: AtomicUsize,
    pub events: Mutex<Vec<String>>,
}

impl Record {
    pub fn running(&self) -> usize {
        Arc::strong_count(&self.running) - 1
    }

    pub fn events(&self) -> Vec<String> {
        self.events.lock().unwrap().clone()
    }

    fn note(&self, event: impl Into<String>) {
        self.events.lock().unwrap().push(event.into());
    }
}

pub struct Rig {
    pub client: Client,
    pub record: Arc<Record>,
    /// The sandbox's end of each forwarded connection.
    pub accepted: mpsc::UnboundedReceiver<TcpStream>,
}

impl Rig {
    pub async fn new() -> Self {
        Self::with(StreamingServer::builder()).await
    }

    pub async fn with(builder: Builder) -> Self {
        let (record, (dialled, accepted)) = (Arc::<Record>::default(), mpsc::unbounded_channel());
        let client = Client::from_service(Runtime {
            streaming: builder.bind().await.unwrap(),
            record: record.clone(),
            dialled,
        });
        Self { client, record, accepted }
    }

    /// A URL for a command with stdin and stdout.
    pub async fn exec_url(&self, command: &[&str]) -> String {
        let request = ExecRequest::new().with_container_id("c").with_cmd(command.iter().copied());
        self.client.exec_url(request.with_stdin(true).with_stdout(true)).await.unwrap()
    }

    pub async fn forward_url(&self, ports: &[u16]) -> String {
        let request = PortForwardRequest::new()
            .with_pod_sandbox_id("s")
            .with_port(ports.iter().map(|port| i32::from(*port)));
        self.client.port_forward_url(request).await.unwrap()
    }
}

struct Runtime {
    streaming: StreamingServer,
    record: Arc<Record>,
    dialled: mpsc::UnboundedSender<TcpStream>,
}

impl ImageService for Runtime {}

#[async_trait]
impl RuntimeService for Runtime {
    async fn exec(&self, _: &Context, request: ExecRequest) -> Result<ExecResponse> {
        let record = self.record.clone();
        self.streaming.exec(request, |request| async move {
            if request.cmd[0] == "missing" {
                return Err(Error::not_found("no such program"));
            }
            if request.cmd[0] == "hang" {
                let _running = record.running.clone();
                pending::<()>().await;
            }
            let [(stdin, input), (stdout, output), (stderr, errors)] =
                [(); 3].map(|()| duplex(PIPE_LEN));
            let stdio = Stdio::new().with_stdin(stdin).with_stdout(stdout).with_stderr(stderr);
            let (on_kill, on_resize, running) =
                (record.clone(), record.clone(), record.running.clone());
            let exit = async move {
                let _running = running;
                run(&request.cmd, input, output, errors, &record).await
            };
            let resize = move |columns, rows| {
                on_resize.note(format!("{columns}x{rows}"));
                std::future::ready(())
            };
            Ok(Execution::new(stdio, exit)
                .on_resize(resize)
                .on_disconnect(async move { on_kill.note("killed") }))
        })
    }

    /// The container echoes its input, and says "bye" at the end of it. Its id says whether it has
    /// `stdin_once`.
    async fn attach(&self, _: &Context, request: AttachRequest) -> Result<AttachResponse> {
        self.streaming.attach(request, |request| async move {
            let [(stdin, mut input), (stdout, mut output)] = [(); 2].map(|()| duplex(PIPE_LEN));
            tokio::spawn(async move {
                tokio::io::copy(&mut input, &mut output).await?;
                output.write_all(b"bye").await
            });
            Ok(Attachment::new(Stdio::new().with_stdin(stdin).with_stdout(stdout))
                .stdin_once(request.container_id == "once"))
        })
    }

    async fn port_forward(
        &self,
        _: &Context,
        request: PortForwardRequest,
    ) -> Result<PortForwardResponse> {
        let dialled = self.dialled.clone();
        self.streaming.port_forward(request, move |port| {
            let dialled = dialled.clone();
            async move {
                if port != OPEN_PORT {
                    return Err(Error::unavailable("nothing listens there"));
                }
                let listener = TcpListener::bind("127.0.0.1:0").await?;
                let ours = TcpStream::connect(listener.local_addr()?).await?;
                dialled.send(listener.accept().await?.0).unwrap();
                Ok(ours)
            }
        })
    }
}

async fn run(
    command: &[String],
    mut input: DuplexStream,
    mut output: DuplexStream,
    mut errors: DuplexStream,
    record: &Record,
) -> Result<i32> {
    let number = command.get(1).map_or(0, |number| number.parse().unwrap());
    match command[0].as_str() {
        "exit" => output.write_all(b"out").await?,
        "cat" => drop(tokio::io::copy(&mut input, &mut output).await?),
        "count" => {
            let len = input.read_to_end(&mut Vec::new()).await?;
            record.note(format!("read {len}"));
        }
        "slow-count" => {
            tokio::time::sleep(std::time::Duration::from_secs(600)).await;
            let len = input.read_to_end(&mut Vec::new()).await?;
            record.note(format!("read {len}"));
        }
        "print" => {
            for piece in pattern(number).chunks(50_000) {
                output.write_all(piece).await?;
                errors.write_all(&piece[..1]).await?;
                record.bytes_written.fetch_add(piece.len(), SeqCst);
            }
            return Ok(0);
        }
        "daemon" => drop(tokio::spawn(async move { (pending::<()>().await, output) })),
        "sleep" => pending().await,
        "lost" => return Err(Error::internal("the process was lost")),
        other => panic!("{other}"),
    }
    Ok(number as i32)
}
