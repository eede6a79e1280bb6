//! Merging an update into a container's resources.

use std::collections::BTreeSet;

use cri_api::grpc::prost::encoding::{decode_key, skip_field};
use cri_api::v1::LinuxContainerResources;
use cri_api::{Message, Result};

/// Each field that `changes` sets replaces the current one, but `unified` is merged by key.
///
/// It works on the protobuf form, which leaves out what is zero or empty and so means "leave as it
/// is", and which also holds the fields of a newer schema.
pub(super) fn merged(
    current: &LinuxContainerResources,
    mut changes: LinuxContainerResources,
) -> Result<LinuxContainerResources> {
    changes.unified = current.unified.clone().into_iter().chain(changes.unified).collect();
    let current = current.to_bytes();
    let changes = changes.to_bytes();
    let changed: BTreeSet<_> = fields(&changes).map(|(number, _)| number).collect();
    let kept = fields(&current).filter(|(number, _)| !changed.contains(number));
    let parts: Vec<_> = kept.map(|(_, field)| field).chain([&changes[..]]).collect();
    LinuxContainerResources::from_bytes(&parts.concat())
}

/// The number and the whole encoding of each field.
fn fields(mut message: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let mut rest = message;
        let (number, wire) = decode_key(&mut rest).ok()?;
        skip_field(wire, number, &mut rest, Default::default()).ok()?;
        Some((number, message.split_off(..message.len() - rest.len())?))
    })
}

#[cfg(test)]
mod tests {
    use cri_api::v1::HugepageLimit;

    use super::*;

    type Resources = LinuxContainerResources;

    #[test]
    fn only_what_an_update_sets_is_changed() {
        let pages = |size: &str| HugepageLimit::new().with_page_size(size);
        let current = Resources::new()
            .with_cpu_quota(-1)
            .with_cpuset_cpus("0")
            .with_memory_limit_in_bytes(1 << 40)
            .with_hugepage_limits([pages("2MB"), pages("1GB")])
            .with_unified([("a", "1"), ("b", "1")]);
        assert_eq!(merged(&current, Resources::new()).unwrap(), current);
        let change = |it: Resources| it.with_cpu_shares(2).with_hugepage_limits([pages("4MB")]);
        let changes = change(Resources::new()).with_unified([("b", "2")]);
        let expected = change(current.clone()).with_unified([("a", "1"), ("b", "2")]);
        assert_eq!(merged(&current, changes).unwrap(), expected);
    }

    #[test]
    fn fields_of_a_newer_schema_are_merged_like_the_others() {
        // Fields 100 to 103: a number, a text, and numbers of 4 and 8 bytes.
        let (old, new) = (&b"\xa0\x06\x01"[..], &b"\xa0\x06\x02"[..]);
        let others = &b"\xaa\x06\x02hi\xb5\x061234\xb9\x0612345678"[..];
        let parse = |parts: &[&[u8]]| Resources::from_bytes(&parts.concat()).unwrap();
        let merged = merged(&parse(&[others, old]), parse(&[new])).unwrap();
        assert_eq!(merged.to_bytes(), [others, new].concat());
    }
}
