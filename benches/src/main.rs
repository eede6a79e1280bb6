//! Measures the SDK beside its peers. `benches/run` builds everything and starts this.

mod benchmark;
mod chart;
mod publish;
mod report;
mod suite;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use clap::Parser;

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
    /// Make one trial of the one benchmark named, and print its values
    #[arg(long, hide = true)]
    trial: Option<Side>,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let chosen = choose(&args.names)?;
    if let Some(side) = args.trial {
        let trial = (chosen[0].measure)(Trial { side, quick: args.quick });
        let values = tokio::runtime::Runtime::new()?.block_on(trial)?;
        println!("\n{}", serde_json::to_string(&values)?);
        std::process::exit(0);
    }
    let mut rows = Vec::new();
    for benchmark in &chosen {
        let measured = compare(benchmark, &args)?;
        if args.save {
            publish::save(&measured)?;
        }
        rows.extend(measured);
    }
    print!("{}", report::table(&rows));
    Ok(())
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
        })
        .collect();
    for round in 1..=args.rounds {
        // Taking turns to go first evens out drift in the machine.
        for side in if round % 2 == 1 { ["ours", "peer"] } else { ["peer", "ours"] } {
            let values = trial(benchmark, side, args)?;
            let shown: Vec<_> = values.iter().copied().map(rounded).collect();
            eprintln!("{} {round}/{} {side}: {}", benchmark.name, args.rounds, shown.join(", "));
            for (row, value) in rows.iter_mut().zip(values) {
                if side == "ours" { &mut row.ours } else { &mut row.peer }.push(value);
            }
        }
    }
    Ok(rows)
}

fn trial(benchmark: &Benchmark, side: &str, args: &Args) -> anyhow::Result<Vec<f64>> {
    let this = std::env::current_exe()?;
    let mut command = Command::new(if benchmark.needs_lab { LAB.as_ref() } else { this.as_path() });
    if benchmark.needs_lab {
        command.arg("run").arg(&this);
    }
    command.args([benchmark.name, "--trial", side]).args(args.quick.then_some("--quick"));
    let programs =
        args.programs.as_deref().or(this.parent()).context("the runner is in no folder")?;
    command.env("E2E_PROGRAMS", std::path::absolute(programs)?);
    let output = command.stderr(Stdio::inherit()).output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    ensure!(output.status.success(), "{} failed for {side}\n{printed}", benchmark.name);
    let values: Vec<f64> = serde_json::from_str(printed.lines().last().unwrap_or_default())?;
    ensure!(values.len() == benchmark.figures.len(), "{} gave {values:?}", benchmark.name);
    Ok(values)
}
