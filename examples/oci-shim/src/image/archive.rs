//! Reads the entries of a tar stream.
//!
//! `tar::Archive` splits PAX records at newlines, which loses binary attributes such as some file
//! capabilities, and reads extension headers of any size into memory. So this walks the blocks
//! itself and uses that crate for the headers.

use std::collections::BTreeMap;
use std::io::{self, Read};

use tar::{EntryType, Header};

const BLOCK_SIZE: u64 = 512;
/// For all long names and attributes of one entry.
const MAX_EXTENSION_SIZE: u64 = 1 << 20;

pub struct Entry {
    pub kind: EntryType,
    pub path: Vec<u8>,
    pub link: Vec<u8>,
    pub device: (u32, u32),
    pub attributes: Attributes,
}

pub struct Attributes {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub mtime: i64,
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

/// Reading from it gives the content of the entry last returned.
pub struct Archive<R> {
    content: io::Take<R>,
    padding: u64,
}

type Extensions = BTreeMap<Vec<u8>, Vec<u8>>;

impl<R: Read> Archive<R> {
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
        io::copy(self, &mut io::sink())?;
        self.content.set_limit(self.padding + BLOCK_SIZE);
        let mut blocks = Vec::with_capacity(2 * BLOCK_SIZE as usize);
        self.content.read_to_end(&mut blocks)?;
        let block = blocks.get(self.padding as usize..).unwrap_or_default();
        if block.iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        let mut header = Header::new_old();
        *header.as_mut_bytes() = block.try_into().map_err(|_| cut_short())?;
        let stated = header.cksum().ok();
        header.set_cksum();
        if stated != header.cksum().ok() {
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
        if kind.is_gnu_sparse() || extensions.keys().any(|key| key.starts_with(b"GNU.sparse.")) {
            return Err(invalid("sparse files are not supported"));
        }
        let mut take = |key: &str| extensions.remove(key.as_bytes());
        let path = take("path").unwrap_or_else(|| header.path_bytes().into_owned());
        let link = take("linkpath").or_else(|| header.link_name_bytes().map(Into::into));
        if kind.is_file() && path.ends_with(b"/") {
            kind = EntryType::Directory;
        }
        let old = header.as_old();
        let size = number(take("size"), &old.size, || header.entry_size())?;
        self.begin_content(if kind.is_file() || kind.is_contiguous() { size } else { 0 });

        let id = |id: u64| u32::try_from(id).ok().filter(|&id| id != u32::MAX);
        let id = |number| id(number).ok_or_else(|| invalid("an owner's id is out of range"));
        let mtime = number(take("mtime"), &old.mtime, || header.mtime()).unwrap_or(0);
        let attributes = Attributes {
            mode: number(None, &old.mode, || header.mode().map(u64::from))? as u32 & 0o7777,
            uid: id(number(take("uid"), &old.uid, || header.uid())?)?,
            gid: id(number(take("gid"), &old.gid, || header.gid())?)?,
            mtime: mtime.try_into().unwrap_or(0),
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
        Ok(Entry { kind, path, link: link.unwrap_or_default(), device, attributes })
    }
}

impl<R: Read> Read for Archive<R> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        match self.content.read(buf)? {
            0 if self.content.limit() > 0 && !buf.is_empty() => Err(cut_short()),
            len => Ok(len),
        }
    }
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

/// Each record is `<length> <key>=<value>\n`, where the length covers the whole record.
fn parse_pax(mut data: &[u8], extensions: &mut Extensions) -> Option<()> {
    while !data.is_empty() {
        let space = data.iter().position(|&byte| byte == b' ')?;
        let len: usize = str::from_utf8(&data[..space]).ok()?.parse().ok()?;
        let record = data.split_off(..len)?.get(space + 1..)?.strip_suffix(b"\n")?;
        let equals = record.iter().position(|&byte| byte == b'=')?;
        extensions.insert(record[..equals].to_vec(), record[equals + 1..].to_vec());
    }
    Some(())
}

pub fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the archive is cut short")
}
