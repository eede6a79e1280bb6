//! A machine's network. CNI makes `eth0` in a network namespace as for any pod. QEMU runs in that
//! namespace, `tc` passes every frame between `eth0` and QEMU's tap device, and the guest takes on
//! the addresses and routes of `eth0`. Kata Containers calls this the `tcfilter` model.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use cri_api::{Error, Result};
use cri_server_kit::backend::Sandbox;
use cri_server_kit::cni::Cni;
use cri_server_kit::netns;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::process::Command;
use vm_shim::setup::{Interface, Route};

pub const TAP: &str = "tap0";

/// The path of the pod's network namespace. It is in `/var/run/netns`, where CNI plugins that run
/// in a pod, such as Multus, look for it.
pub fn namespace(sandbox: &Sandbox) -> PathBuf {
    format!("/var/run/netns/cni-{}", sandbox.id()).into()
}

pub async fn create(netns: &Path) -> Result<()> {
    netns::create(netns).await?;
    run(netns, &format!("ip tuntap add {TAP} mode tap")).await.map(drop)
}

/// Returns the pod's addresses, and what the guest has to set up.
pub async fn attach(cni: &Cni, sandbox: &Sandbox) -> Result<(Vec<IpAddr>, Interface)> {
    let netns = &namespace(sandbox);
    let ips = cni.add(sandbox.id(), sandbox.config(), netns).await?;
    let addresses = cni.result(sandbox.id()).await?.pod_ips().map(|ip| ip.address).collect();

    // The rest comes from the kernel, since a plugin need not report its MTU or all its routes.
    let [Link { address, mtu }] = query(netns, "link show eth0").await?;
    let mac = address.split(':').map(|byte| u8::from_str_radix(byte, 16)).collect::<Result<_, _>>();
    let mac = mac.map_err(|_| Error::internal("the pod's eth0 has no Ethernet address"))?;
    let mut routes = Vec::new();
    for (family, any) in [(4, Ipv4Addr::UNSPECIFIED.into()), (6, Ipv6Addr::UNSPECIFIED.into())] {
        let listed: Vec<ListedRoute> =
            query(netns, &format!("-{family} route show dev eth0")).await?;
        routes.extend(listed.iter().filter_map(|route| route.parse(any)));
    }

    run(netns, &format!("ip link set {TAP} mtu {mtu} up")).await?;
    for (from, to) in [("eth0", TAP), (TAP, "eth0")] {
        run(netns, &format!("tc qdisc add dev {from} ingress")).await?;
        let redirect = format!("u32 match u8 0 0 action mirred egress redirect dev {to}");
        run(netns, &format!("tc filter add dev {from} parent ffff: protocol all {redirect}"))
            .await?;
    }
    Ok((ips, Interface { mac, mtu, addresses, routes }))
}

/// A row of `ip -json link`.
#[derive(Deserialize)]
struct Link {
    address: String,
    mtu: u32,
}

/// A row of `ip -json route`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ListedRoute {
    dst: String,
    gateway: Option<IpAddr>,
    metric: u32,
    flags: Vec<String>,
}

impl ListedRoute {
    /// `any` is the unspecified address of the route's family.
    fn parse(&self, any: IpAddr) -> Option<Route> {
        let destination = match self.dst.split_once('/') {
            Some((address, prefix)) => (address.parse().ok()?, prefix.parse().ok()?),
            None if self.dst == "default" => (any, 0),
            None => (self.dst.parse().ok()?, if any.is_ipv4() { 32 } else { 128 }),
        };
        let onlink = self.flags.iter().any(|flag| flag == "onlink");
        Some(Route { destination, gateway: self.gateway, onlink, metric: self.metric })
    }
}

async fn query<T: DeserializeOwned>(netns: &Path, arguments: &str) -> Result<T> {
    let line = format!("ip -json {arguments}");
    serde_json::from_slice(&run(netns, &line).await?)
        .map_err(|error| Error::internal(format!("the output of `{line}`: {error}")))
}

/// Runs a command whose words are separated by spaces. None of them comes from a pod.
async fn run(netns: &Path, line: &str) -> Result<Vec<u8>> {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let output = netns::spawn(netns, command).await?.wait_with_output().await?;
    if !output.status.success() {
        let message = String::from_utf8_lossy(&output.stderr);
        return Err(Error::internal(format!("`{line}` failed: {}", message.trim())));
    }
    Ok(output.stdout)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_destination_is_read() {
        let listed = r#"[{"dst": "default", "gateway": "169.254.1.1", "flags": ["onlink"]},
            {"dst": "169.254.1.1", "scope": "link"}, {"dst": "10.88.0.0/16", "metric": 5}]"#;
        let listed: Vec<ListedRoute> = serde_json::from_str(listed).unwrap();
        let any = Ipv4Addr::UNSPECIFIED.into();
        let routes: Vec<_> = listed.iter().map(|route| route.parse(any).unwrap()).collect();
        let gateway = IpAddr::from([169, 254, 1, 1]);
        let direct =
            |destination, metric| Route { destination, gateway: None, onlink: false, metric };
        let default = Route { gateway: Some(gateway), onlink: true, ..direct((any, 0), 0) };
        assert_eq!(
            routes,
            [default, direct((gateway, 32), 0), direct(([10, 88, 0, 0].into(), 16), 5)]
        );
    }
}
