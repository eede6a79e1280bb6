//! The credentials of one pull, and which server may see them.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use cri_api::v1::AuthConfig;
use cri_api::{Error, Result};

/// What a pull's `AuthConfig` gives to log in with. `Debug` shows no secret.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Credentials {
    /// Nothing.
    Anonymous,
    /// For basic auth, at the registry or at its token service.
    Password {
        /// The account's name.
        username: String,
        /// Its password.
        password: String,
    },
    /// An OAuth refresh token, which is exchanged at the registry's token service.
    IdentityToken(String),
    /// A bearer token, which is sent to the registry as it is.
    RegistryToken(String),
}

impl Credentials {
    /// What `server`, a `HOST[:PORT]`, a URL or an image's full name, may be shown: nothing if the
    /// `server_address` of `auth` names another. Docker Hub's several names count as one.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if the field `auth` is not `user:password` in base64.
    pub fn for_server(auth: &AuthConfig, server: &str) -> Result<Self> {
        Ok(if !auth.server_address.is_empty() && !is_same_server(&auth.server_address, server) {
            Self::Anonymous
        } else if !auth.registry_token.is_empty() {
            Self::RegistryToken(auth.registry_token.clone())
        } else if !auth.identity_token.is_empty() {
            Self::IdentityToken(auth.identity_token.clone())
        } else if !auth.username.is_empty() {
            Self::Password { username: auth.username.clone(), password: auth.password.clone() }
        } else if !auth.auth.is_empty() {
            let (username, password) = decode_auth(&auth.auth)?;
            Self::Password { username, password }
        } else {
            Self::Anonymous
        })
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Anonymous => "Anonymous",
            Self::Password { .. } => "Password(..)",
            Self::IdentityToken(_) => "IdentityToken(..)",
            Self::RegistryToken(_) => "RegistryToken(..)",
        })
    }
}

/// Decodes the base64 `user:password` of a Docker config. Like the kubelet, it accepts missing
/// padding, and the line breaks that `base64` prints.
pub(crate) fn decode_auth(encoded: &str) -> Result<(String, String)> {
    let encoded: String = encoded.split_ascii_whitespace().collect();
    let bytes = STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok();
    let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
    let pair = text.as_deref().and_then(|text| text.split_once(':'));
    pair.map(|(username, password)| (username.to_owned(), password.to_owned()))
        .ok_or_else(|| Error::invalid_argument("`auth` is not user:password in base64"))
}

pub(crate) fn is_same_server(one: &str, other: &str) -> bool {
    split_address(one).0 == split_address(other).0
}

/// Splits a host, a URL or an image's name into `HOST[:PORT]`, in one spelling, and the path.
pub(crate) fn split_address(address: &str) -> (String, &str) {
    let (scheme, place) = address.split_once("://").unwrap_or(("https", address));
    let (server, path) = place.split_once('/').unwrap_or((place, ""));
    let server = server.to_ascii_lowercase();
    let default_port = if scheme == "http" { ":80" } else { ":443" };
    let server = match server.strip_suffix(default_port).unwrap_or(&server) {
        "index.docker.io" | "registry-1.docker.io" => "docker.io",
        server => server,
    };
    (server.to_owned(), path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_address_matches_in_each_of_its_spellings() {
        assert!(is_same_server("https://index.docker.io/v1/", "https://registry-1.docker.io"));
        assert!(is_same_server("https://index.docker.io/v1/", "docker.io/library/app"));
        assert!(is_same_server("Registry.example:443", "https://registry.example/v2/"));
        assert!(!is_same_server("registry.example:5000", "https://registry.example"));
        assert!(!is_same_server("docker.io", "https://mirror.example"));
    }

    #[test]
    fn encoded_credentials_are_split_and_never_echoed() {
        let read = |text| Credentials::for_server(&AuthConfig::new().with_auth(text), "a.example");
        let expected = Credentials::Password { username: "me".into(), password: "a:bc".into() };
        for text in ["bWU6YTpiYw==", "bWU6YTpiYw", "bWU6\nYTpiYw==\n"] {
            assert_eq!(read(text).unwrap(), expected);
        }
        assert!(!read("secret").unwrap_err().message().contains("secret"));
        assert_eq!(format!("{expected:?}"), "Password(..)");
    }
}
