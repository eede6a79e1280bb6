//! The HTTP/1.1 exchange in which two ends agree on SPDY or WebSocket, and on a subprotocol.
//!
//! Each end lists what it speaks in a [`Menu`], and gets back a [`Transport`] with the entry that
//! was chosen.
//!
//! ```
//! # #[cfg(all(feature = "client", feature = "server"))]
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use cri_streaming::channel::Protocol::{V4, V5};
//! use cri_streaming::upgrade::{self, Kind, Menu, http};
//!
//! let (near, far) = tokio::io::duplex(4096);
//! let offered = Menu::new().spdy([V5, V4].map(|protocol| (protocol.name(), protocol)));
//! let served = Menu::new().spdy([(V4.name(), V4)]);
//!
//! let request = http::Request::builder().uri("http://localhost/exec/token").body(())?;
//! let (client, server) = tokio::join!(
//!     upgrade::connect(near, request, Kind::Spdy, &offered),
//!     upgrade::accept(far, |request| served.negotiate(request)),
//! );
//! assert_eq!((client?.choice, server?.choice), (V4, V4));
//! # Ok(()) }
//! # #[cfg(not(all(feature = "client", feature = "server")))]
//! # fn main() {}
//! ```

#[cfg(feature = "client")]
mod client;
mod menu;
#[cfg(feature = "server")]
mod server;

#[cfg(feature = "client")]
pub use client::{ConnectError, connect};
pub use http;
pub use menu::{Kind, Menu, Upgraded};
#[cfg(feature = "server")]
pub use server::{Agreement, Refusal, accept};

#[cfg(doc)]
use crate::Transport;
