//! The shipper example, killed 50 times while 20 containers write and their logs are rotated,
//! compressed and deleted.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cri_client::v1::Mount;
use cri_client::{Client, ContainerId};
use cri_e2e::{SCRATCH, eventually, program};
use serde_json::Value;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::{Node, container};

const KILLS: u32 = 50;
const ROTATION_PERIOD: Duration = Duration::from_millis(700);

/// Counts on both streams. Every 200th line is long enough for the runtime to cut it into pieces.
const COUNTER: &str = r#"
    long=$(head -c 20000 /dev/zero | tr '\0' x); i=0
    while [ ! -e /control/stop ]; do
        for _ in 1 2 3 4; do
            if [ $((i % 200)) = 0 ]; then echo "$i $long"; else echo $i; fi
            echo $((i + 1)) >&2; i=$((i + 2))
        done
        usleep 150000
    done
    printf "$i end"
"#;

fn expected(number: u64, is_last: bool) -> String {
    match number {
        _ if is_last => format!("{number} end"),
        _ if number.is_multiple_of(200) => format!("{number} {}", "x".repeat(20_000)),
        _ => number.to_string(),
    }
}

fn number(line: &str) -> u64 {
    line.split(' ').next().unwrap().parse().unwrap_or_else(|_| panic!("a broken line: {line:.80}"))
}

fn file(name: &str) -> PathBuf {
    Path::new(SCRATCH).join("shipped").join(name)
}

fn start_shipper(node: &Node) -> Child {
    let complaints =
        File::options().create(true).append(true).open("/run/lab/shipper.log").unwrap();
    let mut command = Command::new(program("examples/shipper"));
    command.arg(file("")).env("CONTAINER_RUNTIME_ENDPOINT", node.runtime.socket());
    command.stderr(complaints).spawn().unwrap()
}

/// How much of the output the stored checkpoint covers.
fn committed() -> usize {
    let Ok(state) = fs::read(file("state.json")) else { return 0 };
    serde_json::from_slice::<Value>(&state).unwrap()[0].as_u64().unwrap() as usize
}

/// The committed lines of each source.
#[derive(Default)]
struct Shipped {
    lines: BTreeMap<String, Vec<String>>,
    length: usize,
}

impl Shipped {
    fn update(&mut self) {
        let length = committed();
        let mut new = vec![0; length - self.length];
        let output = File::open(file("lines.jsonl")).unwrap();
        output.read_exact_at(&mut new, self.length as u64).unwrap();
        for record in str::from_utf8(&new).unwrap().lines() {
            let record: Value = serde_json::from_str(record).unwrap();
            let lines = self.lines.entry(record["source"].as_str().unwrap().into()).or_default();
            lines.push(record["line"].as_str().unwrap().into());
        }
        self.length = length;
    }
}

/// One container's log, rotated in the kubelet's steps.
struct Log {
    source: String,
    id: ContainerId,
    path: PathBuf,
    /// Each rotated file's first name, and the highest number in it once it is compressed.
    rotated: Vec<(PathBuf, Option<u64>)>,
    deleted: usize,
}

impl Log {
    async fn rotate(&mut self, cri: &Client) {
        if self.path.metadata().unwrap().len() == 0 {
            return;
        }
        if let Some((plain, highest)) = self.rotated.last_mut() {
            let mut text = String::new();
            File::open(&plain).unwrap().read_to_string(&mut text).unwrap();
            let contents = text.lines().filter_map(|record| record.split(' ').nth(3));
            *highest =
                Some(contents.filter_map(|word| word.parse().ok()).max().unwrap_or(u64::MAX));
            let temporary = plain.with_added_extension("tmp");
            let output = File::create(&temporary).unwrap();
            let mut encoder = flate2::write::GzEncoder::new(output, flate2::Compression::fast());
            encoder.write_all(text.as_bytes()).unwrap();
            encoder.finish().unwrap();
            fs::rename(temporary, plain.with_added_extension("gz")).unwrap();
            fs::remove_file(plain).unwrap();
        }
        let name = self.path.with_added_extension(format!("20260102-{:06}", self.rotated.len()));
        fs::rename(&self.path, &name).unwrap();
        self.rotated.push((name, None));
        cri.reopen_container_log(&self.id).await.unwrap();
    }

    /// The kubelet deletes by count. This waits until the file after has been shipped, so that a slow
    /// machine loses no line.
    fn delete_shipped(&mut self, shipped: &Shipped) {
        let count = shipped.lines.get(&self.source).map_or(0, Vec::len) as u64;
        while let [(oldest, _), (_, Some(highest)), ..] = &self.rotated[self.deleted..]
            // The two streams can be a few lines apart in the file.
            && highest.saturating_add(16) < count
        {
            fs::remove_file(oldest.with_added_extension("gz")).unwrap();
            self.deleted += 1;
        }
    }
}

pub async fn delivers_each_line_once(node: &Node) {
    let control = format!("{SCRATCH}/control");
    fs::create_dir(&control).unwrap();
    let mount = Mount::new().with_host_path(&control).with_container_path("/control");
    let pods = [node.pod("a").await, node.pod("b").await];
    let mut logs = Vec::new();
    for index in 0..20 {
        let (pod, name) = (&pods[index % 2], format!("c{index}"));
        let id = node.start(pod, container(&name, 0, COUNTER).with_mounts([mount.clone()])).await;
        let path = node.cri.container_status(&id).await.unwrap().log_path.unwrap();
        let source = format!("test/{}/{name}", pod.1.metadata().name);
        logs.push(Log { source, id, path, rotated: Vec::new(), deleted: 0 });
    }

    let mut shipped = Shipped::default();
    let is_killing = std::cell::Cell::new(true);
    let kill = async {
        let mut random = fastrand::Rng::with_seed(23);
        for round in 0..KILLS {
            let before = committed();
            let mut shipper = start_shipper(node);
            // The others are killed anywhere from their start on.
            if round % 3 == 0 {
                eventually("the shipper to make progress", async || committed() > before).await;
            }
            sleep(Duration::from_millis(random.u64(..250))).await;
            assert_eq!(shipper.try_wait().unwrap(), None);
            shipper.kill().await.unwrap();
            if round % 10 == 0 {
                let attempt = round / 10;
                node.start(&pods[0], container("job", attempt, &format!("echo {attempt}"))).await;
            }
        }
        is_killing.set(false);
    };
    let rotate = async {
        while is_killing.get() {
            sleep(ROTATION_PERIOD).await;
            if committed() > 0 {
                shipped.update();
            }
            for log in &mut logs {
                log.delete_shipped(&shipped);
                log.rotate(&node.cri).await;
            }
        }
    };
    tokio::join!(kill, rotate);

    let mut shipper = start_shipper(node);
    fs::write(format!("{control}/stop"), "").unwrap();
    eventually("every last line", async || {
        shipped.update();
        let has_ended = |log: &Log| {
            shipped.lines.get(&log.source).into_iter().flatten().any(|it| it.ends_with(" end"))
        };
        logs.iter().all(has_ended)
    })
    .await;
    shipper.kill().await.unwrap();

    // Read afresh: what was committed must not have changed since.
    let mut shipped = Shipped::default();
    shipped.update();
    assert_eq!(fs::read_to_string("/run/lab/shipper.log").unwrap(), "");
    let mut jobs = shipped.lines.remove("test/a/job").unwrap();
    jobs.sort();
    assert_eq!(jobs, ["0", "1", "2", "3", "4"]);
    assert_eq!(shipped.lines.len(), logs.len());
    for (source, lines) in &mut shipped.lines {
        // The runtime decides the order between the two streams.
        lines.sort_by_key(|line| number(line));
        for (index, line) in lines.iter().enumerate() {
            let wanted = expected(index as u64, index + 1 == lines.len());
            assert!(*line == wanted, "{source} has {line:.40} in place of {wanted:.40}");
        }
    }
    let total = |count: fn(&Log) -> usize| logs.iter().map(count).sum::<usize>();
    assert!(total(|log| log.deleted) > 0);
    println!(
        "NOTE: {} lines through {KILLS} kills, {} rotations and {} deletions",
        shipped.lines.values().map(Vec::len).sum::<usize>(),
        total(|log| log.rotated.len()),
        total(|log| log.deleted),
    );
}
