//! `cri events`.

use std::time::SystemTime;

use anyhow::Result;
use cri_client::Client;
use cri_client::cri_api::time::to_rfc3339;
use futures::StreamExt;
use pleg::{Event, Options, Pleg, Reachability, Update};
use serde_json::json;

use crate::output::{Output, warn};
use crate::select::Selector;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Begin with one event for everything that is there already
    #[arg(long, short)]
    all: bool,
    #[command(flatten)]
    selector: Selector,
}

pub async fn run(cri: &Client, args: Args, out: Output) -> Result<i32> {
    let pleg = Pleg::spawn(cri.clone());
    // A new PLEG reports everything that already exists as events. Let that finish before
    // subscribing.
    pleg.cache().fresh_snapshot().await?;
    let mut updates = pleg.subscribe(Options::new().replay(args.all));
    let mut health = pleg.watch_health();
    let mut was_down = false;
    loop {
        tokio::select! {
            update = updates.next() => match update {
                Some(Update::Event(event)) => {
                    if args.selector.matches(&event.pod().namespace, &event.pod().labels) {
                        print(&event, out)?;
                    }
                }
                Some(lag) => warn(format_args!(
                    "the output was read too slowly, and the events of {} pods are missing",
                    lag.pods().len()
                )),
                None => return Ok(0),
            },
            Some(health) = health.next() => {
                let is_down = matches!(health.runtime, Reachability::Unreachable(_));
                if std::mem::replace(&mut was_down, is_down) != is_down {
                    warn(if is_down { health.to_string() } else { "the runtime is back".into() });
                }
            }
        }
    }
}

fn print(event: &Event, out: Output) -> Result<()> {
    let time = to_rfc3339(SystemTime::now());
    let pod = event.pod();
    let container = event.container();
    let exit = event.exit();
    let subject = if container.is_some() { "container" } else { "sandbox" };
    if out.json {
        return out.objects([json!({
            "time": time,
            "kind": event.kind,
            "subject": subject,
            "id": event.subject.id(),
            "pod": { "namespace": pod.namespace, "name": pod.name, "uid": pod.uid },
            "name": container.map(|container| container.name()),
            "attempt": container.map(|container| container.attempt()),
            "exit": exit,
        })]);
    }
    let id = cri_client::ContainerId::from(event.subject.id());
    let name = container.map_or(String::new(), |container| format!("/{}", container.name()));
    let exit = exit.map_or(String::new(), |exit| format!("  exit {} ({})", exit.code, exit.reason));
    let second = &time[.."2026-01-02T03:04:05".len()];
    out.line(format_args!(
        "{second}Z  {:7}  {subject:9}  {}  {pod}{name}{exit}",
        event.kind,
        id.short()
    ))
}
