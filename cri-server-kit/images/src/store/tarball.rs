//! An archive of images, read by the names of its files.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use cri_api::{Error, Result};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use crate::layer::decompress;
use crate::source::MAX_DOCUMENT_SIZE;
use crate::util::{io_error, unblock};

const CHUNK_SIZE: u64 = 256 << 10;
/// Far above real archives, which have a few files for each layer.
const MAX_FILES: usize = 100_000;
const MAX_LINKS: usize = 8;

pub struct Tarball {
    file: Arc<File>,
    members: HashMap<PathBuf, Member>,
    /// `docker save` stores a repeated layer as a link to the first.
    links: HashMap<PathBuf, PathBuf>,
}

#[derive(Clone, Copy)]
pub struct Member {
    offset: u64,
    pub size: u64,
}

impl Tarball {
    /// The list of images often comes last, so a compressed archive is first expanded into a
    /// nameless file in `scratch`. Blocks.
    pub fn open(path: &Path, scratch: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let (mut content, is_compressed) = decompress(BufReader::new(file.try_clone()?))?;
        if is_compressed || !file.metadata()?.is_file() {
            file = tempfile::tempfile_in(scratch)?;
            io::copy(&mut content, &mut file)?;
        }
        file.rewind()?;
        let not_tar =
            |_| io::Error::new(io::ErrorKind::InvalidData, "it is not a whole tar archive");
        let mut members = HashMap::new();
        let mut links = HashMap::new();
        for entry in tar::Archive::new(&file).entries_with_seek()? {
            let entry = entry.map_err(not_tar)?;
            let name = normalize(&entry.path()?);
            let kind = entry.header().entry_type();
            match entry.link_name()? {
                Some(target) if kind.is_symlink() => {
                    links.insert(name.clone(), normalize(&name.join("..").join(target)));
                }
                Some(target) if kind.is_hard_link() => drop(links.insert(name, normalize(&target))),
                _ if kind.is_file() => {
                    let member = Member { offset: entry.raw_file_position(), size: entry.size() };
                    members.insert(name, member);
                }
                _ => {}
            }
            if members.len() + links.len() > MAX_FILES {
                let message = format!("it holds over {MAX_FILES} files");
                return Err(io::Error::new(io::ErrorKind::InvalidData, message));
            }
        }
        Ok(Self { file: Arc::new(file), members, links })
    }

    pub fn member(&self, name: &str) -> Result<Member> {
        let start = normalize(Path::new(name));
        let names = std::iter::successors(Some(&start), |name| self.links.get(*name));
        let found = names.take(MAX_LINKS).find_map(|name| self.members.get(name));
        found.copied().ok_or_else(|| Error::invalid_argument(format!("the archive lacks {name:?}")))
    }

    pub fn stream(&self, member: Member) -> BoxStream<'static, Result<Bytes>> {
        let file = self.file.clone();
        let read = move |start: u64| {
            let file = file.clone();
            unblock(move || {
                let mut chunk = vec![0; CHUNK_SIZE.min(member.size - start) as usize];
                file.read_exact_at(&mut chunk, member.offset.saturating_add(start))
                    .map_err(|error| io_error("the archive is cut short".into(), error))?;
                Ok(Bytes::from(chunk))
            })
        };
        futures::stream::iter((0..member.size).step_by(CHUNK_SIZE as usize)).then(read).boxed()
    }

    pub async fn document(&self, name: &str) -> Result<Vec<u8>> {
        let member = self.member(name)?;
        if member.size > MAX_DOCUMENT_SIZE {
            let message = format!("{name:?} is over {MAX_DOCUMENT_SIZE} bytes");
            return Err(Error::invalid_argument(message));
        }
        let chunks: Vec<Bytes> = self.stream(member).try_collect().await?;
        Ok(chunks.concat())
    }
}

fn normalize(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => drop(plain.pop()),
            _ => {}
        }
    }
    plain
}
