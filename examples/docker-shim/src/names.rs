//! Image names, as CRI clients know them and as Docker stores them.
//!
//! Docker's own mirror setting covers only Docker Hub. So an image is pulled under the mirror's
//! name and then tagged with the name that was asked for. A digest cannot be given another
//! repository, so it is kept as a tag too: `name@sha256:1f…` becomes `name:cri-sha256-1f…`.

use std::collections::BTreeSet;
use std::str::FromStr;

use cri_api::{Error, Result};
use cri_server_kit::image_ref::ImageRef;

const DIGEST_TAG_PREFIX: &str = "cri-sha256-";

/// A registry's host, with any path to put before repositories.
#[derive(Clone, Debug)]
pub struct Mirror(String);

impl FromStr for Mirror {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let host_and_path =
            ["http://", "https://"].iter().find_map(|scheme| url.strip_prefix(scheme));
        let host_and_path = host_and_path.unwrap_or(url).trim_end_matches('/');
        let sample = format!("{host_and_path}/library/image");
        match sample.parse::<ImageRef>() {
            Ok(parsed) if parsed.name() == sample => Ok(Self(host_and_path.into())),
            _ => Err(Error::invalid_argument("expected a URL such as https://mirror.example:5000")),
        }
    }
}

impl Mirror {
    fn holds(&self, image: &ImageRef) -> bool {
        image.name().strip_prefix(&self.0).is_some_and(|rest| rest.starts_with('/'))
    }

    /// The name to pull `image` by, unless it already names the mirror.
    pub fn name_of(&self, image: &ImageRef) -> Option<String> {
        (!self.holds(image)).then(|| format!("{}/{}", self.0, image.repository()))
    }
}

/// The tag that stands for a digest.
pub fn digest_tag(digest: &str) -> Option<String> {
    Some(format!("{DIGEST_TAG_PREFIX}{}", digest.strip_prefix("sha256:")?))
}

/// Docker's short names, such as `busybox:1.36`, with their registry and without `<none>`.
pub fn in_full<'a>(names: impl Iterator<Item = &'a String>) -> BTreeSet<String> {
    names.filter_map(|name| Some(name.parse::<ImageRef>().ok()?.to_string())).collect()
}

/// An image's `repo_tags` and `repo_digests`, from all the names that Docker has for it.
pub fn for_cri(
    names: impl IntoIterator<Item = String>,
    mirror: Option<&Mirror>,
) -> (BTreeSet<String>, BTreeSet<String>) {
    let mut names: Vec<ImageRef> = names.into_iter().filter_map(|it| it.parse().ok()).collect();
    let hex = |name: &ImageRef| Some(name.tag()?.strip_prefix(DIGEST_TAG_PREFIX)?.to_owned());
    let mirrored = names.iter().filter(|name| hex(name).is_some());
    let mirror_names: Vec<_> = mirrored.filter_map(|name| mirror?.name_of(name)).collect();
    names.retain(|name| !mirror_names.contains(&name.name()));

    let mut tags = BTreeSet::new();
    let mut digests = BTreeSet::new();
    for name in names {
        match (name.repo_digest(), hex(&name)) {
            (Some(digest), _) => digests.extend([digest]),
            (None, Some(hex)) => digests.extend([format!("{}@sha256:{hex}", name.name())]),
            (None, None) => tags.extend(name.repo_tag()),
        }
    }
    (tags, digests)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_detour_through_the_mirror_does_not_show() {
        let (mirror, hex) = ("http://mirror:5000/".parse().unwrap(), "1f".repeat(32));
        let names = [
            "busybox:1.36".to_owned(),
            format!("busybox:cri-sha256-{hex}"),
            "mirror:5000/library/busybox:1.36".to_owned(),
            format!("mirror:5000/library/busybox@sha256:{hex}"),
            "mirror:5000/asked/for:v1".to_owned(),
            "<none>:<none>".to_owned(),
        ];
        let (tags, digests) = for_cri(names, Some(&mirror));
        let expected = ["docker.io/library/busybox:1.36", "mirror:5000/asked/for:v1"];
        assert_eq!(Vec::from_iter(tags), expected);
        assert_eq!(Vec::from_iter(digests), [format!("docker.io/library/busybox@sha256:{hex}")]);
    }

    #[test]
    fn a_mirror_must_be_something_docker_takes_for_a_host() {
        for bad in ["", "http://", "ftp://host.example", "nodot", "https://user:pw@host.example"] {
            assert!(bad.parse::<Mirror>().is_err(), "{bad:?}");
        }
        let mirror: Mirror = "https://host.example/cache".parse().unwrap();
        let name = mirror.name_of(&"quay.io/a/b".parse().unwrap());
        assert_eq!(name.unwrap(), "host.example/cache/a/b");
    }
}
