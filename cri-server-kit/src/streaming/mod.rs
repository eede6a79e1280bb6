//! The server behind the URLs that `Exec`, `Attach` and `PortForward` return.
//!
//! A [`Shim`](crate::Shim) starts one by itself. If you implement the service traits directly, keep
//! a [`StreamingServer`] and hand it each request with a function that does the work. That function
//! runs when a client opens the URL, and sees no protocol: only readers, writers, terminal sizes
//! and an exit code.
//!
//! ```
//! use std::process::Stdio as Pipe;
//!
//! use cri_api::v1::{ExecRequest, ExecResponse};
//! use cri_api::{Context, Result, RuntimeService, async_trait};
//! use cri_server_kit::backend::{Exit, Stdio};
//! use cri_server_kit::streaming::{Execution, StreamingServer};
//!
//! struct Runtime {
//!     streaming: StreamingServer,
//! }
//!
//! #[async_trait]
//! impl RuntimeService for Runtime {
//!     async fn exec(&self, _cx: &Context, request: ExecRequest) -> Result<ExecResponse> {
//!         self.streaming.exec(request, |request| async move {
//!             let mut command = tokio::process::Command::new(&request.cmd[0]);
//!             command.args(&request.cmd[1..]).stdin(Pipe::null()).stdout(Pipe::piped());
//!             let mut child = command.kill_on_drop(true).spawn()?;
//!             let stdio = Stdio::new().with_stdout(child.stdout.take().expect("piped"));
//!             Ok(Execution::new(stdio, async move { Ok(Exit::from(child.wait().await?).code) }))
//!         })
//!     }
//! }
//! ```

mod builder;
mod command;
mod forward;
mod listener;
mod pump;
mod server;
mod session;
#[cfg(feature = "streaming-tls")]
mod tls;
mod tokens;

pub use builder::Builder;
pub use server::StreamingServer;
pub use session::{Attachment, Execution};
