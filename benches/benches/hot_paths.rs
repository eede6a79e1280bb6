//! The in-process hot paths, for comparing one change with the next.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cri_api::log::{Encoder, Parser, Stream};
use cri_api::v1::ListContainersResponse;
use cri_api::{ContainerBrief, Message};
use cri_benches::dispatch::{Countdown, names, start_ours};
use cri_benches::lists::Node;
use cri_benches::output;
use criterion::{Criterion, Throughput};

const CONTAINERS: usize = 1000;
const LINES: usize = 10_000;
const KEYS: usize = 10_000;
/// What one read of a full pipe gives.
const CHUNK: usize = 64 << 10;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    lists(&mut criterion);
    logs(&mut criterion);
    sync_loop(&mut criterion);
    criterion.final_summary();
}

fn lists(criterion: &mut Criterion) {
    let reply = Node::new(CONTAINERS).container_list;
    let full = || ListContainersResponse::from_bytes(black_box(&reply)).unwrap().containers;
    let brief = || ContainerBrief::decode_list(black_box(&reply)).unwrap();
    assert_eq!((full().len(), brief().len()), (CONTAINERS, CONTAINERS));

    let mut group = criterion.benchmark_group("list");
    group.throughput(Throughput::Elements(CONTAINERS as u64));
    group.bench_function("full", |bencher| bencher.iter(full));
    group.bench_function("brief", |bencher| bencher.iter(brief));
}

fn logs(criterion: &mut Criterion) {
    let text = output::text(LINES);
    let encode = |log: &mut Vec<u8>| {
        log.clear();
        let mut encoder = Encoder::new(Stream::Stdout);
        for chunk in black_box(text.as_bytes()).chunks(CHUNK) {
            encoder.push(SystemTime::now(), chunk, log);
        }
        encoder.finish(SystemTime::now(), log);
    };
    let mut log = Vec::new();
    encode(&mut log);
    let records: Vec<_> = str::from_utf8(&log).unwrap().lines().map(str::as_bytes).collect();
    let parse = || {
        let mut parser = Parser::default();
        let parsed = records.iter().map(|record| parser.parse(black_box(record)).unwrap());
        parsed.map(|record| black_box(record).content.len()).sum::<usize>()
    };
    assert_eq!(parse() + LINES, text.len());

    let mut group = criterion.benchmark_group("log");
    group.throughput(Throughput::Bytes(text.len() as u64));
    let mut buffer = Vec::new();
    group.bench_function("encode", |bencher| bencher.iter(|| encode(black_box(&mut buffer))));
    group.bench_function("parse", |bencher| bencher.iter(parse));
}

fn sync_loop(criterion: &mut Criterion) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (names, countdown) = (names(KEYS), Arc::<Countdown>::default());
    let (triggers, receiver) = futures::channel::mpsc::unbounded();
    let keys = names.iter().map(|name| (name.clone(), false));
    runtime.block_on(countdown.time(KEYS, || start_ours(keys, receiver, countdown.clone())));
    let round = |_| {
        let names = names.clone().into_iter();
        let send = || names.for_each(|name| triggers.unbounded_send(name).unwrap());
        Duration::from_secs_f64(runtime.block_on(countdown.time(KEYS, send)))
    };

    let mut group = criterion.benchmark_group("syncloop");
    group.throughput(Throughput::Elements(KEYS as u64));
    group.bench_function("dispatch", |bencher| {
        bencher.iter_custom(|rounds| (0..rounds).map(round).sum());
    });
}
