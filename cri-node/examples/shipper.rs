//! Ships every container's lines to `DIR/lines.jsonl`, each exactly once however often it is killed.
//!
//! The output's length is stored with the checkpoint, in one rename. After a crash the output is cut
//! back to that length, and the lines that are cut off are read again.

use std::error::Error;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use cri_client::Client;
use cri_node::{Checkpoint, LogEvent, NodeLogs};
use pleg::Pleg;
use serde_json::json;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[tokio::main]
async fn main() -> Result<()> {
    let directory =
        std::env::args_os().nth(1).filter(|name| !name.as_encoded_bytes().starts_with(b"-"));
    let directory = Path::new(directory.as_ref().ok_or("usage: shipper DIR")?);
    fs::create_dir_all(directory)?;
    let mut output =
        File::options().create(true).append(true).open(directory.join("lines.jsonl"))?;
    output.try_lock().map_err(|error| format!("is another shipper running? {error}"))?;
    let (length, checkpoint): (u64, Checkpoint) = match fs::read(directory.join("state.json")) {
        Err(error) if error.kind() == ErrorKind::NotFound => Default::default(),
        state => serde_json::from_slice(&state?)?,
    };
    if output.metadata()?.len() < length {
        return Err(
            "lines.jsonl is shorter than state.json says; remove both to start again".into()
        );
    }
    output.set_len(length)?;

    let cri = Client::discover().await?;
    let pleg = Pleg::spawn(cri.clone());
    let mut logs = NodeLogs::builder(&cri, &pleg).resume(checkpoint).follow().await?;
    while let Some(batch) = logs.next_batch().await {
        let mut text = Vec::new();
        for (source, event) in batch {
            match event {
                LogEvent::Lines(lines) => {
                    for line in lines {
                        let record = json!({
                            "source": source.to_string(),
                            "attempt": source.attempt,
                            "line": line.text(),
                        });
                        writeln!(text, "{record}")?;
                    }
                }
                LogEvent::Gap(gap) => eprintln!("{source}: {gap}"),
                LogEvent::Stalled(error) | LogEvent::Ended(Err(error)) => {
                    eprintln!("{source}: {error}");
                }
                _ => {}
            }
        }
        output.write_all(&text)?;
        output.sync_data()?;
        let state = serde_json::to_vec(&(output.metadata()?.len(), logs.checkpoint()))?;
        cri_fs::Replace::new().write(directory.join("state.json"), &state)?;
    }
    Ok(())
}
