//! Choosing credentials for an image, by the rules of the kubelet's `credentialprovider` package.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use cri_api::v1::AuthConfig;
use cri_api::{Error, ErrorKind, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::credentials::{decode_auth, split_address};
use crate::reference::ImageRef;

/// Registry credentials, each for the images that its pattern covers.
///
/// | Pattern | Covers |
/// |---|---|
/// | `registry.example`, `https://registry.example/v1/` | that registry, and not `registry.example:5000` |
/// | `*.example`, `eu-*.registry.example` | hosts with as many labels; `*` never spans a dot |
/// | `registry.example/team` | repositories whose path starts with that text |
/// | `docker.io`, `index.docker.io`, `registry-1.docker.io` | Docker Hub |
///
/// ```
/// let mut keyring = cri_images::Keyring::new();
/// keyring.add_config_json(br#"{"auths": {"*.example": {"username": "me", "password": "p"}}}"#)?;
/// assert_eq!(keyring.lookup(&"eu.example/app".parse()?)[0].username, "me");
/// assert!(keyring.lookup(&"busybox".parse()?).is_empty());
/// # Ok::<(), cri_api::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Keyring(BTreeMap<Pattern, Vec<AuthConfig>>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Pattern {
    server: String,
    path: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    username: String,
    password: String,
    auth: String,
    identitytoken: String,
    registrytoken: String,
}

impl Keyring {
    /// An empty keyring.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the node's own credentials from where the kubelet looks: the first `config.json` in
    /// `root_dir`, the working directory, `~/.docker` or `/.docker`, or else the first `.dockercfg`
    /// in `root_dir`, the working directory, `~` or `/`. Blocks.
    ///
    /// # Errors
    ///
    /// If the file that it finds cannot be read or is not valid.
    pub fn of_node(root_dir: impl AsRef<Path>) -> Result<Self> {
        let near = [root_dir.as_ref(), Path::new(".")];
        let homes: Vec<PathBuf> = std::env::home_dir().into_iter().chain(["/".into()]).collect();
        let files = (near.iter().map(|dir| dir.join("config.json")))
            .chain(homes.iter().map(|home| home.join(".docker/config.json")))
            .chain(near.iter().map(|dir| dir.join(".dockercfg")))
            .chain(homes.iter().map(|home| home.join(".dockercfg")));
        let mut keyring = Self::new();
        if let Some(file) = files.into_iter().find(|file| file.is_file()) {
            keyring.add_file(file)?;
        }
        Ok(keyring)
    }

    /// Adds a Docker `config.json`, or a file of the older kind if its name is `.dockercfg`.
    /// Blocks.
    ///
    /// # Errors
    ///
    /// `NotFound` if it is missing, and `InvalidArgument` if it is not valid.
    pub fn add_file(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let json = fs::read(path).map_err(|error| {
            let is_missing = error.kind() == io::ErrorKind::NotFound;
            let kind = if is_missing { ErrorKind::NotFound } else { ErrorKind::Internal };
            Error::caused_by(kind, format!("cannot read {}", path.display()), error)
        })?;
        let added = match path.ends_with(".dockercfg") {
            true => self.add_dockercfg(&json),
            false => self.add_config_json(&json),
        };
        added.map_err(|error| error.context(path.display()))
    }

    /// Adds an image pull Secret, given a way to look up a key in its data.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` unless it has a valid `.dockerconfigjson` or `.dockercfg`.
    pub fn add_secret<T: AsRef<[u8]>>(&mut self, data: impl Fn(&str) -> Option<T>) -> Result<()> {
        match (data(".dockerconfigjson"), data(".dockercfg")) {
            (Some(json), _) => self.add_config_json(json.as_ref()),
            (None, Some(json)) => self.add_dockercfg(json.as_ref()),
            (None, None) => {
                Err(Error::invalid_argument("it has neither .dockerconfigjson nor .dockercfg"))
            }
        }
    }

    /// Adds the `auths` of a Docker `config.json`. Like the kubelet, it runs no credential helper.
    ///
    /// # Errors
    ///
    /// `InvalidArgument`, which quotes no secret, if it is not valid. Nothing is added then.
    pub fn add_config_json(&mut self, json: &[u8]) -> Result<()> {
        #[derive(Deserialize)]
        struct ConfigJson {
            #[serde(default)]
            auths: BTreeMap<String, Entry>,
        }
        self.add_entries(parse::<ConfigJson>(json)?.auths)
    }

    fn add_dockercfg(&mut self, json: &[u8]) -> Result<()> {
        self.add_entries(parse(json)?)
    }

    fn add_entries(&mut self, entries: BTreeMap<String, Entry>) -> Result<()> {
        let mut valid = Vec::new();
        for (pattern, entry) in entries {
            let auth = entry.into_auth().map_err(|error| error.context(format!("{pattern:?}")))?;
            // Docker leaves an empty entry for a login that a credential helper holds.
            if auth != AuthConfig::new() {
                valid.push((pattern, auth));
            }
        }
        for (pattern, auth) in valid {
            self.add(&pattern, auth);
        }
        Ok(())
    }

    /// Adds credentials for the images that `pattern` covers.
    pub fn add(&mut self, pattern: &str, auth: AuthConfig) {
        self.0.entry(Pattern::new(pattern)).or_default().push(auth);
    }

    /// The credentials to try for `image`, in order: a longer path before a shorter one, a plain
    /// host before a wildcard, and otherwise as they were added.
    pub fn lookup(&self, image: &ImageRef) -> Vec<AuthConfig> {
        let covering = self.0.iter().rev().filter(|(pattern, _)| pattern.covers(image));
        covering.flat_map(|(_, auths)| auths.iter().cloned()).collect()
    }

    /// Whether `pattern` covers `image`. A credential provider's `matchImages` has the same rules.
    pub fn covers(pattern: &str, image: &ImageRef) -> bool {
        Pattern::new(pattern).covers(image)
    }
}

impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Entry {
    fn into_auth(self) -> Result<AuthConfig> {
        let (username, password) = match self.auth.as_str() {
            "" => (self.username, self.password),
            encoded => decode_auth(encoded)?,
        };
        Ok(AuthConfig::new()
            .with_username(username)
            .with_password(password)
            .with_identity_token(self.identitytoken)
            .with_registry_token(self.registrytoken))
    }
}

impl Pattern {
    fn new(text: &str) -> Self {
        let (server, path) = split_address(text);
        // `docker login` writes keys such as `https://index.docker.io/v1/`. The API version is not
        // part of the repository's path.
        let path = match path.split_once('/').unwrap_or((path, "")) {
            ("v1" | "v2", rest) => rest,
            _ => path,
        };
        Self { server, path: path.to_owned() }
    }

    /// The kubelet's `URLsMatch`.
    fn covers(&self, image: &ImageRef) -> bool {
        let (server, _) = split_address(image.registry());
        let (globs, wanted_port) = split_port(&self.server);
        let (labels, port) = split_port(&server);
        let globs = globs.split('.');
        let labels = labels.split('.');
        port == wanted_port
            && globs.clone().count() == labels.clone().count()
            && globs.zip(labels).all(|(glob, label)| glob_matches(glob, label))
            && image.repository().starts_with(&self.path)
    }
}

fn split_port(server: &str) -> (&str, &str) {
    server.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((server, ""))
}

fn glob_matches(glob: &str, label: &str) -> bool {
    let Some((start, rest)) = glob.split_once('*') else { return glob == label };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = label.strip_prefix(start).and_then(|label| label.strip_suffix(end));
    let find_parts = |inner| {
        middle.split('*').try_fold(inner, |rest: &str, part| Some(rest.split_once(part)?.1))
    };
    inner.and_then(find_parts).is_some()
}

/// The parser's own message is left out, because it quotes values.
fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    cri_json::from_slice(json).map_err(|error| {
        let place = match error.line() {
            0 => String::new(),
            line => format!(" (line {line}, column {})", error.column()),
        };
        Error::invalid_argument(format!("it is not a valid Docker config{place}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usernames(keyring: &Keyring, image: &str) -> Vec<String> {
        keyring.lookup(&image.parse().unwrap()).into_iter().map(|auth| auth.username).collect()
    }

    #[test]
    fn patterns_cover_what_they_do_in_the_kubelet() {
        for (pattern, image, expected) in [
            ("https://index.docker.io/v1/", "busybox", true),
            ("docker.io/team", "team/app", true),
            ("registry-1.docker.io", "index.docker.io/team/app", true),
            ("https://index.docker.io/v1/", "r.example/app", false),
            ("r.example:5000", "r.example:5000/app", true),
            ("r.example", "r.example:5000/app", false),
            ("r.example:5000", "r.example/app", false),
            ("r.example", "r.example.other/app", false),
            ("*.example", "eu.example/app", true),
            ("*.example", "a.eu.example/app", false),
            ("r.*", "r.example:5000/app", false),
            ("*.*.example:5", "a.eu.example:5/app", true),
            ("eu-*-x*.example", "eu-west-x1.example/app", true),
            ("eu*ue.example", "eue.example/app", false),
            ("http://r.example/v2/team", "r.example/team/app", true),
            ("r.example/team", "r.example/teammate", true),
            ("r.example/team/", "r.example/teammate", false),
            ("r.example/team", "r.example/other/team", false),
            ("[::1]:5000", "[::1]:5000/app", true),
            ("", "busybox", false),
        ] {
            let covers = Keyring::covers(pattern, &image.parse().unwrap());
            assert_eq!(covers, expected, "{pattern} {image}");
        }
    }

    #[test]
    fn the_most_specific_entry_comes_first() {
        let json = br#"{"Auths": {
            "r.example": {"Username": "wide", "Password": "p"},
            "*.example": {"username": "wild", "password": "p"},
            "https://r.example": {},
            "r.example/team": {"username": "overruled", "auth": "bmFycm93OnA6cQ=="}}}"#;
        let mut keyring = Keyring::new();
        keyring.add_secret(|key| (key == ".dockerconfigjson").then_some(json)).unwrap();
        let older = br#"{"r.example": {"username": "later", "password": "hunter2"}}"#;
        keyring.add_secret(|key| (key == ".dockercfg").then_some(older)).unwrap();
        assert_eq!(usernames(&keyring, "r.example/team/app"), ["narrow", "wide", "later", "wild"]);
        assert!(!format!("{keyring:?}").contains("hunter2"));
    }

    #[test]
    fn a_bad_config_adds_nothing_and_is_not_quoted() {
        let mut keyring = Keyring::new();
        for json in [
            r#"{"auths": {"a.example": "hunter2"}}"#,
            r#"{"auths": {"a.example": {"username": "u"}, "b.example": {"auth": "hunter2"}}}"#,
            r#"{"auths": hunter2"#,
        ] {
            let error = keyring.add_config_json(json.as_bytes()).unwrap_err();
            assert!(!format!("{error:?}").contains("hunter2"), "{error}");
        }
        assert!(usernames(&keyring, "a.example/app").is_empty());
    }

    #[test]
    fn the_root_directory_comes_first_on_a_node() {
        let root = tempfile::tempdir().unwrap();
        let json = "\u{feff}{\"auths\": {\"a.example\": {\"username\": \"node\"}}}\r\n";
        fs::write(root.path().join("config.json"), json).unwrap();
        assert_eq!(usernames(&Keyring::of_node(root.path()).unwrap(), "a.example/app"), ["node"]);
    }
}
