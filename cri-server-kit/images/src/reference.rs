//! Image references such as `busybox` or `registry.example:5000/team/app:1.2@sha256:…`.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use cri_api::{Error, Result};

/// `defaultDomain` in Go's `distribution/reference`, whose rules this module follows.
const DEFAULT_REGISTRY: &str = "docker.io";
/// Its `officialRepoPrefix`.
const OFFICIAL_PREFIX: &str = "library/";
/// Its `RepositoryNameTotalLengthMax`.
const MAX_REPOSITORY_LEN: usize = 255;
const MAX_TAG_LEN: usize = 128;
const MAX_REFERENCE_LEN: usize = 1024;

/// A valid, fully expanded image reference. It has a tag, a digest or both.
///
/// Parsing follows Docker's rules and fails with `InvalidArgument`. Each part holds only characters
/// that need no escaping in a URL. An image id is not a reference, so look for one first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageRef {
    registry: String,
    repository: String,
    tag: Option<String>,
    digest: Option<String>,
}

impl ImageRef {
    /// The registry's host and port, such as `docker.io`.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    /// The path within the registry, such as `library/busybox`.
    pub fn repository(&self) -> &str {
        &self.repository
    }

    /// Registry and repository, such as `docker.io/library/busybox`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.registry, self.repository)
    }

    /// The tag: `latest` if the text had neither tag nor digest.
    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    /// The digest with its algorithm. If there is a tag too, the digest decides what is meant.
    pub fn digest(&self) -> Option<&str> {
        self.digest.as_deref()
    }

    /// `name:tag`, as listed in an image's `repo_tags`.
    pub fn repo_tag(&self) -> Option<String> {
        self.tag().map(|tag| format!("{}:{tag}", self.name()))
    }

    /// `name@digest`, as listed in an image's `repo_digests`.
    pub fn repo_digest(&self) -> Option<String> {
        self.digest().map(|digest| format!("{}@{digest}", self.name()))
    }

    /// The short form that Docker shows, without `docker.io/` and `library/`.
    pub fn familiar(&self) -> String {
        let full = self.to_string();
        let Some(path) = full.strip_prefix("docker.io/") else { return full };
        let short = path.strip_prefix(OFFICIAL_PREFIX).filter(|rest| !rest.contains('/'));
        let short = short.unwrap_or(path);
        // `docker.io/a.b/c` keeps its registry: in `a.b/c`, `a.b` would be parsed as the registry.
        if short.parse::<Self>().is_ok_and(|same| same == *self) { short.to_owned() } else { full }
    }

    /// Sets the digest and keeps any tag.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` unless `digest` is a SHA-256, SHA-384 or SHA-512 digest.
    pub fn with_digest(mut self, digest: &str) -> Result<Self> {
        check_digest(digest)
            .map_err(|why| Error::invalid_argument(format!("bad digest {digest:?}: {why}")))?;
        self.digest = Some(digest.to_owned());
        Ok(self)
    }
}

impl FromStr for ImageRef {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MAX_REFERENCE_LEN {
            let message = format!("bad image reference: longer than {MAX_REFERENCE_LEN} bytes");
            return Err(Error::invalid_argument(message));
        }
        parse(text)
            .map_err(|why| Error::invalid_argument(format!("bad image reference {text:?}: {why}")))
    }
}

impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        self.tag().map_or(Ok(()), |tag| write!(f, ":{tag}"))?;
        self.digest().map_or(Ok(()), |digest| write!(f, "@{digest}"))
    }
}

type Check<T = ()> = std::result::Result<T, &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Check {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn parse(text: &str) -> Check<ImageRef> {
    require(!text.is_empty(), "it is empty")?;
    require(!text.contains("://"), "it must not have a URL scheme")?;
    let hex = text.strip_prefix("sha256:").unwrap_or(text);
    require(!is_hex(hex, 64), "it is an image id, not a name")?;

    let (rest, digest) = text.split_once('@').map_or((text, None), |(rest, d)| (rest, Some(d)));
    let (name, tag) = match rest.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
        _ => (rest, digest.is_none().then_some("latest")),
    };
    let (registry, path) = match name.split_once('/') {
        Some(("index.docker.io", path)) => (DEFAULT_REGISTRY, path),
        Some((first, path)) if names_a_host(first) => (first, path),
        _ => (DEFAULT_REGISTRY, name),
    };
    let is_official = registry == DEFAULT_REGISTRY && !path.contains('/');
    let repository = format!("{}{path}", if is_official { OFFICIAL_PREFIX } else { "" });

    check_registry(registry)?;
    check_repository(&repository)?;
    tag.map_or(Ok(()), check_tag)?;
    digest.map_or(Ok(()), check_digest)?;
    Ok(ImageRef {
        registry: registry.to_owned(),
        repository,
        tag: tag.map(str::to_owned),
        digest: digest.map(str::to_owned),
    })
}

/// Whether the part before the first slash is a registry, by the rule of `splitDockerDomain`.
fn names_a_host(first: &str) -> bool {
    first == "localhost" || first.contains(|c: char| ".:".contains(c) || c.is_ascii_uppercase())
}

fn check_registry(registry: &str) -> Check {
    let host = match registry.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => {
            let is_port = port.bytes().all(|b| b.is_ascii_digit()) && port.parse::<u16>().is_ok();
            require(is_port, "the registry's port is not a number up to 65535")?;
            host
        }
        _ => registry,
    };
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
    };
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    };
    require(is_host, "the registry is not a host name or address")
}

fn check_repository(repository: &str) -> Check {
    require(repository.len() <= MAX_REPOSITORY_LEN, "the repository is over 255 characters")?;
    require(!repository.contains(char::is_uppercase), "the repository must be lower case")?;
    let is_word = |c: char| c.is_ascii_alphanumeric();
    let is_separator =
        |gap: &str| matches!(gap, "." | "_" | "__") || gap.bytes().all(|b| b == b'-');
    let is_component = |component: &str| {
        component.starts_with(is_word)
            && component.ends_with(is_word)
            && component.split(is_word).all(is_separator)
    };
    require(
        repository.split('/').all(is_component),
        "each part of the repository must be letters and digits, joined by '.', '_', '__' or dashes",
    )
}

fn check_tag(tag: &str) -> Check {
    require(
        (1..=MAX_TAG_LEN).contains(&tag.len())
            && !tag.starts_with(['.', '-'])
            && tag.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b)),
        "a tag is 1 to 128 letters, digits, '_', '.' or '-', and starts with neither '.' nor '-'",
    )
}

fn check_digest(digest: &str) -> Check {
    let (hex, len) = match digest.split_once(':') {
        Some(("sha256", hex)) => (hex, 64),
        Some(("sha384", hex)) => (hex, 96),
        Some(("sha512", hex)) => (hex, 128),
        _ => return Err("a digest starts with sha256:, sha384: or sha512:"),
    };
    require(is_hex(hex, len), "the digest is not lower-case hex of the algorithm's length")
}

fn is_hex(text: &str, len: usize) -> bool {
    text.len() == len && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(text: &str) -> String {
        text.replace("DIGEST", &format!("sha256:{}", "ab".repeat(32)))
    }

    #[test]
    fn names_expand_and_shorten_as_in_docker() {
        for (text, full, familiar) in [
            ("busybox", "docker.io/library/busybox:latest", "busybox:latest"),
            ("busybox:1.36", "docker.io/library/busybox:1.36", "busybox:1.36"),
            ("docker.io/busybox", "docker.io/library/busybox:latest", "busybox:latest"),
            ("index.docker.io/a/b:c", "docker.io/a/b:c", "a/b:c"),
            ("library/a/b", "docker.io/library/a/b:latest", "library/a/b:latest"),
            ("docker.io/a.b/c:1", "docker.io/a.b/c:1", "docker.io/a.b/c:1"),
            ("localhost:5000", "docker.io/library/localhost:5000", "localhost:5000"),
            ("localhost/a:1", "localhost/a:1", "localhost/a:1"),
            ("Host/a:V_1", "Host/a:V_1", "Host/a:V_1"),
            ("h:5000/a__b--c", "h:5000/a__b--c:latest", "h:5000/a__b--c:latest"),
            ("[::1]:5000/a:1", "[::1]:5000/a:1", "[::1]:5000/a:1"),
            ("[::1]/a:1", "[::1]/a:1", "[::1]/a:1"),
            ("a@DIGEST", "docker.io/library/a@DIGEST", "a@DIGEST"),
            ("a:1@DIGEST", "docker.io/library/a:1@DIGEST", "a:1@DIGEST"),
        ] {
            let image: ImageRef = expand(text).parse().unwrap();
            assert_eq!(image.to_string(), expand(full));
            assert_eq!(image.familiar(), expand(familiar));
        }
    }

    #[test]
    fn bad_references_name_the_cause() {
        for (text, cause) in [
            ("", "empty"),
            ("https://h.io/a", "scheme"),
            ("DIGEST", "image id"),
            ("BusyBox", "lower case"),
            ("h.io/a/../b", "each part"),
            ("h.io/a//b", "each part"),
            ("h.io/a?b", "each part"),
            ("a___b", "each part"),
            ("a\nb", "each part"),
            ("h.io:99999/a", "port"),
            ("-h.io/a", "host"),
            ("../a", "host"),
            ("a:", "tag"),
            ("a:-x", "tag"),
            ("a@md5:00", "starts with sha256"),
            ("a@sha256:00", "length"),
            (&"a".repeat(256), "255"),
            (&"a".repeat(2000), "1024"),
        ] {
            let error = expand(text).parse::<ImageRef>().unwrap_err();
            assert_eq!(error.kind(), cri_api::ErrorKind::InvalidArgument);
            assert!(error.message().contains(cause), "{text:?}: {error}");
        }
    }

    #[test]
    fn whatever_parses_survives_both_printed_forms() {
        let parts =
            ["a", "b0", "/", "/", ".", ":", "-", "_", "A", "é", "docker.io", "library", "5"];
        let mut random = fastrand::Rng::with_seed(3);
        let mut valid = 0;
        for _ in 0..20_000 {
            let text: String =
                (0..random.usize(1..8)).filter_map(|_| random.choice(parts)).collect();
            let Ok(image) = text.parse::<ImageRef>() else { continue };
            assert_eq!(image.to_string().parse::<ImageRef>().unwrap(), image, "{text}");
            assert_eq!(image.familiar().parse::<ImageRef>().unwrap(), image, "{text}");
            valid += 1;
        }
        assert!(valid > 1000);
    }
}
