//! The table of pods, and the screen around it.

use std::fs::File;
use std::io::{self, Write};

use anyhow::Result;
use cri_client::cri_api::escape_controls;
use termion::raw::RawTerminal;

use super::usage::PodUsage;
use crate::output::Output;
use crate::table::Align::{Left, Right};
use crate::table::{self, age, fit, size};
use crate::terminal;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Sort {
    Cpu,
    Memory,
    Name,
}

impl Sort {
    pub fn apply(self, pods: &mut [PodUsage]) {
        pods.sort_by(|a, b| (&a.pod.namespace, &a.pod.name).cmp(&(&b.pod.namespace, &b.pod.name)));
        match self {
            // Sorted by the rounded value that is shown, so that idle pods do not swap places.
            Self::Cpu => pods.sort_by_key(|pod| std::cmp::Reverse(pod.cpu_cores.map(millicores))),
            Self::Memory => pods.sort_by_key(|pod| std::cmp::Reverse(pod.memory_bytes)),
            Self::Name => {}
        }
    }
}

fn millicores(cores: f64) -> u64 {
    (cores * 1000.0).round() as u64
}

pub fn table(pods: &[PodUsage]) -> Vec<String> {
    let columns = [
        ("CPU", Right),
        ("MEMORY", Right),
        ("RUNNING", Right),
        ("RESTARTS", Right),
        ("AGE", Right),
        ("NAMESPACE", Left),
        ("POD", Left),
    ];
    let row = |usage: &PodUsage| {
        [
            // Padded, so that the columns do not move as the values change.
            format!(
                "{:>6}",
                usage.cpu_cores.map_or("-".into(), |it| format!("{}m", millicores(it)))
            ),
            format!("{:>10}", usage.memory_bytes.map_or("-".into(), size)),
            usage.running.to_string(),
            usage.restarts.to_string(),
            format!("{:>4}", age(usage.created_at)),
            usage.pod.namespace.clone(),
            usage.pod.name.clone(),
        ]
    };
    table::lines(columns, pods.iter().map(row))
}

/// The terminal's alternate screen. Dropping it brings back what was there.
pub struct Screen {
    out: Output,
    _raw: RawTerminal<File>,
}

/// What is on the screen.
pub struct View {
    pub runtime: String,
    pub pods: Vec<PodUsage>,
    pub sort: Sort,
    /// How many pods are scrolled off the top.
    pub scroll: usize,
    /// Why the last refresh failed.
    pub problem: Option<String>,
}

impl Screen {
    pub fn enter(out: Output) -> Result<Self> {
        let screen = Self { out, _raw: terminal::raw_mode()? };
        // The alternate screen, with no cursor and no wrapping of long lines.
        out.write(b"\x1b[?1049h\x1b[?25l\x1b[?7l")?;
        Ok(screen)
    }

    pub fn draw(&self, view: &mut View) -> Result<()> {
        const BOLD: &str = "\x1b[1m";
        const DIM: &str = "\x1b[2m";
        const REVERSE: &str = "\x1b[7m";
        const RED: &str = "\x1b[31m";
        let (columns, rows) = terminal::size();
        let columns = usize::from(columns);
        let rows = usize::from(rows);
        let room = rows.saturating_sub(3);
        view.sort.apply(&mut view.pods);
        view.scroll = view.scroll.min(view.pods.len().saturating_sub(room));

        let table = table(&view.pods);
        let mut lines = vec![(BOLD, summary(view)), (REVERSE, format!("{:columns$}", table[0]))];
        lines.extend(table[1..].iter().skip(view.scroll).take(room).map(|row| ("", row.clone())));
        lines.resize(room + 2, ("", String::new()));
        lines.push(view.problem.clone().map_or_else(|| (DIM, keys(view, room)), |it| (RED, it)));

        let mut frame = String::new();
        for (row, (style, text)) in lines.iter().take(rows).enumerate() {
            let text = escape_controls(text);
            frame += &format!("\x1b[{};1H\x1b[2K{style}{}\x1b[0m", row + 1, fit(&text, columns));
        }
        self.out.write(frame.as_bytes())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let mut stdout = io::stdout();
        let _ = stdout.write_all(b"\x1b[?7h\x1b[?25h\x1b[?1049l").and_then(|()| stdout.flush());
    }
}

fn summary(view: &View) -> String {
    let pods = || view.pods.iter();
    format!(
        "{}   pods {}   containers {}   CPU {}m   memory {}",
        view.runtime,
        view.pods.len(),
        pods().map(|pod| pod.running).sum::<usize>(),
        millicores(pods().filter_map(|pod| pod.cpu_cores).sum()),
        size(pods().filter_map(|pod| pod.memory_bytes).fold(0, u64::saturating_add)),
    )
}

fn keys(view: &View, room: usize) -> String {
    let sorts = [(Sort::Cpu, "c cpu"), (Sort::Memory, "m memory"), (Sort::Name, "n name")];
    let sorts =
        sorts.map(|(sort, key)| if sort == view.sort { format!("[{key}]") } else { key.into() });
    let hidden = match view.pods.len().saturating_sub(room) {
        0 => String::new(),
        count => format!("   j k scroll ({count} more)"),
    };
    format!("q quit   sort: {}{hidden}", sorts.join("  "))
}
