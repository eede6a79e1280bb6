//! Many logs at once.

use std::fs;
use std::time::Duration;

use cri_client::logs::{Cursor, LogEvent, LogEvents, LogSet, Logs};
use tokio::time::sleep;

use crate::logs::show;
use crate::resuming::Log;
use crate::support::soon;

/// The next batch that has more than openings, each line or event after its tag.
async fn next(events: &mut LogEvents<&'static str>) -> Option<Vec<String>> {
    let mut shown = Vec::new();
    while shown.is_empty() {
        for (tag, event) in soon(events.next_batch()).await? {
            let texts = match event {
                LogEvent::Lines(lines) => lines.iter().map(show).collect(),
                LogEvent::Gap(_) => vec!["gap".into()],
                LogEvent::Stalled(error) => vec![format!("stalled {:?}", error.kind())],
                LogEvent::Ended(end) => vec![format!("{:?}", end.map_err(|error| error.kind()))],
                _ => vec![],
            };
            shown.extend(texts.iter().map(|text| format!("{tag} {text}")));
        }
    }
    Some(shown)
}

async fn rest(mut events: LogEvents<&'static str>) -> Vec<String> {
    let mut all = Vec::new();
    while let Some(batch) = next(&mut events).await {
        all.extend(batch);
    }
    all
}

#[tokio::test(start_paused = true)]
async fn a_busy_log_holds_up_only_those_that_are_not_followed() {
    let busy = Log::new(&format!("1 out F {}\n", "x".repeat(999)).repeat(3_000));
    let quiet = Log::new("1 out F a\n");
    for follow in [true, false] {
        let (set, events) = LogSet::new();
        for (tag, log) in [("busy", &busy), ("quiet", &quiet)] {
            let logs = Logs::from_file(&log.path);
            drop(set.add(tag, if follow { logs.follow() } else { logs }));
        }
        drop(set);
        let all = rest(events).await;
        assert_eq!(all.len(), 3_003);
        let place = all.iter().position(|line| line == "quiet a").unwrap();
        assert!(if follow { place < 600 } else { place == 3_001 }, "{place}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_waits_for_its_file_and_for_a_write_after_the_exit() {
    let log = Log::new("");
    fs::remove_file(&log.path).unwrap();
    let (set, mut events) = LogSet::new();
    let running = set.add("a", Logs::from_file(&log.path).follow());
    assert_eq!(next(&mut events).await.unwrap(), ["a stalled NotFound"]);
    sleep(Duration::from_secs(5)).await;
    log.write("1 out F first\n");
    assert_eq!(next(&mut events).await.unwrap(), ["a first"]);
    drop((running, set));
    sleep(Duration::from_secs(1)).await;
    log.write("2 out P last\n");
    assert_eq!(rest(events).await, ["a last…", "a Ok(())"]);
}

#[tokio::test(start_paused = true)]
async fn files_deleted_under_a_slow_consumer_are_still_read() {
    let mut log = Log::new("1 out F 1\n");
    let (set, events) = LogSet::new();
    let running = set.add("a", Logs::from_file(&log.path).follow());
    for index in 2..=6 {
        sleep(Duration::from_secs(2)).await;
        log.rotate(&format!("{index} out F {index}\n"));
        log.delete(index - 2);
    }
    drop((running, set));
    assert_eq!(rest(events).await, ["a 1", "a 2", "a 3", "a 4", "a 5", "a 6", "a Ok(())"]);
}

#[tokio::test(start_paused = true)]
async fn reading_goes_on_after_a_gap_and_beside_a_failure() {
    let log = Log::new("1 out F a\n");
    let mut stream = Logs::from_file(&log.path).await.unwrap();
    let cursor = stream.next_batch().await.unwrap().unwrap()[0].cursor;
    fs::remove_file(&log.path).unwrap();
    log.write("5 out F b\n");
    let absent = || Logs::from_file(log.path.with_file_name("1.log"));

    let (set, events) = LogSet::new();
    drop(set.add("new", absent().after(Cursor::START)));
    drop(set.add("gone", absent().after(cursor)));
    drop(set.add("rotated", Logs::from_file(&log.path).after(cursor)));
    drop(set);
    let expected = [
        "new Err(NotFound)",
        "gone gap",
        "gone Ok(())",
        "rotated gap",
        "rotated b",
        "rotated Ok(())",
    ];
    assert_eq!(rest(events).await, expected);
}
