//! From a layer's blob to a directory that overlayfs can stack.
//!
//! Layers are unpacked in parallel, each alone. What one takes from the layers below it is filled
//! in afterwards, by [`inherit`].

mod archive;
mod attributes;
mod extract;
mod inherit;
mod sparse;
mod tree;
mod unpack;
mod version_one;

pub use self::extract::{Blob, decompress, extract};
pub use self::inherit::{Needs, inherit};
#[cfg(test)]
pub use self::unpack::unpack;
pub use self::unpack::{Unpacked, Usage};
pub use self::version_one::{has_implied_directories, relink, reset_root};
