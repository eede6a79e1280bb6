//! Following a log and the events through rotations, a restart and a crash of the runtime.

use std::fs;
use std::path::Path;
use std::time::Duration;

use cri_api::log::Record;
use cri_api::rpc::Rpc;
use cri_client::events::Event;
use cri_client::logs::LogStream;
use cri_client::v1::ContainerEventType;
use cri_client::{Client, ErrorKind};
use cri_e2e::{Daemon, SCRATCH, eventually};
use futures::{StreamExt, TryStreamExt};
use tokio::time::timeout;

use crate::IMAGE;

const PATIENCE: Duration = Duration::from_secs(60);

/// Counts until told to stop, then prints a line that the runtime has to split, and one with no newline.
const COUNTER: &str = r#"
    i=0
    while [ ! -e /stop ]; do for _ in 1 2 3 4 5; do echo $i; i=$((i + 1)); done; usleep 5000; done
    head -c 40000 /dev/zero | tr '\0' x; echo
    printf "end of $i"
"#;

async fn read_some(stream: &mut LogStream, lines: &mut Vec<String>) {
    for _ in 0..100 {
        lines.push(
            timeout(PATIENCE, stream.try_next()).await.unwrap().unwrap().unwrap().text().into(),
        );
    }
}

/// The lines in the log's files, read without the client.
fn lines_on_disk(directory: &str) -> Vec<String> {
    let mut files: Vec<_> =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    // The live file's name is a prefix of the others', and it is the newest.
    files.rotate_left(1);
    let mut output = Vec::new();
    for file in files {
        for line in fs::read_to_string(file).unwrap().lines() {
            // cri-dockerd links to Docker's own log, which is in JSON.
            if let Ok(record) = serde_json::from_str::<serde_json::Value>(line) {
                output.extend(record["log"].as_str().unwrap().bytes());
                continue;
            }
            let record = Record::parse(line.as_bytes()).unwrap();
            output.extend(record.content.iter().chain((!record.partial).then_some(&b'\n')));
        }
    }
    String::from_utf8(output).unwrap().lines().map(Into::into).collect()
}

pub async fn follow_through_restarts(cri: &Client, runtime: &mut Daemon, offers: &[Rpc]) {
    let directory = format!("{SCRATCH}/follow");
    let run =
        cri.run(IMAGE).host_network().log_directory(&directory).command(["sh", "-c", COUNTER]);
    let id = run.await.unwrap().container_id;
    let path = cri.container_status(&id).await.unwrap().log_path.unwrap();
    let rotate = async |path: &Path, suffix: &str| {
        if offers.contains(&Rpc::ReopenContainerLog) {
            fs::rename(path, path.with_added_extension(suffix)).unwrap();
            cri.reopen_container_log(&id).await.unwrap();
        }
    };
    let mut events = cri.events().await.ok();
    assert_eq!(events.is_some(), offers.contains(&Rpc::GetContainerEvents));
    let (mut stream, mut lines) = (cri.logs(&id).follow().await.unwrap(), Vec::new());
    let exit = tokio::spawn({
        let (cri, id) = (cri.clone(), id.clone());
        async move { cri.wait_for_exit(id).await }
    });

    read_some(&mut stream, &mut lines).await;
    rotate(&path, "20260101-000001").await;
    read_some(&mut stream, &mut lines).await;
    for (crash, suffix) in [(false, "20260101-000002"), (true, "20260101-000003")] {
        if crash {
            runtime.kill().await;
        } else {
            runtime.terminate().await;
        }
        assert_eq!(cri.version().await.unwrap_err().kind(), ErrorKind::Unavailable);
        runtime.start_again().await;
        eventually("the runtime to recover", async || cri.container_pid(&id).await).await;
        read_some(&mut stream, &mut lines).await;
        rotate(&path, suffix).await;
        if let Some(events) = &mut events {
            let mut gaps =
                events.try_filter(|event| std::future::ready(matches!(event, Event::Gap { .. })));
            timeout(PATIENCE, gaps.next()).await.unwrap().unwrap().unwrap();
        }
    }
    // The container can exit before the command has, which takes the command with it.
    let _ = cri.exec_sync(&id, ["touch", "/stop"], None).await;
    let rest: Vec<_> = timeout(PATIENCE, stream.try_collect()).await.unwrap().unwrap();
    assert!(rest.last().unwrap().partial);
    lines.extend(rest.iter().map(|line| line.text().into_owned()));
    assert_eq!(exit.await.unwrap().unwrap().exit_code, Some(0));

    assert!(lines == lines_on_disk(&directory), "the follower and the files differ");
    let [numbers @ .., long, end] = &lines[..] else { unreachable!() };
    assert!(*long == "x".repeat(40_000));
    let written: usize = end.strip_prefix("end of ").unwrap().parse().unwrap();
    assert_eq!(numbers.last().unwrap(), &(written - 1).to_string());
    // containerd itself drops what it has read but not written when it ends.
    println!("NOTE: followed all {} lines that the runtime kept of {written}", numbers.len());

    if let Some(events) = events {
        let mut stops = events.try_filter(|event| {
            let stopped = matches!(event, Event::Container(e) if e.id == id && e.kind == ContainerEventType::Stopped);
            std::future::ready(stopped)
        });
        timeout(PATIENCE, stops.next()).await.unwrap().unwrap().unwrap();
    }
}
