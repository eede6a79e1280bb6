//! `cri pull`.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cri_client::{Client, v1};
use serde_json::json;

use crate::output::Output;
use crate::table::size;

const PROGRESS_PERIOD: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
CRI reports no progress. On a terminal, this shows how much the runtime's image store has grown, if
the runtime keeps that figure current.")]
pub struct Args {
    /// The image, such as nginx:1.27
    image: String,
    /// Log in to the registry as this user, with the password on standard input
    #[arg(long, short, value_name = "USER")]
    username: Option<String>,
}

pub async fn run(cri: &Client, args: Args, out: Output) -> Result<i32> {
    let mut pull = cri.pull(args.image.as_str());
    if let Some(username) = args.username {
        pull = pull.auth(v1::AuthConfig::new().with_username(username).with_password(password()?));
    }
    let id = if io::stderr().is_terminal() {
        let id = tokio::select! {
            id = pull => id,
            never = show_progress(cri) => never,
        };
        status_line("");
        id?
    } else {
        pull.await?
    };
    let image = cri.image_status(id.as_str()).await?;
    match (out.json, image) {
        (true, Some(image)) => out.objects([image])?,
        (true, None) => out.objects([json!({ "id": id })])?,
        (false, Some(image)) => out.line(format_args!("{id}  {}", size(image.size)))?,
        (false, None) => out.line(id)?,
    }
    Ok(0)
}

fn password() -> Result<String> {
    anyhow::ensure!(
        !io::stdin().is_terminal(),
        "--username needs the password piped to standard input"
    );
    let mut line = String::new();
    io::stdin().read_line(&mut line).context("cannot read the password")?;
    Ok(line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}

async fn show_progress(cri: &Client) -> ! {
    let stored = async || {
        let filesystems = cri.image_fs_info().await.ok()?.image_filesystems;
        Some(filesystems.iter().map(|usage| usage.used_bytes().value).fold(0, u64::saturating_add))
    };
    let began = Instant::now();
    let before = stored().await;
    loop {
        let grown = stored().await.zip(before).map(|(now, before)| now.saturating_sub(before));
        let grown =
            grown.filter(|&bytes| bytes > 0).map(|bytes| format!(", {} stored", size(bytes)));
        status_line(&format!(
            "pulling for {} s{}",
            began.elapsed().as_secs(),
            grown.unwrap_or_default()
        ));
        tokio::time::sleep(PROGRESS_PERIOD).await;
    }
}

/// Replaces the terminal's present line.
fn status_line(text: &str) {
    let _ = write!(io::stderr(), "\r{text}\x1b[K");
}
