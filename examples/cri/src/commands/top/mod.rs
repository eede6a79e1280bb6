//! `cri top`.

mod usage;
mod view;

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use cri_client::Client;
use futures::StreamExt;
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use self::usage::Meter;
use self::view::{Screen, Sort, View};
use crate::output::Output;
use crate::select::Selector;
use crate::terminal::shutdown_signal;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// CPU use needs two samples, so the second comes early.
const FIRST_INTERVAL: Duration = Duration::from_millis(500);
const CTRL_C: u8 = 3;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
CPU is in thousandths of a core, and memory is the working set. Without a terminal, or with --json,
it prints the table once.

Keys: q quits; c, m and n sort by CPU, memory and name; j, k and the arrows scroll.")]
pub struct Args {
    #[command(flatten)]
    selector: Selector,
    /// The order of the pods
    #[arg(long, short, value_enum, default_value = "cpu")]
    sort: Sort,
    /// The time between samples, at least 100ms
    #[arg(long, short, value_name = "DURATION", default_value = "2s", value_parser = super::duration)]
    interval: Duration,
    /// Print the table once, even on a terminal
    #[arg(long)]
    once: bool,
}

pub async fn run(cri: &Client, args: Args, out: Output) -> Result<i32> {
    let interval = args.interval.max(SHORTEST_INTERVAL);
    let mut meter = Meter::default();
    let pods = meter.read(cri, &args.selector).await?;
    if args.once || out.json || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        sleep(interval).await;
        let mut pods = meter.read(cri, &args.selector).await?;
        args.sort.apply(&mut pods);
        match out.json {
            true => out.objects(&pods)?,
            false => out.write((view::table(&pods).join("\n") + "\n").as_bytes())?,
        }
        return Ok(0);
    }

    let version = cri.version().await?;
    let runtime = format!("{} {}", version.runtime_name, version.runtime_version);
    let mut view = View { runtime, pods, sort: args.sort, scroll: 0, problem: None };
    // A stream, so that keys are answered while a call to the runtime is under way.
    let first = (meter, interval.min(FIRST_INTERVAL));
    let mut readings = pin!(futures::stream::unfold(first, async |(mut meter, pause)| {
        sleep(pause).await;
        Some((meter.read(cri, &args.selector).await, (meter, interval)))
    }));
    let mut shutdown = pin!(shutdown_signal()?);
    let mut resizes = signal(SignalKind::window_change())?;
    let mut stdin = tokio::io::stdin();
    let mut keys = [0; 64];
    let screen = Screen::enter(out)?;
    loop {
        screen.draw(&mut view)?;
        tokio::select! {
            Some(reading) = readings.next() => match reading {
                Ok(pods) => (view.pods, view.problem) = (pods, None),
                Err(error) => view.problem = Some(format!("not updated: {}", error.message())),
            },
            count = stdin.read(&mut keys) => {
                if !handle_keys(&keys[..count?], &mut view) {
                    return Ok(0);
                }
            }
            _ = resizes.recv() => {}
            status = &mut shutdown => return Ok(status),
        }
    }
}

/// Returns false to quit, which the end of the input does too.
fn handle_keys(mut keys: &[u8], view: &mut View) -> bool {
    let has_input = !keys.is_empty();
    while let [first, rest @ ..] = keys {
        let key;
        (key, keys) = match (*first, rest) {
            (0x1b, [b'[' | b'O', b'A', rest @ ..]) => (b'k', rest),
            (0x1b, [b'[' | b'O', b'B', rest @ ..]) => (b'j', rest),
            other => other,
        };
        match key {
            b'q' | CTRL_C => return false,
            b'c' => view.sort = Sort::Cpu,
            b'm' => view.sort = Sort::Memory,
            b'n' => view.sort = Sort::Name,
            b'j' => view.scroll += 1,
            b'k' => view.scroll = view.scroll.saturating_sub(1),
            _ => {}
        }
    }
    has_input
}
