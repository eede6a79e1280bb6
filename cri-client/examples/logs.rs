//! Prints a container's log: `logs [-f] ID`. It reads `CONTAINER_RUNTIME_ENDPOINT`, or finds the runtime.

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use cri_client::Client;
use cri_client::logs::Stream;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments: Vec<_> =
        std::env::args_os().skip(1).map(|text| text.to_string_lossy().into_owned()).collect();
    let result = match arguments.as_slice() {
        [id] if !id.starts_with('-') => print(id, false).await,
        [flag, id] if flag == "-f" => print(id, true).await,
        _ => Err("usage: logs [-f] ID".into()),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of the pipe, such as `head`, has exited. That is not a failure.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn print(id: &str, follow: bool) -> Result<(), Box<dyn Error>> {
    let logs = Client::discover().await?.logs(id);
    let mut lines = if follow { logs.follow() } else { logs }.await?;
    let mut bytes = Vec::new();
    while let Some(batch) = lines.next_batch().await? {
        for run in batch.chunk_by(|a, b| a.stream == b.stream) {
            bytes.clear();
            run.iter().for_each(|line| line.write_to(&mut bytes));
            match run[0].stream {
                Stream::Stdout => {
                    io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())?
                }
                Stream::Stderr => io::stderr().write_all(&bytes)?,
            }
        }
    }
    Ok(())
}
