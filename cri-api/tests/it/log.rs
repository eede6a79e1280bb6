use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cri_api::log::{Encoder, Parser, Record, Stream};

fn at(seconds: u64, nanos: u32) -> SystemTime {
    UNIX_EPOCH + Duration::new(seconds, nanos)
}

fn records(file: &[u8]) -> Vec<Record<'_>> {
    let lines = file.split_inclusive(|&byte| byte == b'\n');
    lines.map(|line| Record::parse(line.strip_suffix(b"\n").unwrap()).unwrap()).collect()
}

#[test]
fn parses_each_form_that_runtimes_write() {
    let record = |nanos, stream, content| Record::new(at(86_400, nanos), stream, content);
    let mut parser = Parser::new();
    for (line, expected) in [
        (
            &b"1970-01-02T00:00:00.000000007Z stdout F a b "[..],
            record(7, Stream::Stdout, &b"a b "[..]),
        ),
        (b"1970-01-02T00:00:00.5Z stderr F ", record(500_000_000, Stream::Stderr, b"")),
        (
            b"1970-01-02T00:00:00Z stdout P:x \xff",
            record(0, Stream::Stdout, b"\xff").with_partial(true),
        ),
        (b"1970-01-02T00:00:00.25Z stdout PX a", record(250_000_000, Stream::Stdout, b"a")),
        (b"1970-01-02T02:00:00.000000001+02:00 stdout F:P a", record(1, Stream::Stdout, b"a")),
    ] {
        assert_eq!(Record::parse(line).unwrap(), expected);
        assert_eq!(parser.parse(line).unwrap(), expected);
    }
}

#[test]
fn a_bad_record_names_the_part_and_not_the_content() {
    for (line, part) in [
        ("", "time"),
        ("1970-13-02T00:00:00.1Z stdout F secret", "time"),
        ("1970-01-02T00:00:00Z stdin F secret", "stream"),
        ("1970-01-02T00:00:00Z stdout F", "tag"),
    ] {
        let error = Record::parse(line.as_bytes()).unwrap_err();
        assert_eq!(error.message(), format!("a log record lacks its {part}"));
    }
}

#[test]
fn a_long_line_an_empty_line_and_a_tail() {
    let mut encoder = Encoder::new(Stream::Stdout);
    let mut file = Vec::new();
    encoder.push(at(1, 0), &[b'x'; 40 << 10], &mut file);
    encoder.push(at(2, 0), b"\n\n", &mut file);
    encoder.push(at(2, 0), &[b'y'; Encoder::MAX_CONTENT], &mut file);
    encoder.push(at(3, 0), b"\ntail", &mut file);
    encoder.finish(at(4, 0), &mut file);
    encoder.finish(at(5, 0), &mut file);
    let shape: Vec<_> = records(&file).iter().map(|r| (r.partial, r.content.len())).collect();
    let expected = [
        (true, 16 << 10),
        (true, 16 << 10),
        (false, 8 << 10),
        (false, 0),
        (false, 16 << 10),
        (true, 4),
    ];
    assert_eq!(shape, expected);
}

#[test]
fn content_cannot_forge_a_record() {
    let mut file = Vec::new();
    let forged = b"a\n1970-01-01T00:00:00Z stderr F b";
    Record::new(at(9, 0), Stream::Stdout, forged).write_to(&mut file);
    assert!(records(&file).iter().all(|record| record.stream == Stream::Stdout));
    assert_eq!(records(&file).len(), 2);
}

#[test]
fn any_output_in_any_pieces_reads_back_exactly() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..40 {
        let newline_odds = [2, 100, 30_000][random.usize(..3)];
        let output: Vec<u8> = (0..random.usize(..60_000))
            .map(|_| if random.u32(..newline_odds) == 0 { b'\n' } else { random.u8(11..) })
            .collect();
        let mut encoder = Encoder::new(Stream::Stderr);
        let mut file = Vec::new();
        for piece in output.chunks(random.usize(100..40_000)) {
            encoder.push(at(random.u64(..1 << 32), random.u32(..1_000_000_000)), piece, &mut file);
        }
        encoder.finish(at(0, 0), &mut file);

        let mut read_back = Vec::new();
        for record in records(&file) {
            assert!(record.content.len() <= Encoder::MAX_CONTENT);
            read_back.extend(record.content);
            read_back.extend((!record.partial).then_some(b'\n'));
        }
        assert!(read_back == output);
    }
}

#[test]
fn a_parser_that_knows_the_second_agrees_with_one_that_does_not() {
    let mut parser = Parser::new();
    for fraction in ["", ".", ".5", ".000000007", ".1234567891", ".12x"] {
        for rest in
            ["Z stdout F a", "Z stderr P ", "Z stdout F", "Z stdin F a", "+01:00 stdout F a"]
        {
            parser.parse(b"1970-01-02T00:00:00.1Z stdout F first").unwrap();
            let line = format!("1970-01-02T00:00:00{fraction}{rest}");
            let line = line.as_bytes();
            assert_eq!(parser.parse(line).ok(), Record::parse(line).ok(), "{fraction}{rest}");
        }
    }
}
