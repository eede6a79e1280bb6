//! Going on from a cursor, whatever has become of the files since.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cri_client::ErrorKind;
use cri_client::logs::{Cursor, Gap, LogRecord, Logs};
use futures::{StreamExt, TryStreamExt};

use crate::logs::{records, show};
use crate::support::soon;

/// A log that is rotated as the kubelet does it.
pub struct Log {
    pub path: PathBuf,
    rotated: Vec<PathBuf>,
    _dir: tempfile::TempDir,
}

impl Log {
    pub fn new(lines: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let log = Self { path: dir.path().join("0.log"), rotated: Vec::new(), _dir: dir };
        log.write(lines);
        log
    }

    pub fn write(&self, lines: &str) {
        append(&self.path, records(lines).as_bytes());
    }

    pub fn rotate(&mut self, lines: &str) {
        let name = self.path.with_added_extension(format!("20260102-{:06}", self.rotated.len()));
        fs::rename(&self.path, &name).unwrap();
        self.rotated.push(name);
        self.write(lines);
    }

    fn compress(&mut self, index: usize) {
        let plain = self.rotated[index].clone();
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&fs::read(&plain).unwrap()).unwrap();
        self.rotated[index] = plain.with_added_extension("gz");
        fs::write(&self.rotated[index], encoder.finish().unwrap()).unwrap();
        fs::remove_file(plain).unwrap();
    }

    pub fn delete(&self, index: usize) {
        fs::remove_file(&self.rotated[index]).unwrap();
    }

    /// The cursor goes through its stored form.
    fn after(&self, cursor: Cursor) -> Logs {
        Logs::from_file(&self.path).after(cursor.to_string().parse().unwrap())
    }

    async fn read(&self, cursor: Cursor) -> Vec<LogRecord> {
        self.after(cursor).await.unwrap().try_collect().await.unwrap()
    }

    async fn shown(&self, cursor: Cursor) -> Vec<String> {
        self.read(cursor).await.iter().map(show).collect()
    }

    /// The lines up to a gap, and the gap.
    async fn until_gap(&self, cursor: Cursor) -> (Vec<String>, Gap) {
        let mut items: Vec<_> = self.after(cursor).await.unwrap().collect().await;
        let error = items.pop().unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DataLoss);
        let lines = items.into_iter().map(|line| show(&line.unwrap())).collect();
        (lines, Gap::of(&error).unwrap().clone())
    }
}

fn append(path: &PathBuf, bytes: &[u8]) {
    File::options().create(true).append(true).open(path).unwrap().write_all(bytes).unwrap();
}

fn second(count: u64) -> Option<SystemTime> {
    Some(UNIX_EPOCH + Duration::from_secs(count))
}

#[tokio::test(start_paused = true)]
async fn every_cursor_gives_exactly_the_lines_after_it() {
    let mut log = Log::new("1 out F a\n2 out P b1\n3 err F c\n");
    log.rotate("4 err F d\n5 out P b2\n6 err P e1\n");
    log.rotate("7 out F b3\n8 out F f\n");
    log.rotate("");
    log.rotate("9 err F e2\n10 out P g\n");
    let all = log.read(Cursor::START).await;
    let texts: Vec<_> = all.iter().map(show).collect();
    assert_eq!(texts, ["a", "c", "d", "b1b2b3", "f", "e1e2", "g…"]);
    if cfg!(feature = "gzip") {
        (0..3).for_each(|index| log.compress(index));
    }
    for (index, line) in all.iter().enumerate() {
        assert_eq!(log.shown(line.cursor).await, texts[index + 1..], "after {}", show(line));
    }
}

/// Each round writes, rotates and compresses at random, then takes some of the lines and "crashes".
#[tokio::test(start_paused = true)]
async fn random_histories_give_each_byte_once() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut log = Log::new("");
        let mut written = [Vec::new(), Vec::new()];
        let mut delivered = [Vec::new(), Vec::new()];
        let mut cursor = Cursor::START;
        let mut rest_of_record = Vec::new();
        let mut compressed = 0;
        for round in 0..=25 {
            append(&log.path, &std::mem::take(&mut rest_of_record));
            if random.u8(..3) == 0 {
                log.rotate("");
            }
            if cfg!(feature = "gzip") && compressed + 1 < log.rotated.len() && random.bool() {
                log.compress(compressed);
                compressed += 1;
            }
            let is_last = round == 25;
            let mut bytes = Vec::new();
            for index in 0..random.u32(..6) {
                let time = UNIX_EPOCH + Duration::new(round + 1, index);
                let stream =
                    [cri_api::log::Stream::Stdout, cri_api::log::Stream::Stderr][random.usize(..2)];
                let length = *random.choice(&[0, 3, 9, 40]).unwrap();
                let content: Vec<_> = (0..length).map(|_| random.lowercase() as u8).collect();
                let partial = random.u8(..3) == 0;
                cri_api::log::Record::new(time, stream, &content)
                    .with_partial(partial)
                    .write_to(&mut bytes);
                written[stream as usize].extend(content.iter().chain((!partial).then_some(&b'\n')));
            }
            if !is_last && random.u8(..3) == 0 {
                rest_of_record = bytes.split_off(random.usize(..=bytes.len()));
            }
            append(&log.path, &bytes);

            let mut logs = log.after(cursor).max_line_size(*random.choice(&[0, 20, 1000]).unwrap());
            if !is_last && random.u8(..4) == 0 {
                logs = logs.limit_bytes(random.u64(..60));
            }
            let mut lines: Vec<_> = logs.await.unwrap().try_collect().await.unwrap();
            if !is_last && random.bool() {
                lines.truncate(random.usize(..=lines.len()));
            }
            for line in lines {
                line.write_to(&mut delivered[line.stream as usize]);
                cursor = line.cursor;
            }
        }
        let text = |streams: [Vec<u8>; 2]| streams.map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(text(delivered), text(written), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_deleted_file_is_a_gap_even_if_its_name_and_inode_are_reused() {
    let mut log = Log::new("1 out F a\n2 out F lost\n");
    let cursor = log.read(Cursor::START).await[0].cursor;
    fs::write(&log.path, records("5 out F b\n6 out F c\n")).unwrap();
    log.rotate("7 out F d\n");
    let (lines, gap) = log.until_gap(cursor).await;
    assert_eq!((lines.len(), gap.after, gap.before), (0, second(1), second(5)));
    assert_eq!(log.shown(gap.cursor).await, ["b", "c", "d"]);
}

#[tokio::test(start_paused = true)]
async fn deleting_what_was_delivered_is_no_gap() {
    let mut log = Log::new("1 err F a\n");
    log.rotate("2 out F b\n3 out F c\n");
    let cursor = log.read(Cursor::START).await[1].cursor;
    log.delete(0);
    assert_eq!(log.shown(cursor).await, ["c"]);
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_slept_through_a_deletion_says_so() {
    let mut log = Log::new("1 out F a\n");
    let mut stream = Logs::from_file(&log.path).follow().await.unwrap();
    assert_eq!(show(&stream.try_next().await.unwrap().unwrap()), "a");
    tokio::time::sleep(Duration::from_millis(500)).await;
    for lines in ["2 out F lost\n", "3 out F b\n", "4 out F c\n"] {
        log.rotate(lines);
    }
    (0..2).for_each(|index| log.delete(index));
    let error = soon(stream.try_next()).await.unwrap_err();
    let gap = Gap::of(&error).unwrap();
    assert_eq!((gap.after, gap.before), (second(1), second(3)));
    assert_eq!(log.shown(gap.cursor).await, ["b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_late_write_to_a_rotated_file_comes_once() {
    let mut log = Log::new("1 out F a\n2 out P b\n");
    log.rotate("3 err F c\n");
    let mut stream = log.after(Cursor::START).follow().await.unwrap();
    let mut lines: Vec<_> = (&mut stream).take(2).try_collect().await.unwrap();
    append(&log.rotated[0], records("2 err F late\n").as_bytes());
    lines.extend((&mut stream).take(2).try_collect::<Vec<_>>().await.unwrap());
    assert_eq!(lines.iter().map(show).collect::<Vec<_>>(), ["a", "c", "b…", "late"]);
    drop(stream);

    log.write("4 out F d\n");
    if cfg!(feature = "gzip") {
        log.compress(0);
    }
    assert_eq!(log.shown(lines[1].cursor).await, ["b…", "late", "d"]);
    assert_eq!(log.shown(lines[2].cursor).await, ["late", "d"]);
    assert_eq!(log.shown(lines[3].cursor).await, ["d"]);
}

#[tokio::test(start_paused = true)]
async fn the_cursor_of_a_tail_goes_on_from_there() {
    let mut log = Log::new("1 out F old\n");
    log.rotate("2 err F old\n3 out F a\n");
    let lines = Logs::from_file(&log.path).tail(1).await.unwrap().next_batch().await.unwrap();
    log.write("4 err F b\n");
    assert_eq!(log.shown(lines.unwrap()[0].cursor).await, ["b"]);
}

#[tokio::test(start_paused = true)]
async fn files_keep_their_order_when_local_time_goes_back() {
    let mut log = Log::new("1 out F a\n");
    log.rotate("2 out F b\n");
    log.rotate("3 out F c\n");
    fs::rename(&log.rotated[1], log.path.with_added_extension("20260101-230000")).unwrap();
    assert_eq!(log.shown(Cursor::START).await, ["a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_rotation_or_compression_that_is_half_done_changes_nothing() {
    let mut log = Log::new("1 out F a\n");
    log.rotate("2 out F b\n");
    log.rotate("");
    fs::remove_file(&log.path).unwrap();
    for unfinished in ["gz", "tmp"] {
        fs::write(log.rotated[0].with_added_extension(unfinished), "\x1f").unwrap();
    }
    assert_eq!(log.shown(Cursor::START).await, ["a", "b"]);
}

#[cfg(feature = "gzip")]
#[tokio::test(start_paused = true)]
async fn a_damaged_archive_gives_what_it_can_and_then_a_gap() {
    let many: String = (0..30_000).map(|index| format!("2 out F {index}\n")).collect();
    let mut log = Log::new("1 out F a\n");
    log.rotate(&many);
    log.rotate("3 out F b\n");
    log.compress(1);
    assert_eq!(log.read(Cursor::START).await.len(), 30_002);

    let archive = fs::read(&log.rotated[1]).unwrap();
    for (kept, least) in [(archive.len() / 2, 10_000), (5, 1)] {
        fs::write(&log.rotated[1], &archive[..kept]).unwrap();
        let (lines, gap) = log.until_gap(Cursor::START).await;
        assert!(lines.len() >= least, "{} lines", lines.len());
        assert!(lines[1..].iter().enumerate().all(|(index, line)| *line == index.to_string()));
        assert_eq!(gap.before, second(3));
        assert_eq!(log.shown(gap.cursor).await, ["b"]);
    }
}

#[cfg(not(feature = "gzip"))]
#[tokio::test(start_paused = true)]
async fn a_compressed_file_names_the_feature_that_it_needs() {
    let mut log = Log::new("1 out F a\n");
    let cursor = log.read(Cursor::START).await[0].cursor;
    log.rotate("2 out F b\n");
    log.compress(0);
    assert!(log.after(cursor).await.unwrap_err().message().contains("feature `gzip`"));
}

/// Version 1, after the first line of the log below.
const FROZEN: &str =
    "1.3b9aca00.3b9aca00.bbf63afcaef9cb73.20.0.3b9aca00.bbf63afcaef9cb73.0.0.0.0.0.1486fa74";

#[tokio::test]
async fn a_stored_cursor_keeps_its_meaning() {
    let log = Log::new("1 out F a\n2 out F b\n");
    assert_eq!(log.read(Cursor::START).await[0].cursor.to_string(), FROZEN);
    let as_edited = format!("\u{feff}{FROZEN}\r\n");
    assert_eq!(log.shown(as_edited.parse().unwrap()).await, ["b"]);

    let refusal = |text: &str| text.parse::<Cursor>().unwrap_err().kind();
    assert_eq!(refusal(&FROZEN.replacen('1', "2", 1)), ErrorKind::FailedPrecondition);
    assert_eq!(refusal(&FROZEN.replace("3b9aca00", "3b9aca01")), ErrorKind::InvalidArgument);
    for length in 0..FROZEN.len() {
        assert_eq!(refusal(&FROZEN[..length]), ErrorKind::InvalidArgument);
    }
}
