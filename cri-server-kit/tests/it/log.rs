//! The log writer on its own.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::SystemTime;

use cri_api::log::{Record, Stream};
use cri_server_kit::log::LogWriter;

const EPOCH: SystemTime = SystemTime::UNIX_EPOCH;

fn read_back(log: &[u8], stream: Stream) -> Vec<u8> {
    let lines = log.strip_suffix(b"\n").unwrap().split(|byte| *byte == b'\n');
    let records = lines.map(|line| Record::parse(line).unwrap()).filter(|it| it.stream == stream);
    records.flat_map(|it| [it.content, if it.partial { b"" } else { b"\n" }].concat()).collect()
}

#[test]
fn interleaved_streams_read_back_byte_for_byte() {
    let dir = tempfile::tempdir().unwrap();
    let (path, mut rng) = (dir.path().join("a/b/0.log"), fastrand::Rng::with_seed(1));
    let mut log = LogWriter::open(&path).unwrap();
    let mut sent = [(Stream::Stdout, Vec::new()), (Stream::Stderr, Vec::new())];
    for _ in 0..100 {
        let (stream, all) = &mut sent[rng.usize(..2)];
        let alphabet: &[u8] = if rng.bool() { b"a \0\xff\n" } else { b"long" };
        let chunk: Vec<u8> =
            (0..rng.usize(..20_000)).map(|_| *rng.choice(alphabet).unwrap()).collect();
        log.write(*stream, EPOCH, &chunk).unwrap();
        all.extend(chunk);
    }
    log.finish(EPOCH).unwrap();
    let written = fs::read(&path).unwrap();
    assert!(sent.iter().all(|(stream, all)| read_back(&written, *stream) == *all));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o137, 0);
}

#[test]
fn a_record_that_was_cut_short_does_not_spoil_the_next() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("0.log");
    let cases = [("1970-01-01T00:00:00Z stdout F one\n1970-0", "one\ntwo\n"), ("1970", "two\n")];
    for (left, expected) in cases {
        fs::write(&path, left).unwrap();
        LogWriter::open(&path).unwrap().write(Stream::Stdout, EPOCH, b"two\n").unwrap();
        assert_eq!(read_back(&fs::read(&path).unwrap(), Stream::Stdout), expected.as_bytes());
    }
}

#[test]
fn a_failed_reopen_keeps_the_old_file() {
    let dir = tempfile::tempdir().unwrap();
    let (path, old) = (dir.path().join("0.log"), dir.path().join("old"));
    let mut log = LogWriter::open(&path).unwrap();
    fs::rename(&path, &old).unwrap();
    fs::create_dir(&path).unwrap();
    log.reopen().unwrap_err();
    log.write(Stream::Stdout, EPOCH, b"kept\n").unwrap();
    assert_eq!(read_back(&fs::read(&old).unwrap(), Stream::Stdout), b"kept\n");
}
