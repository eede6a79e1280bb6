//! Prints one line for each pod lifecycle event, and health changes to standard error.
//!
//! ```sh
//! CONTAINER_RUNTIME_ENDPOINT=/run/containerd/containerd.sock cargo run -p pleg --example watch
//! ```

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use cri_client::Client;
use futures::StreamExt;
use pleg::{Options, Pleg, Update};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match watch().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("watch: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn watch() -> Result<(), Box<dyn Error>> {
    let pleg = Pleg::spawn(Client::discover().await?);
    let mut updates = pleg.subscribe(Options::new().replay(true));
    tokio::spawn(pleg.watch_health().for_each(async |health| eprintln!("watch: {health}")));

    while let Some(update) = updates.next().await {
        match print(&update) {
            // The reader of the pipe, such as `head`, has exited. That is not a failure.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            result => result?,
        }
    }
    Ok(())
}

fn print(update: &Update) -> io::Result<()> {
    let mut out = io::stdout().lock();
    match update {
        Update::Event(event) => writeln!(out, "{event}")?,
        other => {
            for pod in other.pods() {
                writeln!(out, "missed events uid={}", pod.uid().escape_debug())?;
            }
        }
    }
    out.flush()
}
