//! The credentials of one pull. They are never stored or shared with another.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cri_api::v1::AuthConfig;
use cri_api::{Error, Result};
use reqwest::Url;

pub enum Credentials {
    Anonymous,
    Password {
        user: String,
        password: String,
    },
    /// Exchanged at the registry's token service.
    RefreshToken(String),
    /// Sent to the registry as it is.
    AccessToken(String),
}

impl Credentials {
    /// Credentials that name another server are not shown to this one.
    pub fn for_server(auth: &AuthConfig, server: &Url) -> Result<Self> {
        Ok(if !auth.server_address.is_empty() && !is_same_server(&auth.server_address, server) {
            Self::Anonymous
        } else if !auth.registry_token.is_empty() {
            Self::AccessToken(auth.registry_token.clone())
        } else if !auth.identity_token.is_empty() {
            Self::RefreshToken(auth.identity_token.clone())
        } else if !auth.username.is_empty() {
            Self::Password { user: auth.username.clone(), password: auth.password.clone() }
        } else if !auth.auth.is_empty() {
            let text =
                STANDARD.decode(&auth.auth).ok().and_then(|text| String::from_utf8(text).ok());
            let (user, password) =
                text.as_deref().and_then(|text| text.split_once(':')).ok_or_else(|| {
                    Error::invalid_argument("the pull's `auth` is not user:password in base64")
                })?;
            Self::Password { user: user.to_owned(), password: password.to_owned() }
        } else {
            Self::Anonymous
        })
    }
}

/// `address` is a host or a URL, as in Docker's `config.json`.
fn is_same_server(address: &str, server: &Url) -> bool {
    let location = address.split_once("://").map_or(address, |(_, location)| location);
    let Ok(address) = Url::parse(&format!("{}://{location}", server.scheme())) else {
        return false;
    };
    let is_docker_hub = |url: &Url| {
        matches!(url.host_str(), Some("docker.io" | "index.docker.io" | "registry-1.docker.io"))
    };
    address.origin() == server.origin() || (is_docker_hub(&address) && is_docker_hub(server))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_address_matches_in_each_of_its_spellings() {
        let same = |address, server| is_same_server(address, &Url::parse(server).unwrap());
        assert!(same("https://index.docker.io/v1/", "https://registry-1.docker.io"));
        assert!(same("Registry.example:443", "https://registry.example/v2/"));
        assert!(!same("registry.example:5000", "https://registry.example"));
        assert!(!same("docker.io", "https://mirror.example"));
    }
}
