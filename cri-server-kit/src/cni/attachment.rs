//! The durable record of one sandbox's place on the network.

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use cri_api::{Error, ErrorKind, Result, SandboxId};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::config::{INTERFACE, Network, Object};
use super::result::AddResult;
use crate::boot::boot_id;
use crate::util::unblock;

const FORMAT: u64 = 1;

#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Attachment {
    format: u64,
    pub network: Network,
    args: String,
    pub capabilities: Object,
    netns: Option<(PathBuf, Identity)>,
    /// The output of the last plugin that succeeded.
    pub result: Option<Value>,
    /// The index of the plugin whose ADD failed.
    pub failed_at: Option<usize>,
    pub failed_dels: u32,
}

/// Identifies the network namespace that ADD ran in. The path alone does not: after a process
/// exits, its `/proc/PID/ns/net` can come to name another process's namespace.
#[derive(Debug, Deserialize, PartialEq, Serialize)]
struct Identity {
    boot: String,
    device: u64,
    inode: u64,
}

impl Identity {
    async fn of(netns: PathBuf) -> Result<Self> {
        unblock(move || {
            let file = fs::metadata(&netns)
                .map_err(|error| failed("open network namespace", &netns, error))?;
            Ok(Self { boot: boot_id().into(), device: file.dev(), inode: file.ino() })
        })
        .await
    }
}

impl Attachment {
    pub fn new(network: Network, args: String, capabilities: Object) -> Self {
        Self {
            format: FORMAT,
            network,
            args,
            capabilities,
            netns: None,
            result: None,
            failed_at: None,
            failed_dels: 0,
        }
    }

    pub async fn enter(&mut self, netns: PathBuf) -> Result<()> {
        self.netns = Some((netns.clone(), Identity::of(netns).await?));
        Ok(())
    }

    pub fn is_from_this_boot(&self) -> bool {
        self.netns.as_ref().is_some_and(|(_, identity)| identity.boot == boot_id())
    }

    /// A record that cannot be parsed is `DataLoss`.
    pub async fn load(file: &Path) -> Result<Option<Self>> {
        let text = match tokio::fs::read(file).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(|error| failed("read", file, error))?,
        };
        let damaged = |error| {
            Error::caused_by(ErrorKind::DataLoss, format!("{} is damaged", file.display()), error)
        };
        let record: Value = serde_json::from_slice(&text).map_err(damaged)?;
        if let Some(format) = record["format"].as_u64().filter(|format| *format > FORMAT) {
            return Err(Error::failed_precondition(format!(
                "{} has format version {format}, and this runtime reads only {FORMAT}",
                file.display()
            )));
        }
        serde_json::from_value(record).map(Some).map_err(damaged)
    }

    pub async fn save(&self, file: &Path) -> Result<()> {
        let text = serde_json::to_vec(self).map_err(io::Error::other)?;
        let file = file.to_owned();
        unblock(move || {
            file.parent()
                .map_or(Ok(()), |dir| DirBuilder::new().recursive(true).mode(0o700).create(dir))
                .and_then(|()| cri_fs::Replace::new().sync(false).write(&file, &text))
                .map_err(|error| failed("write", &file, error))
        })
        .await
    }

    /// The `CNI_*` variables for a plugin. `CNI_NETNS` is empty once the namespace is gone, which
    /// the CNI spec allows for DEL.
    pub async fn environment(&self, id: &SandboxId) -> [(&'static str, OsString); 4] {
        let netns = match &self.netns {
            Some((path, was)) if Identity::of(path.clone()).await.is_ok_and(|is| is == *was) => {
                path.into()
            }
            _ => OsString::new(),
        };
        [
            ("CNI_CONTAINERID", id.as_str().into()),
            ("CNI_NETNS", netns),
            ("CNI_IFNAME", INTERFACE.into()),
            ("CNI_ARGS", self.args.as_str().into()),
        ]
    }

    pub fn addresses(&self) -> Result<Vec<IpAddr>> {
        let addresses = addresses_in(self.result.as_ref().unwrap_or(&Value::Null));
        let addresses = addresses.map_err(|error| {
            Error::internal(format!("CNI network {:?}: {}", self.network.name, error.message()))
        })?;
        if addresses.is_empty() {
            return Err(Error::internal(format!(
                "CNI network {:?} gave {INTERFACE} no address",
                self.network.name
            )));
        }
        Ok(addresses)
    }
}

fn addresses_in(result: &Value) -> Result<Vec<IpAddr>> {
    let mut addresses: Vec<_> =
        AddResult::parse(result)?.pod_ips().map(|ip| ip.address.0).collect();
    // Like containerd, make the first IPv4 address the pod's primary one.
    if let Some(first_v4) = addresses.iter().position(IpAddr::is_ipv4) {
        addresses[..=first_v4].rotate_right(1);
    }
    Ok(addresses)
}

fn failed(verb: &str, path: &Path, error: io::Error) -> Error {
    Error::caused_by(ErrorKind::Internal, format!("cannot {verb} {}", path.display()), error)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn addresses_are_those_of_the_pod_interface_with_ipv4_first() {
        let texts = |result| {
            addresses_in(&result).unwrap().iter().map(IpAddr::to_string).collect::<Vec<_>>()
        };
        let dual_stack = json!({
            "interfaces": [{"name": "cni0"}, {"name": "eth0"}],
            "ips": [
                {"interface": 0, "address": "10.0.0.1/24"},
                {"interface": 1, "address": "fd00::2/64"},
                {"interface": 1, "address": "10.0.0.2/24"},
                {"interface": 7, "address": "10.0.0.3/24"},
            ],
        });
        assert_eq!(texts(dual_stack), ["10.0.0.2", "fd00::2"]);
        assert_eq!(texts(json!({"ip4": {"ip": "10.1.0.5/16"}})), ["10.1.0.5"]);
        assert_eq!(texts(json!({"IPs": [{"Address": "10.1.0.6/16"}], "ip4": null})), ["10.1.0.6"]);
        assert!(texts(Value::Null).is_empty());
        assert!(addresses_in(&json!({"ips": [4]})).is_err());
    }
}
