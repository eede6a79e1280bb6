//! Reads the entries of a tar stream.
//!
//! `tar::Archive` splits PAX records at newlines, which loses binary attributes such as some file
//! capabilities, and reads extension headers of any size into memory. So this walks the blocks
//! itself and uses that crate for the headers.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

use rustix::fs::Timespec;
use tar::{EntryType, Header};

use super::attributes::Attributes;
use super::sparse::{self, Sparse};
use super::tree::invalid;

const BLOCK_SIZE: u64 = 512;
/// For all long names and attributes of one entry.
const MAX_EXTENSION_SIZE: u64 = 1 << 20;

pub struct Entry {
    pub kind: EntryType,
    pub path: Vec<u8>,
    pub link: Vec<u8>,
    pub device: (u32, u32),
    pub attributes: Attributes,
    pub sparse: Option<Sparse>,
}

/// Reading from it gives the content of the entry last returned.
pub struct Archive<R> {
    content: io::Take<R>,
    padding: u64,
}

type Extensions = BTreeMap<Vec<u8>, Vec<u8>>;

impl<R: BufRead> Archive<R> {
    pub fn new(stream: R) -> Self {
        Self { content: stream.take(0), padding: 0 }
    }

    pub fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        let mut extensions = Extensions::new();
        let mut allowance = MAX_EXTENSION_SIZE;
        while let Some(header) = self.next_header()? {
            let kind = header.entry_type();
            let key: &[u8] = match kind {
                EntryType::GNULongName => b"path",
                EntryType::GNULongLink => b"linkpath",
                EntryType::XHeader | EntryType::XGlobalHeader => b"",
                _ => return self.begin_entry(&header, extensions).map(Some),
            };
            let size = header.entry_size()?;
            allowance = allowance
                .checked_sub(size)
                .ok_or_else(|| invalid("an entry has over 1 MiB of names and attributes"))?;
            self.begin_content(size);
            let mut data = Vec::new();
            self.read_to_end(&mut data)?;
            match kind {
                EntryType::XGlobalHeader => {}
                EntryType::XHeader => parse_pax(&data, &mut extensions)
                    .ok_or_else(|| invalid("a PAX header is malformed"))?,
                _ => {
                    data.truncate(data.iter().position(|&b| b == 0).unwrap_or(data.len()));
                    extensions.insert(key.to_vec(), data);
                }
            }
        }
        Ok(None)
    }

    /// Some builders leave out the last padding and the end marker, so neither is required.
    fn next_header(&mut self) -> io::Result<Option<Header>> {
        while let length @ 1.. = self.fill_buf()?.len() {
            self.consume(length);
        }
        self.content.set_limit(self.padding + BLOCK_SIZE);
        let mut blocks = Vec::with_capacity(2 * BLOCK_SIZE as usize);
        self.content.read_to_end(&mut blocks)?;
        let block = blocks.get(self.padding as usize..).unwrap_or_default();
        if block.iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        let mut header = Header::new_old();
        *header.as_mut_bytes() = block.try_into().map_err(|_| cut_short())?;
        if !has_valid_checksum(&header) {
            return Err(invalid("it is not a tar archive, or a header is damaged"));
        }
        Ok(Some(header))
    }

    fn begin_content(&mut self, size: u64) {
        self.content.set_limit(size);
        self.padding = size.wrapping_neg() % BLOCK_SIZE;
    }

    fn begin_entry(&mut self, header: &Header, mut extensions: Extensions) -> io::Result<Entry> {
        let mut kind = header.entry_type();
        if kind.is_gnu_sparse() {
            return Err(invalid("sparse files are supported only in the PAX format"));
        }
        // An empty record leaves the header's own field in force.
        let mut take = |key: &str| extensions.remove(key.as_bytes()).filter(|it| !it.is_empty());
        let path = take("GNU.sparse.name").or_else(|| take("path"));
        let path = path.unwrap_or_else(|| header.path_bytes().into_owned());
        let link = take("linkpath").or_else(|| header.link_name_bytes().map(Into::into));
        if kind.is_file() && path.ends_with(b"/") {
            kind = EntryType::Directory;
        }
        let old = header.as_old();
        let size = number(take("size"), &old.size, || header.entry_size())?;
        self.begin_content(if kind.is_file() || kind.is_contiguous() { size } else { 0 });

        let mtime = match take("mtime") {
            Some(text) => parse_time(&text),
            None => header.mtime().ok().and_then(whole_seconds),
        };
        let uid = owner(take("uid"), &old.uid, || header.uid())?;
        let gid = owner(take("gid"), &old.gid, || header.gid())?;
        let sparse = Sparse::read(&extensions, self)?;
        let attributes = Attributes {
            mode: number(None, &old.mode, || header.mode().map(u64::from))? as u32 & 0o7777,
            uid,
            gid,
            // As in containerd, a time before 1970 counts as zero.
            mtime: mtime.unwrap_or_default(),
            xattrs: extensions
                .into_iter()
                .filter_map(|(key, value)| {
                    Some((key.strip_prefix(b"SCHILY.xattr.")?.into(), value))
                })
                .collect(),
        };
        let device = match kind {
            EntryType::Char | EntryType::Block => {
                (header.device_major()?.unwrap_or(0), header.device_minor()?.unwrap_or(0))
            }
            _ => (0, 0),
        };
        Ok(Entry { kind, path, link: link.unwrap_or_default(), device, attributes, sparse })
    }
}

impl<R: BufRead> BufRead for Archive<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let expects_more = self.content.limit() > 0;
        match self.content.fill_buf()? {
            [] if expects_more => Err(cut_short()),
            chunk => Ok(chunk),
        }
    }

    fn consume(&mut self, amount: usize) {
        self.content.consume(amount);
    }
}

impl<R: BufRead> Read for Archive<R> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buf)?;
        self.consume(length);
        Ok(length)
    }
}

/// The checksum is the sum of the header's bytes, with the checksum field counted as spaces. Some
/// writers add the bytes as signed, so both sums are accepted.
fn has_valid_checksum(header: &Header) -> bool {
    let sum = |value: fn(u8) -> i64| {
        let add = |bytes: &[u8]| bytes.iter().map(|&byte| value(byte)).sum::<i64>();
        add(header.as_bytes()) - add(&header.as_old().cksum) + 8 * i64::from(b' ')
    };
    let stated = header.cksum().ok().map(i64::from);
    stated == Some(sum(i64::from)) || stated == Some(sum(|byte| byte.cast_signed().into()))
}

fn whole_seconds(seconds: u64) -> Option<Timespec> {
    Some(Timespec { tv_sec: seconds.try_into().ok()?, tv_nsec: 0 })
}

/// Seconds, with or without a fraction.
fn parse_time(text: &[u8]) -> Option<Timespec> {
    let text = str::from_utf8(text).ok()?;
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds: u32 = format!("{fraction:0<9.9}").parse().ok()?;
    Some(Timespec { tv_nsec: nanoseconds.into(), ..whole_seconds(seconds.parse().ok()?)? })
}

/// The whole part of a PAX value if there is one, else the header's field, where blank means 0.
fn number(
    extension: Option<Vec<u8>>,
    field: &[u8],
    parse_field: impl FnOnce() -> io::Result<u64>,
) -> io::Result<u64> {
    match extension {
        Some(text) => str::from_utf8(&text)
            .ok()
            .and_then(|text| text.split('.').next()?.parse().ok())
            .ok_or_else(|| invalid("a PAX header holds a bad number")),
        None if field.iter().all(|byte| b" \0".contains(byte)) => Ok(0),
        None => parse_field(),
    }
}

/// A uid or gid. Go gives -1 for the user on Windows, and builders there write it into layers. To
/// `chown` it means "no change", so in containerd such a file is root's.
fn owner(
    extension: Option<Vec<u8>>,
    field: &[u8],
    parse_field: impl FnOnce() -> io::Result<u64>,
) -> io::Result<u32> {
    // A header's field holds a negative number in two's complement.
    let is_all_ones = field.iter().all(|&byte| byte == 0xff);
    if extension.as_deref().map_or(is_all_ones, |text| text == b"-1") {
        return Ok(0);
    }
    match u32::try_from(number(extension, field, parse_field)?) {
        Ok(u32::MAX) => Ok(0),
        id => id.map_err(|_| invalid("an owner's id is out of range")),
    }
}

/// Each record is `<length> <key>=<value>\n`, where the length covers the whole record.
fn parse_pax(mut data: &[u8], extensions: &mut Extensions) -> Option<()> {
    while !data.is_empty() {
        let space = data.iter().position(|&byte| byte == b' ')?;
        let len: usize = str::from_utf8(&data[..space]).ok()?.parse().ok()?;
        let record = data.split_off(..len)?.get(space + 1..)?.strip_suffix(b"\n")?;
        let equals = record.iter().position(|&byte| byte == b'=')?;
        let value = &record[equals + 1..];
        match &record[..equals] {
            // The oldest sparse format repeats these two in place of one map.
            b"GNU.sparse.offset" | b"GNU.sparse.numbytes" => {
                let map = extensions.entry(sparse::MAP_KEY.to_vec()).or_default();
                map.extend(value.iter().chain(b","));
            }
            key => drop(extensions.insert(key.to_vec(), value.to_vec())),
        }
    }
    Some(())
}

fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the archive is cut short")
}
