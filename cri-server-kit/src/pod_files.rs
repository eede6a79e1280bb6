//! The files that a runtime supplies to every container of a pod: `/etc/resolv.conf`,
//! `/etc/hostname` and `/etc/hosts`.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cri_api::v1::{ContainerConfig, DnsConfig, Mount, PodSandboxConfig};
use cri_api::{Error, ErrorKind, Result};

use crate::backend::merge::hostname;
use crate::util::unblock;

const NAMES: [&str; 3] = ["hostname", "hosts", "resolv.conf"];

/// One pod's files, kept in a directory that the backend owns and removes.
#[derive(Clone, Debug)]
pub struct PodFiles {
    dir: PathBuf,
}

impl PodFiles {
    /// The files in `dir`, whether or not they have been written.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into() }
    }

    /// Writes the files, readable by every user. The node's own hosts file is copied, as are its
    /// DNS settings and host name if the pod has none. If the future is dropped, the work carries
    /// on.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if the host name or a DNS entry is not one word, or the failure to write.
    pub async fn write(&self, config: &PodSandboxConfig) -> Result<()> {
        let dns = Some(resolv_conf(config.dns_config())?).filter(|text| !text.is_empty());
        let hostname = word("host name", &hostname(config))?.to_owned();
        let dir = self.dir.clone();
        unblock(move || {
            let contents = [Some(hostname + "\n"), None, dns];
            NAMES.into_iter().zip(contents).try_for_each(|(name, content)| {
                write_file(&dir, name, content).map_err(|error| {
                    Error::caused_by(
                        ErrorKind::Internal,
                        format!("cannot write {}", dir.join(name).display()),
                        error,
                    )
                })
            })
        })
        .await
    }

    /// The bind mounts that put the files into a container, less those that its own mounts cover.
    /// They are read-only if its root file system is.
    pub fn mounts(&self, container: &ContainerConfig) -> Vec<Mount> {
        let covered = |path: &Path| {
            container.mounts.iter().any(|mount| Path::new(&mount.container_path) == path)
        };
        NAMES
            .into_iter()
            .filter(|name| !covered(&Path::new("/etc").join(name)))
            .map(|name| {
                Mount::new()
                    .with_container_path(format!("/etc/{name}"))
                    .with_host_path(self.dir.join(name).to_string_lossy())
                    .with_readonly(container.linux().security_context().readonly_rootfs)
                    .with_selinux_relabel(true)
            })
            .collect()
    }
}

/// Renders `dns` in the format of `/etc/resolv.conf`. No settings give an empty text.
///
/// # Errors
///
/// `InvalidArgument` if an entry is not one word, since it would be read as further settings. An
/// option may be several words on one line.
pub fn resolv_conf(dns: &DnsConfig) -> Result<String> {
    let servers = dns.servers.chunks(1).map(|server| ("nameserver", server));
    let lines = [("search", &dns.searches[..])]
        .into_iter()
        .chain(servers)
        .chain([("options", &dns.options[..])]);
    let mut text = String::new();
    for (keyword, values) in lines.filter(|(_, values)| !values.is_empty()) {
        text.push_str(keyword);
        for value in values {
            // The API server does not check options, so manifests have ones such as "ndots:2 edns0".
            let is_separator = |c| keyword == "options" && matches!(c, ' ' | '\t');
            for part in value.split(is_separator).filter(|part| !part.is_empty()) {
                text.extend([" ", word("DNS entry", part)?]);
            }
        }
        text.push('\n');
    }
    Ok(text)
}

fn word<'a>(what: &str, text: &'a str) -> Result<&'a str> {
    if text.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return Err(Error::invalid_argument(format!("the {what} {text:?} is not one word")));
    }
    Ok(text)
}

/// Without `content`, copies the node's file of that name.
fn write_file(dir: &Path, name: &str, content: Option<String>) -> io::Result<()> {
    let content = match content
        .map_or_else(|| fs::read(Path::new("/etc").join(name)), |text| Ok(text.into()))
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        content => content?,
    };
    fs::create_dir_all(dir)?;
    fs::write(dir.join(name), content)?;
    fs::set_permissions(dir.join(name), Permissions::from_mode(0o644))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn files_are_written_and_mounted_unless_covered() {
        let dir = tempfile::tempdir().unwrap();
        let files = PodFiles::new(dir.path().join("etc"));
        let dns = DnsConfig::new()
            .with_servers(["10.0.0.1", "::1"])
            .with_searches(["a", "b"])
            .with_options(["ndots:5"]);
        files
            .write(&PodSandboxConfig::new().with_hostname("web").with_dns_config(dns))
            .await
            .unwrap();

        let container =
            ContainerConfig::new().with_mounts([Mount::new().with_container_path("/etc//hosts")]);
        let seen: Vec<_> = files
            .mounts(&container)
            .into_iter()
            .map(|mount| {
                format!(
                    "{}: {}",
                    mount.container_path,
                    fs::read_to_string(mount.host_path).unwrap()
                )
            })
            .collect();
        let resolver =
            "/etc/resolv.conf: search a b\nnameserver 10.0.0.1\nnameserver ::1\noptions ndots:5\n";
        assert_eq!(seen, ["/etc/hostname: web\n", resolver]);
    }

    #[test]
    fn an_option_may_be_several_words_but_not_several_lines() {
        let render = |option: &str| resolv_conf(&DnsConfig::new().with_options([option]));
        assert_eq!(render("ndots:2  edns0 ").unwrap(), "options ndots:2 edns0\n");
        assert!(render("edns0\nnameserver 10.6.6.6").is_err());
    }

    #[test]
    fn an_entry_cannot_add_a_line() {
        let error =
            resolv_conf(&DnsConfig::new().with_searches(["a\nnameserver 10.6.6.6"])).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    }
}
