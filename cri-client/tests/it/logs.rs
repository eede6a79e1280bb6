//! Reading a log that does not change.

use std::io::{Seek, SeekFrom, Write};
use std::time::{Duration, UNIX_EPOCH};

use cri_api::log::Record;
use cri_client::ErrorKind;
use cri_client::logs::{LogRecord, Logs, Stream};
use futures::TryStreamExt;
use tempfile::NamedTempFile;

/// Turns lines such as `1 out F text` into records, the number being the second.
pub fn records(lines: &str) -> String {
    let record = |line: &str| {
        let (second, rest) = line.split_once(' ').unwrap();
        format!("1970-01-01T00:00:{second:0>2}Z std{rest}")
    };
    lines.split_inclusive('\n').map(record).collect()
}

fn file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(content.as_ref()).unwrap();
    file
}

async fn read(
    content: impl AsRef<[u8]>,
    options: impl FnOnce(Logs) -> Logs,
) -> cri_api::Result<Vec<LogRecord>> {
    let file = file(content);
    options(Logs::from_file(file.path())).await?.try_collect().await
}

/// A line's text, with `…` in place of a missing newline.
pub fn show(record: &LogRecord) -> String {
    format!("{}{}", record.text(), if record.partial { "…" } else { "" })
}

async fn shown(content: impl AsRef<[u8]>, options: impl FnOnce(Logs) -> Logs) -> Vec<String> {
    read(content, options).await.unwrap().iter().map(show).collect()
}

const MIXED: &str = "1 out P a\n2 err F oops\n3 out P b\n4 out F c\n5 out F \n6 err P end\n";

#[tokio::test]
async fn pieces_are_joined_for_each_stream() {
    let lines = read(records(MIXED), |logs| logs).await.unwrap();
    assert_eq!(lines.iter().map(show).collect::<Vec<_>>(), ["oops", "abc", "", "end…"]);
    assert_eq!((lines[0].stream, lines[1].stream), (Stream::Stderr, Stream::Stdout));
    assert_eq!(lines[1].time, UNIX_EPOCH + Duration::from_secs(1));
    assert_eq!(
        shown(records(MIXED), |logs| logs.max_line_size(2)).await,
        ["oops", "ab…", "c", "", "end…"]
    );
    assert_eq!(
        shown(records(MIXED), |logs| logs.max_line_size(0)).await,
        ["a…", "oops", "b…", "c", "", "end…"]
    );
}

#[tokio::test]
async fn options_choose_lines() {
    let log = || records(MIXED);
    let second = |count| UNIX_EPOCH + Duration::from_secs(count);
    assert_eq!(shown(log(), |logs| logs.tail(3)).await, ["abc", "", "end…"]);
    assert_eq!(shown(log(), |logs| logs.tail(0)).await, [""; 0]);
    assert_eq!(shown(log(), |logs| logs.only(Stream::Stdout).tail(2)).await, ["abc", ""]);
    assert_eq!(shown(log(), |logs| logs.since(second(2))).await, ["oops", "", "end…"]);
    assert_eq!(shown(log(), |logs| logs.tail(3).since(second(2))).await, ["", "end…"]);
    assert_eq!(shown(log(), |logs| logs.limit_bytes(7)).await, ["oops", "ab…"]);
    assert_eq!(shown(log(), |logs| logs.limit_bytes(5)).await, ["oops"]);
    assert_eq!(shown(log(), |logs| logs.limit_bytes(4)).await, ["oops…"]);
    assert_eq!(shown(log(), |logs| logs.limit_bytes(0)).await, [""; 0]);
    assert_eq!(
        shown(log(), |logs| logs.only(Stream::Stdout).limit_bytes(4).follow()).await,
        ["abc"]
    );
}

#[tokio::test]
async fn docker_json_and_raw_bytes_are_read() {
    let docker = r#"{"log":"caf\u00e9 ","stream":"stdout","time":"2026-01-02T03:04:05.5Z"}
{"log":"\"x\"\r\n","stream":"stderr","attrs":{"a":"b"},"time":"2026-01-02T04:04:06+01:00"}
{"log":"au lait\n","stream":"stdout","time":"2026-01-02T03:04:07Z"}
"#;
    assert_eq!(shown(docker, |logs| logs).await, ["\"x\"\r", "café au lait"]);
    assert_eq!(shown(docker, |logs| logs.tail(1)).await, ["café au lait"]);
    let raw = read(b"2026-01-02T03:04:05Z stdout F:x \x80\0\xff {\r\n", |logs| logs).await.unwrap();
    assert_eq!(raw[0].content, &b"\x80\0\xff {\r"[..]);
}

#[tokio::test]
async fn damage_is_skipped_and_counted() {
    let log = file(
        records("1 out F a\n") + "garbage\n\n{\"log\":\n" + &records("2 out F b\n3 out F torn"),
    );
    let mut stream = Logs::from_file(log.path()).await.unwrap();
    let lines: Vec<_> = (&mut stream).map_ok(|line| show(&line)).try_collect().await.unwrap();
    assert_eq!(lines, ["a", "b", "torn…"]);
    assert_eq!(stream.skipped(), 3);
    assert_eq!(shown("2026-01-02T03:0", |logs| logs).await, [""; 0]);
    assert_eq!(shown("", |logs| logs.tail(5)).await, [""; 0]);
}

#[tokio::test]
async fn a_damaged_first_record_costs_only_itself() {
    for damage in ["\0\0\0\0 rest of a line\n", "\n", "0:01Z stdout F cut\n", "{\"log\":\n"] {
        let log = damage.to_owned() + &records("1 out F a\n2 out F b\n");
        assert_eq!(shown(&log, |logs| logs).await, ["a", "b"], "{damage:?}");
        assert_eq!(shown(&log, |logs| logs.tail(5)).await, ["a", "b"], "{damage:?}");
    }
}

#[tokio::test]
async fn what_is_not_a_log_is_refused() {
    for text in ["root:x:0:0\n", "no newline"] {
        let error = read(text, |logs| logs).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DataLoss);
        assert!(!error.message().contains(text.trim()), "{error}");
    }
    let dir = tempfile::tempdir().unwrap();
    assert!(Logs::from_file(dir.path().join("absent")).await.unwrap_err().is_not_found());
    assert!(
        Logs::from_file(dir.path()).await.unwrap_err().message().contains("not a regular file")
    );
}

#[tokio::test]
async fn a_record_may_be_large_but_not_endless() {
    let large = records("1 out F ") + &"x".repeat(1 << 20) + "\n";
    assert_eq!(read(&large, |logs| logs.tail(1)).await.unwrap()[0].content.len(), 1 << 20);
    let endless = NamedTempFile::new().unwrap();
    endless.as_file().set_len(1 << 30).unwrap();
    let error = Logs::from_file(endless.path()).await.unwrap().try_next().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    assert_eq!(
        Logs::from_file(endless.path()).tail(1).await.unwrap_err().kind(),
        ErrorKind::TooLarge
    );
}

#[tokio::test]
async fn tail_does_not_read_the_whole_file() {
    // Reading into the hole would fail as one endless record.
    let mut log = NamedTempFile::new().unwrap();
    log.seek(SeekFrom::Start(32 << 20)).unwrap();
    let filler = records(&format!("1 out F {}\n", "x".repeat(999))).repeat(1_200);
    write!(log, "\n{filler}{}", records("2 err F lonely\n3 out F last\n")).unwrap();
    let mut stream = Logs::from_file(log.path()).tail(2).await.unwrap();
    assert_eq!(stream.try_next().await.unwrap().map(|line| show(&line)).unwrap(), "lonely");
    assert_eq!(format!("{stream:?}"), "LogStream { skipped: 0, .. }");
    assert_eq!(
        stream.next_batch().await.unwrap().unwrap().iter().map(show).collect::<Vec<_>>(),
        ["last"]
    );
    assert!(stream.next_batch().await.unwrap().is_none());
}

#[tokio::test]
async fn random_logs_give_back_their_lines_and_any_tail_of_them() {
    for seed in 0..25 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut log = Vec::new();
        let mut expected = Vec::new();
        let mut unfinished = [Vec::new(), Vec::new()];
        let count = random.usize(2..120);
        for index in 0..count {
            // The last two records end both streams' lines.
            let last = index + 2 >= count;
            let stream =
                [Stream::Stdout, Stream::Stderr][if last { index % 2 } else { random.usize(..2) }];
            let length = *random.choice(&[0, 1, 80, 16_384]).unwrap();
            let content = vec![random.u8(11..); length];
            let partial = !last && random.bool();
            Record::new(UNIX_EPOCH, stream, &content).with_partial(partial).write_to(&mut log);
            unfinished[stream as usize].extend(content);
            if !partial {
                expected.push((stream, std::mem::take(&mut unfinished[stream as usize])));
            }
        }
        for tail in [usize::MAX, 1, random.usize(..=expected.len())] {
            let lines = read(&log, |logs| logs.tail(tail as u64)).await.unwrap();
            let lines: Vec<_> =
                lines.into_iter().map(|line| (line.stream, line.content.to_vec())).collect();
            assert!(
                lines == expected[expected.len().saturating_sub(tail)..],
                "seed {seed}, tail {tail}"
            );
        }
    }
}
