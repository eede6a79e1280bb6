#![no_main]

use std::time::UNIX_EPOCH;

use cri_api::log::{Encoder, Parser, Record, Stream};

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|byte| *byte == b'\n')
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parser = Parser::default();
    for line in lines(input) {
        let record = Record::parse(line).ok();
        assert_eq!(parser.parse(line).ok(), record);
        if let Some(record) = record {
            let mut written = Vec::new();
            record.write_to(&mut written);
            let again = Record::parse(&written[..written.len() - 1]).unwrap();
            assert_eq!(
                (again.stream, again.partial, again.content),
                (record.stream, record.partial, record.content)
            );
        }
    }

    let mut encoder = Encoder::new(Stream::Stdout);
    let mut file = Vec::new();
    input.chunks(7).for_each(|piece| encoder.push(UNIX_EPOCH, piece, &mut file));
    encoder.finish(UNIX_EPOCH, &mut file);
    let mut output = Vec::new();
    for record in
        lines(&file).filter(|line| !line.is_empty()).map(|line| Record::parse(line).unwrap())
    {
        output.extend_from_slice(record.content);
        output.extend((!record.partial).then_some(b'\n'));
    }
    assert_eq!(output, input);
});
