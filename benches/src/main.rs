//! Measures the SDK beside its peers. `benches/run` builds everything and starts this.

mod benchmark;
mod chart;
mod node;
mod publish;
mod report;
mod suite;
mod trace;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use clap::Parser;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::benchmark::{Benchmark, Side, Trial};
use crate::report::{Row, rounded};

const LAB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/e2e/lab/lab");

/// Runs ours and the peer in turn, and prints medians, spread and the ratio.
#[derive(Debug, Parser)]
struct Args {
    /// The benchmarks to run [default: all]
    names: Vec<String>,
    /// Trials of each side
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Use tiny sizes, only to see that the benchmarks run
    #[arg(long)]
    quick: bool,
    /// Update benches/results.json, and from it the table and chart in docs/
    #[arg(long, conflicts_with = "quick")]
    save: bool,
    /// Take the programs under test from this directory [default: the runner's own]
    #[arg(long, value_name = "DIR")]
    programs: Option<PathBuf>,
    /// Trace one pod start and one restart, on a node with this many other pods, and compare nothing
    #[arg(long, value_name = "PODS", num_args = 0..=1, default_missing_value = "9")]
    trace: Option<usize>,
    /// Make one trial of the one benchmark named, and print its values
    #[arg(long, hide = true)]
    trial: Option<Side>,
    /// For `--trial`: see `Trial::default_runtime`
    #[arg(long, hide = true)]
    default_runtime: bool,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let chosen = choose(&args.names)?;
    match (args.trial, args.trace) {
        (Some(_), Some(pods)) => return answer(trace::record(pods)),
        (Some(side), None) => {
            let Args { default_runtime, quick, .. } = args;
            return answer((chosen[0].measure)(Trial { side, default_runtime, quick }));
        }
        (None, Some(pods)) => return show_trace(pods, &args),
        (None, None) => {}
    }
    let mut rows = Vec::new();
    for benchmark in &chosen {
        let measured = compare(benchmark, &args)?;
        if args.save {
            publish::save(&measured)?;
        }
        rows.extend(measured);
    }
    print!("{}", report::tables(&rows));
    Ok(())
}

/// The child's side of [`ask_child`].
fn answer(work: impl Future<Output = anyhow::Result<impl Serialize>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    println!("\n{}", serde_json::to_string(&runtime.block_on(work)?)?);
    std::process::exit(0);
}

fn show_trace(pods: usize, args: &Args) -> anyhow::Result<()> {
    ensure!(pods <= 1000, "--trace takes at most 1000 pods, because a bridge has 1023 ports");
    let mut command = child(true, args)?;
    command.args(["--trial", "ours", "--trace", &pods.to_string()]);
    let traces: Vec<_> = ask_child(command.env("RUST_LOG", trace::LOG_FILTER))?;
    print!("{}", trace::table(&traces));
    if args.save { publish::save_trace(&traces) } else { Ok(()) }
}

fn choose(names: &[String]) -> anyhow::Result<Vec<Benchmark>> {
    let all = suite::all();
    if names.is_empty() {
        return Ok(all);
    }
    let known: Vec<_> = all.iter().map(|benchmark| benchmark.name).collect();
    let find = |name: &String| {
        let found = all.iter().find(|benchmark| benchmark.name == name).copied();
        found.with_context(|| format!("no benchmark {name:?}; there are {}", known.join(", ")))
    };
    names.iter().map(find).collect()
}

fn compare(benchmark: &Benchmark, args: &Args) -> anyhow::Result<Vec<Row>> {
    let mut rows: Vec<_> = (benchmark.figures.iter())
        .map(|figure| Row {
            benchmark: benchmark.name.into(),
            work: figure.work.into(),
            unit: figure.unit.into(),
            peer_name: benchmark.peer.into(),
            target: figure.target,
            ours: Vec::new(),
            peer: Vec::new(),
            ours_by_default: Vec::new(),
        })
        .collect();
    type Column = fn(&mut Row) -> &mut Vec<f64>;
    let mut columns: Vec<(&str, Column)> =
        vec![("ours", |row| &mut row.ours), ("peer", |row| &mut row.peer)];
    if benchmark.name == suite::WHOLE_NODE {
        columns.push(("ours --default-runtime", |row| &mut row.ours_by_default));
    }
    for round in 1..=args.rounds {
        for (side, column) in &columns {
            let mut command = child(benchmark.needs_lab, args)?;
            command.args([benchmark.name, "--trial"]).args(side.split(' '));
            let values: Vec<f64> = ask_child(command.args(args.quick.then_some("--quick")))?;
            ensure!(values.len() == rows.len(), "{} gave {values:?}", benchmark.name);
            let shown: Vec<_> = values.iter().copied().map(rounded).collect();
            eprintln!("{} {round}/{} {side}: {}", benchmark.name, args.rounds, shown.join(", "));
            rows.iter_mut().zip(values).for_each(|(row, value)| column(row).push(value));
        }
        // Taking turns to go first evens out drift in the machine.
        columns.rotate_left(1);
    }
    Ok(rows)
}

/// This program again, in a fresh lab if need be.
fn child(needs_lab: bool, args: &Args) -> anyhow::Result<Command> {
    let this = std::env::current_exe()?;
    let mut command = Command::new(if needs_lab { LAB.as_ref() } else { this.as_path() });
    if needs_lab {
        command.arg("run").arg(&this);
    }
    let programs =
        args.programs.as_deref().or(this.parent()).context("the runner is in no directory")?;
    command.env("E2E_PROGRAMS", std::path::absolute(programs)?);
    Ok(command)
}

/// Runs a child, whose last line of output is its answer.
fn ask_child<T: DeserializeOwned>(command: &mut Command) -> anyhow::Result<T> {
    let output = command.stderr(Stdio::inherit()).output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success(), "{:?} failed\n{printed}", Vec::from_iter(command.get_args()));
    Ok(serde_json::from_str(printed.lines().last().unwrap_or_default())?)
}
