//! The servers to ask for a registry's images, from the options and containerd's `hosts.toml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use cri_api::{Error, Result};
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

use super::loopback;
use super::options::RegistryOptions;
use super::tls::TlsFiles;
use crate::credentials::is_same_server;
use crate::util::failed;

/// Stands in for every registry that has no directory of its own.
const DEFAULT_DIR: &str = "_default";

pub struct Host {
    /// The API's root, which usually ends in `/v2`.
    pub root: Url,
    pub role: Role,
    /// Whether it is trusted to say what a tag means.
    pub can_resolve: bool,
    pub can_pull: bool,
    pub tls: TlsFiles,
    pub headers: HeaderMap,
    pub dial_timeout: Option<Duration>,
}

/// Decides which credentials a host is shown, beside those that name it as their server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Gets credentials that name the image's registry, or no server.
    Registry,
    /// The server of `--registry-mirror`. It gets credentials that name no server.
    Substitute,
    /// Gets no other credentials.
    Mirror,
}

/// In the order in which to try them. Blocks.
pub fn hosts(options: &RegistryOptions, registry: &str) -> Result<Vec<Host>> {
    let server = if registry == "docker.io" { "registry-1.docker.io" } else { registry };
    let direct = || {
        let is_insecure = options.insecure.iter().any(|it| it == registry);
        let scheme = if is_insecure || loopback::lacks_tls(registry) { "http" } else { "https" };
        format!("{scheme}://{server}")
    };
    let dir = options.hosts_dir.as_deref().map(|it| find_dir(it, registry)).transpose()?.flatten();
    if let Some(dir) = &dir {
        let file = dir.join("hosts.toml");
        match fs::read_to_string(&file) {
            Ok(text) if !text.is_empty() => {
                return parse(&text, dir, &direct()).map_err(|error| error.context(file.display()));
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(failed("read", &file)(error));
            }
            _ => {}
        }
    }
    if let Some(mirror) = &options.mirror {
        return Ok(vec![Host::new(mirror_root(mirror)?, Role::Substitute)]);
    }
    let mut host = Host::new(api_root(&direct(), false)?, Role::Registry);
    if let Some(dir) = &dir {
        host.tls = TlsFiles::in_docker_layout(dir).map_err(failed("read", dir))?;
    }
    Ok(vec![host])
}

pub fn mirror_root(url: &str) -> Result<Url> {
    api_root(url, false).ok().filter(|_| url.contains("://")).ok_or_else(|| {
        Error::invalid_argument(
            "the registry mirror must be an http:// or https:// URL without credentials or a query",
        )
    })
}

/// containerd's `hostPaths`.
fn find_dir(root: &Path, registry: &str) -> Result<Option<PathBuf>> {
    let portable = registry.rsplit_once(':').map(|(host, port)| format!("{host}_{port}_"));
    for name in portable.as_deref().into_iter().chain([registry, DEFAULT_DIR]) {
        let dir = root.join(name);
        if dir.try_exists().map_err(failed("read", &dir))? {
            return Ok(Some(dir));
        }
    }
    Ok(None)
}

/// The URL is not quoted in the error, since it may hold a password.
fn api_root(server: &str, override_path: bool) -> Result<Url> {
    let scheme = if server.contains("://") { "" } else { "https://" };
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && (url.password(), url.query(), url.fragment()) == (None, None, None)
    };
    let mut url =
        Url::parse(&format!("{scheme}{server}")).ok().filter(is_plain).ok_or_else(|| {
            Error::invalid_argument(
                "a server must be an HTTP(S) URL without credentials or a query",
            )
        })?;
    let path = url.path().trim_end_matches('/');
    let version = if override_path || path.ends_with("/v2") { "" } else { "/v2" };
    url.set_path(&format!("{path}{version}"));
    Ok(url)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    capabilities: Vec<String>,
    ca: Option<OneOrMore<PathBuf>>,
    client: Option<OneOrMore<ClientFiles>>,
    skip_verify: bool,
    header: BTreeMap<String, OneOrMore<String>>,
    override_path: bool,
    dial_timeout: Option<String>,
    /// Not a containerd key. containerd sends a pull's credentials to every mirror; here only to
    /// those that set this.
    forward_credentials: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list")]
enum OneOrMore<T> {
    More(Vec<T>),
    One(T),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum ClientFiles {
    Together(PathBuf),
    Apart(PathBuf, PathBuf),
}

impl<T> OneOrMore<T> {
    fn into_vec(self) -> Vec<T> {
        match self {
            Self::More(all) => all,
            Self::One(only) => vec![only],
        }
    }
}

fn parse(text: &str, dir: &Path, direct: &str) -> Result<Vec<Host>> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Servers {
        server: String,
        host: toml::Table,
    }
    // The error's own text quotes the line, which may hold an `authorization` header.
    let invalid = |error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before.map(|before| format!("line {}: ", before.split('\n').count()));
        Error::invalid_argument(format!("{}{}", line.unwrap_or_default(), error.message()))
    };
    let Servers { server, host: mirrors } = toml::from_str(text).map_err(invalid)?;
    let mut hosts = Vec::new();
    for (url, settings) in mirrors {
        let role = if is_same_server(&url, direct) { Role::Registry } else { Role::Mirror };
        hosts.push(Host::configured(&url, role, settings.try_into().map_err(invalid)?, dir)?);
    }
    let mut settings: Settings = toml::from_str(text).map_err(invalid)?;
    settings.override_path &= !server.is_empty();
    let server = if server.is_empty() { direct } else { &server };
    // A `server` in `_default` stands for every registry, so it counts as a mirror and gets no
    // credentials.
    let is_mirror = dir.ends_with(DEFAULT_DIR) && !is_same_server(server, direct);
    let role = if is_mirror { Role::Mirror } else { Role::Registry };
    hosts.push(Host::configured(server, role, settings, dir)?);
    Ok(hosts)
}

impl Host {
    fn new(root: Url, role: Role) -> Self {
        Self {
            root,
            role,
            can_resolve: true,
            can_pull: true,
            tls: TlsFiles::default(),
            headers: HeaderMap::new(),
            dial_timeout: None,
        }
    }

    fn configured(url: &str, role: Role, settings: Settings, dir: &Path) -> Result<Self> {
        let role = if settings.forward_credentials { Role::Registry } else { role };
        let mut host = Self::new(api_root(url, settings.override_path)?, role);
        host.can_resolve = settings.capabilities.is_empty();
        host.can_pull = settings.capabilities.is_empty();
        for capability in &settings.capabilities {
            match capability.to_ascii_lowercase().as_str() {
                "resolve" => host.can_resolve = true,
                "pull" => host.can_pull = true,
                "push" | "referrers" => {}
                _ => {
                    return Err(Error::invalid_argument(format!(
                        "unknown capability {capability:?}"
                    )));
                }
            }
        }
        host.tls.skip_verify = settings.skip_verify;
        for file in settings.ca.into_iter().flat_map(OneOrMore::into_vec) {
            host.tls.authorities.push(dir.join(file));
        }
        for files in settings.client.into_iter().flat_map(OneOrMore::into_vec) {
            let (certificate, key) = match &files {
                ClientFiles::Apart(certificate, key) if key != Path::new("") => (certificate, key),
                ClientFiles::Apart(both, _) | ClientFiles::Together(both) => (both, both),
            };
            host.tls.clients.push((dir.join(certificate), dir.join(key)));
        }
        for (name, values) in settings.header {
            let invalid = || Error::invalid_argument(format!("the header {name:?} is not valid"));
            for value in values.into_vec() {
                let mut value = HeaderValue::try_from(value).map_err(|_| invalid())?;
                value.set_sensitive(true);
                host.headers.append(HeaderName::try_from(&name).map_err(|_| invalid())?, value);
            }
        }
        host.dial_timeout = settings.dial_timeout.as_deref().map(parse_duration).transpose()?;
        Ok(host)
    }
}

fn parse_duration(text: &str) -> Result<Duration> {
    let duration = text.parse::<jiff::SignedDuration>().ok().and_then(|it| it.try_into().ok());
    duration.ok_or_else(|| Error::invalid_argument(format!("{text:?} is not a duration")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(dir: &str, text: &str, registry: &str) -> Result<Vec<Host>> {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join(dir)).unwrap();
        fs::write(root.path().join(dir).join("hosts.toml"), text).unwrap();
        hosts(&RegistryOptions::new().hosts_dir(root.path()), registry)
    }

    fn summary(hosts: &[Host]) -> Vec<(&str, Role)> {
        hosts.iter().map(|host| (host.root.as_str(), host.role)).collect()
    }

    #[test]
    fn mirrors_keep_their_order_and_settings() {
        let text = "\u{feff}ca = '/own.pem'\r\n
            [host.'https://z.example/cache/']
              capabilities = ['Pull']
              ca = ['a.pem', '/b.pem']
              client = [['/c.crt', '/c.key'], ['/d.pem', ''], '/e.pem']
              dial_timeout = '1m30s'
              [host.'https://z.example/cache/'.header]
                x-one = ['1', '2']
            [host.'a.example:5000/v2/proxy']
              override_path = true
              skip_verify = true
              forward_credentials = true";
        let hosts = read("docker.io", text, "docker.io").unwrap();
        let expected = [
            ("https://z.example/cache/v2", Role::Mirror),
            ("https://a.example:5000/v2/proxy", Role::Registry),
            ("https://registry-1.docker.io/v2", Role::Registry),
        ];
        assert_eq!(summary(&hosts), expected);
        let first = &hosts[0];
        assert!(first.can_pull && !first.can_resolve && hosts[1].can_resolve);
        assert!(first.tls.authorities[0].ends_with("docker.io/a.pem") && hosts[1].tls.skip_verify);
        let keys: Vec<_> = first.tls.clients.iter().map(|(_, key)| key.to_str().unwrap()).collect();
        assert_eq!(keys, ["/c.key", "/d.pem", "/e.pem"]);
        assert_eq!((first.headers.len(), first.dial_timeout), (2, Some(Duration::from_secs(90))));
        assert_eq!(hosts[2].tls.authorities, [Path::new("/own.pem")]);
    }

    #[test]
    fn a_registry_finds_its_directory_or_the_default() {
        for (dir, root, role) in [
            ("r.example:5", "http://s.example/v2", Role::Registry),
            ("r.example_5_", "http://s.example/v2", Role::Registry),
            ("_default", "http://s.example/v2", Role::Mirror),
            ("r.example", "https://r.example:5/v2", Role::Registry),
        ] {
            let hosts = read(dir, "server = 'http://s.example'", "r.example:5").unwrap();
            assert_eq!(summary(&hosts), [(root, role)], "{dir}");
        }
    }

    #[test]
    fn a_bad_file_is_named_and_not_quoted() {
        for (text, cause) in [
            ("\n[header]\nauthorization = Basic hunter2", "line 3"),
            ("server = 'https://me:hunter2@s.example'", "without credentials"),
            ("[host.a]\ncapabilities = ['fetch']", "\"fetch\""),
            ("[host.a]\nca = 5", "a string or a list"),
            ("[host.a.header]\nauthorization = \"hunter2\\n\"", "authorization"),
            ("dial_timeout = 'soon'", "duration"),
        ] {
            let error = read("r.example", text, "r.example").err().unwrap().to_string();
            assert!(error.contains("hosts.toml") && error.contains(cause), "{cause}: {error}");
            assert!(!error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn one_mirror_replaces_every_registry() {
        let mirrored = |url| hosts(&RegistryOptions::new().mirror(url), "a.example");
        for url in ["http://m.example/x", "http://m.example/x/", "http://m.example/x/v2/"] {
            let expected = [("http://m.example/x/v2", Role::Substitute)];
            assert_eq!(summary(&mirrored(url).unwrap()), expected);
        }
        for bad in ["m.example:5000", "ftp://m.example", "https://user:hunter2@m.example"] {
            let error = mirrored(bad).err().unwrap();
            assert!(error.message().contains("mirror") && !error.message().contains("hunter2"));
        }
    }
}
