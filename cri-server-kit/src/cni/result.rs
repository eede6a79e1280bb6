//! The result of an ADD, as section 5 of the CNI specification describes it.

use std::net::IpAddr;

use cri_api::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

use super::config::INTERFACE;

/// What the plugins reported when they attached a sandbox. A result from before CNI 0.3 is brought
/// into this form.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
#[non_exhaustive]
pub struct AddResult {
    /// The interfaces that were made, on the node and in the sandbox.
    pub interfaces: Vec<Interface>,
    /// The addresses that were given out.
    pub ips: Vec<IpConfig>,
    /// The routes that were added. Some plugins add more than they report.
    pub routes: Vec<Route>,
    /// The network's DNS settings. Under Kubernetes the pod's own count instead.
    pub dns: Dns,
}

/// A network interface.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
#[non_exhaustive]
pub struct Interface {
    /// Its name.
    pub name: String,
    /// Its hardware address, or empty.
    pub mac: String,
    /// Its MTU, from CNI 1.1 on.
    pub mtu: Option<u32>,
    /// The path of its network namespace, or empty for the node's.
    pub sandbox: String,
}

/// An address of an interface.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[non_exhaustive]
pub struct IpConfig {
    /// The address and the length of its prefix.
    #[serde(alias = "ip", deserialize_with = "cidr")]
    pub address: (IpAddr, u8),
    /// The default gateway of its subnet.
    #[serde(default, deserialize_with = "optional_ip")]
    pub gateway: Option<IpAddr>,
    /// An index into [`AddResult::interfaces`]. A negative one names none.
    pub interface: Option<i64>,
}

/// A route.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[non_exhaustive]
pub struct Route {
    /// The destination and the length of its prefix.
    #[serde(deserialize_with = "cidr")]
    pub dst: (IpAddr, u8),
    /// The next hop. If there is none, the subnet's gateway may serve.
    #[serde(default, deserialize_with = "optional_ip")]
    pub gw: Option<IpAddr>,
}

/// DNS settings.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
#[non_exhaustive]
pub struct Dns {
    /// The servers, the preferred one first.
    pub nameservers: Vec<String>,
    /// The local domain.
    pub domain: String,
    /// The domains to search for a short name.
    pub search: Vec<String>,
    /// Options for the resolver.
    pub options: Vec<String>,
}

impl AddResult {
    /// The addresses of the pod's interface, `eth0`.
    pub fn pod_ips(&self) -> impl Iterator<Item = &IpConfig> {
        self.ips.iter().filter(|ip| match ip.interface.map(usize::try_from) {
            Some(Ok(index)) => self.interfaces.get(index).is_some_and(|it| it.name == INTERFACE),
            _ => true,
        })
    }

    pub(super) fn parse(result: &Value) -> Result<Self> {
        fn read<T: serde::de::DeserializeOwned>(part: &Value) -> Result<T> {
            cri_json::from_slice(part.to_string().as_bytes())
                .map_err(|error| Error::internal(format!("the CNI result is malformed: {error}")))
        }
        let mut parsed: Self = read(result)?;
        for family in [&result["ip4"], &result["ip6"]].into_iter().filter(|it| !it.is_null()) {
            parsed.ips.push(read(family)?);
            parsed.routes.extend(read::<Self>(family)?.routes);
        }
        Ok(parsed)
    }
}

fn cidr<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<(IpAddr, u8), D::Error> {
    let text = String::deserialize(deserializer)?;
    let parsed = text.split_once('/').and_then(|(address, length)| {
        let address: IpAddr = address.parse().ok()?;
        let longest = if address.is_ipv4() { 32 } else { 128 };
        Some((address, length.parse().ok().filter(|length| *length <= longest)?))
    });
    parsed.ok_or_else(|| serde::de::Error::custom(format!("{text:?} is not in CIDR notation")))
}

/// Go's `net.IP` reads an empty string as no address, and plugins that are scripts print one.
fn optional_ip<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<IpAddr>, D::Error> {
    let text = Some(String::deserialize(deserializer)?).filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(serde::de::Error::custom)).transpose()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    #[test]
    fn every_part_is_read() {
        let result = AddResult::parse(&json!({
            "interfaces": [{"name": "cni0"}, {"name": "eth0", "mac": "02:00:00:00:00:01", "mtu": 1450}],
            "ips": [
                {"interface": 0, "address": "10.0.0.1/24"},
                {"interface": 1, "address": "fd00::2/64", "gateway": "fd00::1"},
            ],
            "routes": [{"dst": "::/0", "gw": "fd00::1"}],
            "dns": {"nameservers": ["10.0.0.10"]},
        }))
        .unwrap();
        let ips: Vec<_> = result.pod_ips().map(|it| (it.address, it.gateway)).collect();
        assert_eq!(ips, [((ip("fd00::2"), 64), Some(ip("fd00::1")))]);
        assert_eq!(result.interfaces[1].mac, "02:00:00:00:00:01");
        assert_eq!(result.interfaces[1].mtu, Some(1450));
        assert_eq!(result.routes, [Route { dst: (ip("::"), 0), gw: Some(ip("fd00::1")) }]);
        assert_eq!(result.dns.nameservers, ["10.0.0.10"]);
    }

    #[test]
    fn an_old_result_takes_the_new_form() {
        let old = json!({"ip4": {"ip": "10.1.0.5/16", "routes": [{"dst": "0.0.0.0/0"}]}});
        let new = json!({"ips": [{"address": "10.1.0.5/16"}], "routes": [{"dst": "0.0.0.0/0"}]});
        assert_eq!(AddResult::parse(&old).unwrap(), AddResult::parse(&new).unwrap());
    }

    #[test]
    fn an_empty_gateway_is_none() {
        let result = AddResult::parse(&json!({
            "ips": [{"address": "10.1.0.5/16", "gateway": ""}],
            "routes": [{"dst": "0.0.0.0/0", "gw": ""}, {"dst": "::/0", "gw": null}],
        }))
        .unwrap();
        assert_eq!(result.ips[0].gateway, None);
        assert_eq!(Vec::from_iter(result.routes.iter().map(|route| route.gw)), [None, None]);
    }

    #[test]
    fn a_bad_address_is_named() {
        for address in ["10.0.0.1", "10.0.0.1/33", "host/8"] {
            let error = AddResult::parse(&json!({"ips": [{"address": address}]})).unwrap_err();
            assert!(error.message().contains(address), "{error}");
        }
    }
}
