//! Finding where the last lines of a file start.
//!
//! The pieces of one stream's long line can have the other stream's lines between them, so each
//! stream gets its own starting offset.

use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;

use cri_api::log::{Parser, Stream};

use super::format::{self, MAX_RECORD_SIZE};
use super::options::Options;

const BLOCK: usize = 32 << 10;
/// How far to look back for an earlier piece of a line. Without a bound, a stream that has a single
/// line would mean reading the whole file.
const LOOK_BACK: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Unseen,
    /// The earliest line taken so far may have earlier pieces.
    Taking,
    Done,
}

/// For each stream, the offset from which its records are wanted. `size` is the file's.
pub(super) fn starts(
    file: &File,
    size: u64,
    mut lines: u64,
    options: &Options,
) -> io::Result<[u64; 2]> {
    let wanted = |stream| if options.wants(stream) { Progress::Unseen } else { Progress::Done };
    let mut progress = [Stream::Stdout, Stream::Stderr].map(wanted);
    let mut starts = [size; 2];
    let mut counted_back_to = size;
    let mut parser = Parser::new();
    each_line_backwards(file, size, |offset, line| {
        let torn = offset + line.len() as u64 == size;
        if torn && options.follow {
            // The rest of this record is still to come.
            starts = [offset; 2];
        } else if let Some(piece) = format::parse(&mut parser, line) {
            let index = piece.stream as usize;
            let partial = piece.partial || torn;
            let take = match progress[index] {
                Progress::Done => false,
                Progress::Taking if partial => true,
                _ if lines > 0 => {
                    lines -= 1;
                    counted_back_to = offset;
                    true
                }
                // A follower needs the start of a line that is yet to end.
                _ => partial && options.follow,
            };
            progress[index] = if take { Progress::Taking } else { Progress::Done };
            if take {
                starts[index] = offset;
            }
        }
        let settled = |index: usize| match progress[index] {
            Progress::Done => true,
            Progress::Unseen if !options.follow => true,
            _ => starts[index].min(counted_back_to) - offset > LOOK_BACK,
        };
        if lines == 0 && settled(0) && settled(1) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })?;
    Ok(starts)
}

/// Visits each line with its offset, last first, beginning with whatever follows the last newline.
fn each_line_backwards(
    file: &File,
    size: u64,
    mut visit: impl FnMut(u64, &[u8]) -> ControlFlow<()>,
) -> io::Result<()> {
    let mut start = size;
    let mut window = Vec::new();
    while start > 0 {
        if window.len() > MAX_RECORD_SIZE {
            return Err(io::Error::other(format::record_too_large()));
        }
        let length = start.min(BLOCK.max(window.len()) as u64);
        start -= length;
        let mut block = vec![0; length as usize];
        file.read_exact_at(&mut block, start)?;
        block.append(&mut window);
        window = block;
        while let Some(newline) = memchr::memrchr(b'\n', &window) {
            if visit(start + newline as u64 + 1, &window[newline + 1..]).is_break() {
                return Ok(());
            }
            window.truncate(newline);
        }
    }
    let _ = visit(0, &window);
    Ok(())
}
