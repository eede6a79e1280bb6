//! The keeper: one small process that is the parent of every container.
//!
//! It holds the containers' pipes, writes their logs and records their exits, so none of that
//! depends on the shim being alive. The shim starts it by running its own program again, and it
//! ends once it has neither a shim nor a container. Its parent, the guardian, replaces it if it dies.

mod channel;
mod client;
mod container;
mod exec;
mod exits;
mod guardian;
mod launch;
mod oom;
mod output;
mod pipe;
mod protocol;
mod read_only;
mod reaper;
mod record;
mod server;
mod spool;

pub use self::client::Keeper;
pub use self::protocol::{Launch, SUBCOMMAND};
pub use self::server::main;
