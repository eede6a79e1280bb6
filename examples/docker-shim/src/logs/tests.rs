use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

use prost::encoding::{bool, bytes, uint64};

use super::entry;
use super::files::Files;

/// `piece` is the ordinal, and whether it ends the line.
fn frame(stream: &str, nanos: u64, line: &str, piece: Option<(u64, bool)>) -> Vec<u8> {
    let mut message = Vec::new();
    bytes::encode(1, &stream.as_bytes().to_vec(), &mut message);
    uint64::encode(2, &nanos, &mut message);
    bytes::encode(3, &line.as_bytes().to_vec(), &mut message);
    if let Some((ordinal, last)) = piece {
        let mut metadata = Vec::new();
        bool::encode(1, &last, &mut metadata);
        uint64::encode(3, &ordinal, &mut metadata);
        bool::encode(4, &true, &mut message);
        bytes::encode(5, &metadata, &mut message);
    }
    let length = (message.len() as u32).to_be_bytes();
    [&length[..], &message, &length].concat()
}

fn numbered(number: u64) -> Vec<u8> {
    frame("stdout", number * 1000, &number.to_string(), None)
}

fn append(dir: &Path, bytes: &[u8]) {
    let file = File::options().create(true).append(true).open(dir.join("container.log"));
    file.unwrap().write_all(bytes).unwrap();
}

fn rotate(dir: &Path) {
    let name = |number| dir.join(format!("container.log.{number}"));
    for number in (1..100).rev() {
        let _ = fs::rename(name(number), name(number + 1));
    }
    fs::rename(dir.join("container.log"), name(1)).unwrap();
    append(dir, b"");
}

/// The time and the text of each record that there is to copy, with `+` after a partial one.
fn drain(files: &mut Files, ended: bool) -> Vec<(SystemTime, String)> {
    let mut records = Vec::new();
    loop {
        let batch = files.read(ended).unwrap();
        if batch.is_empty() {
            return records;
        }
        let mut rest = &batch[..];
        while let Some(record) = entry::next(&mut rest, true).map(|entry| entry.record()) {
            let text = String::from_utf8_lossy(record.content);
            records.push((record.time, format!("{text}{}", if record.partial { "+" } else { "" })));
        }
    }
}

fn texts(files: &mut Files, ended: bool) -> Vec<String> {
    drain(files, ended).into_iter().map(|(_, text)| text).collect()
}

#[test]
fn a_new_shim_resumes_after_any_record_even_within_a_long_line() {
    let dir = tempfile::tempdir().unwrap();
    append(dir.path(), &frame("stdout", 1000, "one", None));
    append(dir.path(), &frame("stdout", 3000, "a", Some((1, false))));
    append(dir.path(), &frame("stderr", 2000, "late", None));
    append(dir.path(), &frame("stdout", 3000, "b", Some((2, false))));
    append(dir.path(), &frame("stdout", 3000, "c", Some((3, true))));
    append(dir.path(), &frame("stderr", 4000, "", None));
    let after = |time| Files::new(dir.path().into(), time);
    assert_eq!(texts(&mut after(None), true), ["one", "a+", "late", "b+", "c", ""]);
    let all = drain(&mut after(None), true);
    for (index, (time, _)) in all.iter().enumerate() {
        assert_eq!(drain(&mut after(Some(*time)), true), all[index + 1..]);
    }
    let at = |nanos| Some(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos));
    assert_eq!(texts(&mut after(at(3000)), true), [""], "as the first release logged the line");
    assert_eq!(drain(&mut after(at(5)), true), all, "its entry was rotated away");
}

#[test]
fn no_entry_is_missed_or_repeated_while_docker_rotates_and_copied_files_are_emptied() {
    let dir = tempfile::tempdir().unwrap();
    let mut seen = Vec::new();
    let mut files = Files::new(dir.path().into(), None);
    std::thread::scope(|scope| {
        let docker = scope.spawn(|| {
            for number in 1..=3005 {
                append(dir.path(), &numbered(number));
                if number % 50 == 0 {
                    rotate(dir.path());
                }
            }
        });
        while !docker.is_finished() {
            seen.extend(drain(&mut files, false));
            if seen.len() % 3 == 0 {
                files = Files::new(dir.path().into(), seen.last().map(|(time, _)| *time));
            }
        }
    });
    seen.extend(drain(&mut files, true));
    let expected = (1..=3005).map(|number| number.to_string());
    assert!(seen.into_iter().map(|(_, text)| text).eq(expected));
    let sizes = fs::read_dir(dir.path()).unwrap().map(|it| it.unwrap().metadata().unwrap().len());
    assert_eq!(sizes.filter(|size| *size > 0).count(), 1);
}

#[test]
fn half_an_entry_is_waited_for_and_then_passed_over() {
    let dir = tempfile::tempdir().unwrap();
    let mut files = Files::new(dir.path().into(), None);
    let first = numbered(1);
    append(dir.path(), &first[..9]);
    assert!(texts(&mut files, false).is_empty());
    append(dir.path(), &first[9..]);
    append(dir.path(), &[&numbered(2)[..9], &numbered(3), &[0; 300_000], &numbered(4)].concat());
    assert_eq!(texts(&mut files, true), ["1", "3", "4"]);
}
