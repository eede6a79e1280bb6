//! The format of a container's log file, with no I/O.
//!
//! Each line of the file is a [`Record`]: a time, a stream, a tag and raw bytes. The tag `F` ends a
//! line of the container's output; `P` is a piece that the stream's next record continues.
//!
//! ```
//! use cri_api::log::{Encoder, Record, Stream};
//!
//! let mut file = Vec::new();
//! Encoder::new(Stream::Stdout).push(std::time::UNIX_EPOCH, b"hello\n", &mut file);
//! assert_eq!(file, b"1970-01-01T00:00:00.000000000Z stdout F hello\n");
//!
//! let record = Record::parse(&file[..file.len() - 1])?;
//! assert_eq!((record.stream, record.content), (Stream::Stdout, &b"hello"[..]));
//! # Ok::<(), cri_api::Error>(())
//! ```

mod encoder;
mod record;

pub use encoder::Encoder;
pub use record::{Parser, Record, Stream};
