//! Exec, attach and port-forward.
//!
//! ```no_run
//! # async fn example(cri: cri_client::Client) -> Result<(), Box<dyn std::error::Error>> {
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//!
//! let mut child = cri.exec("4f1c", ["wc", "-c"]).stdin(true).await?;
//! child.stdin.take().expect("asked for").write_all(b"hello").await?;
//! let output = child.wait_with_output().await?;
//! assert!(output.status.success());
//!
//! let forwarder = cri.port_forward("9be2").await?;
//! let mut web = forwarder.connect(80).await?;
//! web.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
//! let mut page = String::new();
//! web.read_to_string(&mut page).await?;
//! # Ok(()) }
//! ```

mod child;
mod command;
mod connect;
mod forward;
#[cfg(test)]
mod tests;
#[cfg(feature = "streaming-tls")]
mod tls;

pub use child::{Child, ChildOutput, ChildStdin, ExitStatus, Output, Terminal};
pub use command::Command;
pub use connect::{ConnectOptions, Transport};
pub use forward::{PortForward, PortForwarder, PortStream};
