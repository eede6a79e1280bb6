//! The node's huge pages, and their two kinds of name.

use std::fs;

use crate::spec::{Quantity, Resources};

/// A size of page, in KiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PageSize(pub u64);

impl PageSize {
    /// Such as `hugepages-2Mi`.
    pub(super) fn resource(self) -> String {
        let (count, unit) = self.largest_unit();
        format!("hugepages-{count}{unit}i")
    }

    /// Such as `2MB`, as cgroups and the CRI have it.
    pub(super) fn name(self) -> String {
        let (count, unit) = self.largest_unit();
        format!("{count}{unit}B")
    }

    fn largest_unit(self) -> (u64, char) {
        match self.0.trailing_zeros() {
            20.. => (self.0 >> 20, 'G'),
            10.. => (self.0 >> 10, 'M'),
            _ => (self.0, 'K'),
        }
    }
}

/// Each size that the kernel has, and the bytes set aside by resource name. This blocks.
pub(super) fn find() -> (Vec<PageSize>, Resources) {
    let mut sizes = Vec::new();
    let mut capacity = Resources::default();
    for entry in fs::read_dir("/sys/kernel/mm/hugepages").into_iter().flatten().flatten() {
        let read = || -> Option<(u64, u64)> {
            let name = entry.file_name();
            let kib = name.to_str()?.strip_prefix("hugepages-")?.strip_suffix("kB")?;
            let count = fs::read_to_string(entry.path().join("nr_hugepages")).ok()?;
            Some((kib.parse().ok()?, count.trim().parse().ok()?))
        };
        if let Some((kib, count)) = read() {
            sizes.push(PageSize(kib));
            capacity.set(&PageSize(kib).resource(), Quantity::from_units(kib * 1024 * count));
        }
    }
    sizes.sort();
    (sizes, capacity)
}
