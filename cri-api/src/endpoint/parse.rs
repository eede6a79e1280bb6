//! Reading an endpoint from text.

use std::path::Path;
use std::str::FromStr;

use super::Endpoint;
use crate::error::Error;

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let refuse = |why: &str| Err(Error::invalid_argument(format!("endpoint {text:?} {why}")));
        let trimmed = text.trim();
        let path = match trimmed.split_once(':') {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("unix") => {
                match rest.strip_prefix("//") {
                    // In `unix://run/x.sock`, Go reads `run` as a host and dials `/x.sock`. The
                    // user may have meant `/run/x.sock` or a relative path, so refuse it.
                    Some(path) if !path.is_empty() && !path.starts_with(['/', '.']) => {
                        return refuse(&format!("lacks a slash: write unix:///{path}"));
                    }
                    path => path.unwrap_or(rest),
                }
            }
            Some((scheme, rest)) if rest.starts_with("//") && !scheme.contains('/') => {
                return refuse("is not a Unix socket: give a path or a unix:// URL");
            }
            Some(_) if is_host_and_port(trimmed) => {
                return refuse(
                    "is a TCP address (host:port), not a Unix socket: give a path or a unix:// URL",
                );
            }
            _ => trimmed,
        };
        if path.is_empty() {
            return refuse("names no socket: give a path or a unix:// URL");
        }
        if path.contains('\0') {
            return refuse("contains a NUL byte");
        }
        Ok(Path::new(path).into())
    }
}

/// Whether `text` looks like `host:1234`. A socket file with such a name can be given as
/// `./host:1234`.
fn is_host_and_port(text: &str) -> bool {
    let address = text.trim_end_matches('/');
    let port = address.rsplit_once(':').map_or("", |(_, port)| port);
    !address.contains('/') && !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit())
}

impl TryFrom<&str> for Endpoint {
    type Error = Error;

    fn try_from(text: &str) -> Result<Self, Error> {
        text.parse()
    }
}

impl TryFrom<&String> for Endpoint {
    type Error = Error;

    fn try_from(text: &String) -> Result<Self, Error> {
        text.parse()
    }
}

impl TryFrom<String> for Endpoint {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}
