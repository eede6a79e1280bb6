//! `cri logs`.

use std::io::{IsTerminal, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use cri_client::cri_api::escape_controls;
use cri_client::cri_api::time::{parse_rfc3339, to_rfc3339};
use cri_client::logs::{Cursor, Gap, LogRecord};
use cri_client::{Client, Container};
use cri_node::{LogEvent, NodeLogs};
use pleg::Pleg;
use serde::Serialize;

use crate::output::{Output, warn};
use crate::select::{Selector, Target};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Rotated and compressed files are read too, and so are the earlier attempts that the runtime still has.
Both of a container's streams go to standard output. On a terminal, control characters are shown as text.

Examples:
  cri logs web -c nginx --tail 20
  cri logs -f -l app=web
  cri logs --since 5m --json")]
pub struct Args {
    /// POD, NAMESPACE/POD or the start of a container's id [default: the whole node]
    target: Option<String>,
    /// Only containers with this name
    #[arg(long, short, value_name = "NAME")]
    container: Option<String>,
    #[command(flatten)]
    selector: Selector,
    /// Wait for more lines, and for containers that start later
    #[arg(long, short)]
    follow: bool,
    /// Start at the last N lines of each container's present file
    #[arg(long, value_name = "N")]
    tail: Option<u64>,
    /// Leave out lines older than a duration such as 5m, or a time such as 2026-01-02T03:04:05Z
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    since: Option<SystemTime>,
    /// Put its time before each line
    #[arg(long, short)]
    timestamps: bool,
    /// Print only what the containers wrote: no names before the lines, and nothing escaped
    #[arg(long)]
    raw: bool,
}

fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    let ago =
        super::duration(text).map(|ago| SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH));
    ago.ok()
        .or_else(|| parse_rfc3339(text.as_bytes()))
        .ok_or("give a duration such as 5m, or a time such as 2026-01-02T03:04:05Z")
}

pub async fn run(cri: &Client, args: Args, out: Output) -> Result<i32> {
    let mut target = None;
    if let Some(text) = &args.target {
        let found = target.insert(Target::find(cri, text, &args.selector).await?);
        found.narrow(args.container.as_deref())?;
    }
    let mut printer = Printer {
        out,
        names: !args.raw,
        escapes: !args.raw && std::io::stdout().is_terminal(),
        timestamps: args.timestamps,
        text: Vec::new(),
    };
    match target {
        Some(target) if target.is_container => {
            printer.names = false;
            one_container(cri, &target, &target.containers[0], &args, printer).await
        }
        pod => many_containers(cri, pod, args, printer).await,
    }
}

/// Prints one container's log. With `--follow`, it returns when the container exits.
async fn one_container(
    cri: &Client,
    target: &Target,
    container: &Container,
    args: &Args,
    mut printer: Printer,
) -> Result<i32> {
    let origin = Origin {
        namespace: &target.namespace,
        pod: &target.pod,
        container: &container.name,
        container_id: &container.id,
        attempt: container.attempt,
    };
    let mut logs = cri.logs(&container.id).since(args.since.unwrap_or(UNIX_EPOCH));
    if args.follow {
        logs = logs.follow();
    }
    let mut lines = match args.tail {
        Some(lines) => logs.clone().tail(lines).await?,
        None => logs.clone().after(Cursor::START).await?,
    };
    let mut status = 0;
    loop {
        match lines.next_batch().await {
            Ok(Some(batch)) => printer.add(&origin, &batch)?,
            Ok(None) => return Ok(status),
            Err(error) => {
                let Some(gap) = Gap::of(&error) else { return Err(error.into()) };
                warn(gap);
                status = 1;
                lines = logs.clone().after(gap.cursor).await?;
            }
        }
        printer.flush()?;
    }
}

async fn many_containers(
    cri: &Client,
    pod: Option<Target>,
    args: Args,
    mut printer: Printer,
) -> Result<i32> {
    let Args { container: name, selector, .. } = args;
    let mut logs =
        NodeLogs::builder(cri, &Pleg::spawn(cri.clone())).filter(move |pod, container| {
            selector.matches(&pod.namespace, &pod.labels)
                && name.as_ref().is_none_or(|name| name == container.name())
        });
    if let Some(target) = pod {
        logs = logs.namespace(target.namespace).pod_name(target.pod);
    }
    if let Some(lines) = args.tail {
        logs = logs.tail(lines);
    }
    if let Some(time) = args.since {
        logs = logs.since(time);
    }
    let mut logs = if args.follow { logs.follow() } else { logs }.await?;

    let mut status = 0;
    let mut found_any = false;
    while let Some(batch) = logs.next_batch().await {
        found_any = true;
        for (source, event) in batch {
            let origin = Origin {
                namespace: &source.pod.namespace,
                pod: &source.pod.name,
                container: &source.name,
                container_id: &source.id,
                attempt: source.attempt,
            };
            let problem = match event {
                LogEvent::Lines(lines) => printer.add(&origin, &lines).map(|()| None)?,
                LogEvent::Gap(gap) => Some(gap.into()),
                LogEvent::Stalled(error) | LogEvent::Ended(Err(error)) => Some(error),
                _ => None,
            };
            if let Some(problem) = problem {
                warn(format_args!("{source}: {problem}"));
                status = 1;
            }
        }
        printer.flush()?;
    }
    if !found_any {
        warn("no container that matches has a log");
    }
    Ok(status)
}

#[derive(Serialize)]
struct Origin<'a> {
    namespace: &'a str,
    pod: &'a str,
    container: &'a str,
    container_id: &'a str,
    attempt: u32,
}

#[derive(Serialize)]
struct JsonLine<'a> {
    time: String,
    #[serde(flatten)]
    origin: &'a Origin<'a>,
    stream: &'static str,
    line: &'a str,
    partial: bool,
}

struct Printer {
    out: Output,
    names: bool,
    escapes: bool,
    timestamps: bool,
    text: Vec<u8>,
}

impl Printer {
    fn add(&mut self, origin: &Origin<'_>, lines: &[LogRecord]) -> Result<()> {
        let name = format!("{}/{}/{} ", origin.namespace, origin.pod, origin.container);
        let name = if self.names { escape_controls(&name) } else { "".into() };
        for line in lines {
            if self.out.json {
                let time = to_rfc3339(line.time);
                let stream = line.stream.name();
                let line =
                    JsonLine { time, origin, stream, line: &line.text(), partial: line.partial };
                serde_json::to_writer(&mut self.text, &line)?;
            } else {
                self.text.extend_from_slice(name.as_bytes());
                if self.timestamps {
                    write!(self.text, "{} ", to_rfc3339(line.time))?;
                }
                self.add_content(line);
            }
            // A partial line gets a newline too if lines have a prefix, or the next prefix would
            // land in the middle of it.
            if !line.partial || self.names || self.timestamps || self.out.json {
                self.text.push(b'\n');
            }
        }
        Ok(())
    }

    fn add_content(&mut self, line: &LogRecord) {
        if !self.escapes {
            return self.text.extend_from_slice(&line.content);
        }
        // Tabs are harmless, and a container with a terminal ends every line with a carriage return.
        let text = line.text();
        let columns = text.strip_suffix('\r').unwrap_or(&text).split('\t').map(escape_controls);
        self.text.extend_from_slice(columns.collect::<Vec<_>>().join("\t").as_bytes());
    }

    fn flush(&mut self) -> Result<()> {
        self.out.write(&self.text)?;
        self.text.clear();
        Ok(())
    }
}
