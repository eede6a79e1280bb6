//! The URLs of HTTP probes and hooks, read as Go's `net/url` reads them.
//!
//! URL crates follow either browsers or RFC 3986 to the letter. Both would ask a pod for another
//! path than the kubelet does, or refuse a `Location` that it follows.

use std::fmt;

use anyhow::{Context, Result, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

/// What Go's `shouldEscape` leaves alone in a path, besides letters and digits.
const PLAIN: &[u8] = b"-_.~$&+,/:;=@";
/// What `validEncoded` allows as well, in a path that needs no other escape.
const TOLERATED: &[u8] = b"!'()*[]%";
const ESCAPED: &AsciiSet = &{
    let mut set = NON_ALPHANUMERIC.remove(b'/');
    let mut index = 0;
    while index < PLAIN.len() {
        set = set.remove(PLAIN[index]);
        index += 1;
    }
    set
};

#[derive(Clone)]
pub(super) struct Url {
    pub scheme: String,
    /// The host, with the port if one is written.
    pub authority: String,
    path: String,
    query: Option<String>,
}

/// A URL whose leading parts may be missing.
struct Reference<'a> {
    scheme: Option<&'a str>,
    authority: Option<&'a str>,
    path: String,
    query: Option<&'a str>,
}

impl Url {
    /// The kubelet's `formatURL`: `target` is read as a URL, or failing that taken as a plain path.
    pub(super) fn new(scheme: &str, host: &str, port: u16, target: &str) -> Self {
        let (path, query) = match Reference::parse(target) {
            Ok(reference) => (reference.path, reference.query.map(Into::into)),
            Err(_) => (percent_encode(target.as_bytes(), ESCAPED).to_string(), None),
        };
        let path = if path.starts_with('/') { path } else { format!("/{path}") };
        Self { scheme: scheme.to_lowercase(), authority: authority(host, port), path, query }
    }

    /// Where a `Location` leads from here, and whether it names a scheme.
    pub(super) fn join(&self, location: &str) -> Result<(Self, bool)> {
        let Reference { scheme, authority, path, query } = Reference::parse(location)?;
        let mut next = self.clone();
        let is_elsewhere = scheme.is_some() || authority.is_some();
        if is_elsewhere {
            next.scheme = scheme.unwrap_or(&self.scheme).to_lowercase();
            next.authority = authority.unwrap_or_default().into();
        }
        if is_elsewhere || !path.is_empty() || query.is_some() {
            next.query = query.map(Into::into);
        }
        if is_elsewhere || path.starts_with('/') {
            next.path = without_dot_segments(&path);
        } else if !path.is_empty() {
            let (directory, _) = self.path.rsplit_once('/').unwrap_or_default();
            next.path = without_dot_segments(&format!("{directory}/{path}"));
        }
        Ok((next, scheme.is_some()))
    }

    pub(super) fn host(&self) -> &str {
        split_port(&self.authority).0.trim_matches(['[', ']'])
    }

    pub(super) fn port(&self) -> Result<u16> {
        match split_port(&self.authority).1 {
            "" => Ok(if self.is_tls() { 443 } else { 80 }),
            digits => digits.parse().context("the port is out of range"),
        }
    }

    pub(super) fn is_tls(&self) -> bool {
        self.scheme == "https"
    }

    /// What the request line asks for.
    pub(super) fn target(&self) -> String {
        self.query.as_ref().map_or(self.path.clone(), |query| format!("{}?{query}", self.path))
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.authority, self.target())
    }
}

impl<'a> Reference<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let text = text.split_once('#').map_or(text, |(before, _)| before);
        ensure!(!text.contains(|c: char| c.is_ascii_control()), "it holds a control character");
        let (text, query) = text.split_once('?').map_or((text, None), |(a, b)| (a, Some(b)));
        let (scheme, rest) = match text.split_once(':').filter(|(start, _)| !start.contains('/')) {
            Some((scheme, rest)) => (Some(scheme), rest),
            None => (None, text),
        };
        ensure!(scheme.is_none_or(is_scheme), "its first segment holds a colon");
        let has_authority =
            rest.starts_with("//") && (scheme.is_some() || !rest.starts_with("///"));
        let (authority, path) = if has_authority {
            let rest = &rest[2..];
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            (authority.rsplit('@').next(), path)
        } else {
            (None, rest)
        };
        if let Some(authority) = authority {
            let is_number = split_port(authority).1.bytes().all(|byte| byte.is_ascii_digit());
            ensure!(is_number && !authority.contains(' '), "its host or port is not valid");
        }
        Ok(Self { scheme, authority, path: escaped(path)?, query })
    }
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}

/// Go's `EscapedPath`.
fn escaped(path: &str) -> Result<String> {
    let is_hex = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    ensure!(path.split('%').skip(1).all(is_hex), "a percent sign starts no escape");
    let is_kept = |b: u8| b.is_ascii_alphanumeric() || PLAIN.contains(&b) || TOLERATED.contains(&b);
    if path.bytes().all(is_kept) {
        return Ok(path.into());
    }
    Ok(percent_encode(&Vec::from_iter(percent_decode_str(path)), ESCAPED).to_string())
}

/// RFC 3986, section 5.2.4.
fn without_dot_segments(path: &str) -> String {
    let mut kept = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => _ = kept.pop(),
            _ => kept.push(segment),
        }
    }
    if path.ends_with("/.") || path.ends_with("/..") {
        kept.push("");
    }
    format!("/{}", kept.join("/"))
}

fn split_port(authority: &str) -> (&str, &str) {
    authority.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((authority, ""))
}

pub(super) fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_sent_as_the_kubelet_sends_them() {
        for (path, expected) in [
            ("", "/"),
            ("healthz", "/healthz"),
            ("?full=1", "/?full=1"),
            ("/a b/é?x=[1]#part", "/a%20b/%C3%A9?x=[1]"),
            ("/a%2Fb/(c)", "/a%2Fb/(c)"),
            ("/a%2Fb/(c) ", "/a/b/%28c%29%20"),
            ("/100%?x", "/100%25%3Fx"),
            ("/a/../b", "/a/../b"),
            ("//host/ready", "/ready"),
            ("http://localhost:1/ready", "/ready"),
            ("/ready\r\n", "/ready%0D%0A"),
        ] {
            assert_eq!(Url::new("HTTP", "::1", 80, path).target(), expected, "{path}");
        }
    }

    #[test]
    fn locations_are_resolved() {
        let base = Url::new("http", "a", 81, "/b/c/d?q");
        for (location, expected) in [
            ("g", "http://a:81/b/c/g"),
            ("../g?x", "http://a:81/b/g?x"),
            ("../../../g/.", "http://a:81/g/"),
            ("?y", "http://a:81/b/c/d?y"),
            ("#s", "http://a:81/b/c/d?q"),
            ("/log in", "http://a:81/log%20in"),
            ("//g", "http://g/"),
            ("HTTPS://me@[::1]:1/x", "https://[::1]:1/x"),
        ] {
            assert_eq!(base.join(location).unwrap().0.to_string(), expected, "{location}");
        }
        for location in ["/100%", "1:2", "http://a:port/"] {
            assert!(base.join(location).is_err(), "{location}");
        }
    }
}
