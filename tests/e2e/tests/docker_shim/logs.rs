//! Output that comes faster than it is copied, and a shim that dies while copying.

use std::path::Path;
use std::time::Duration;

use cri_e2e::{SCRATCH, eventually, eventually_within, sh};

use crate::Node;

/// With the 1,000 bytes in each, enough for Docker to rotate its log several times.
const LINES: u32 = 120_000;
const LONG_LINE: u64 = 30_000_000;

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_burst_and_a_long_line_survive_the_shims_deaths() {
    let mut node = Node::start().await;
    let script = format!(
        r"until [ -e /go ]; do sleep 0.1; done
        head -c {LONG_LINE} /dev/zero | tr '\0' x >&2 &
        seq {LINES} | sed 's/$/ {}/'; wait; echo >&2",
        "0".repeat(1000)
    );
    let id = node.run(&script).await.container_id;
    let log = node.cri.container_status(&id).await.unwrap().log_path.unwrap();
    let pid = node.cri.container_pid(&id).await.unwrap();
    let size = || std::fs::metadata(&log).unwrap().len();

    // One shim dies early in the burst. The rest of it finds none, and two more die catching up.
    std::fs::write(format!("/proc/{pid}/root/go"), "").unwrap();
    eventually("output", async || size() > 1_000_000).await;
    node.shim.kill().await;
    let ended = async || !Path::new(&format!("/proc/{pid}")).exists();
    eventually_within(Duration::from_secs(240), "the burst to end", ended).await;
    for _ in 0..2 {
        let goal = (size() + 5_000_000).min(u64::from(LINES) * 1000);
        node.shim.start_in_background();
        eventually("more output", async || size() >= goal).await;
        node.shim.kill().await;
    }
    node.shim.start_again().await;
    assert_eq!(node.cri.wait_for_exit(&id).await.unwrap().exit_code, Some(0));

    let tally = r#"$2 == "stdout" && $4 != ++lines { wrong++ }
        $2 == "stderr" { bytes += length($4); ends += $3 == "F" }
        END { print lines, wrong + 0, bytes, ends }"#;
    let tally = sh(&format!("awk '{tally}' {}", log.display())).await;
    assert_eq!(tally, format!("{LINES} 0 {LONG_LINE} 1"));
    let kept = sh(&format!("cat {SCRATCH}/docker/containers/*/local-logs/* | wc -c")).await;
    assert!(kept.parse::<u64>().unwrap() < 45_000_000, "Docker still holds {kept} bytes");
}
