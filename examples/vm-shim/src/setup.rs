//! What the host tells the guest about a sandbox or container, beyond its CRI config.

use std::collections::BTreeMap;
use std::net::IpAddr;

use cri_api::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const ANNOTATION: &str = "vm-shim/setup";

/// For a sandbox.
#[derive(Debug, Deserialize, Serialize)]
pub struct Pod {
    /// The host's time in nanoseconds. The machine's own clock starts at a whole second.
    pub now: i64,
    /// The interface that CNI made, whose place the machine's network card takes.
    pub interface: Interface,
}

/// A network interface.
#[derive(Debug, Deserialize, Serialize)]
pub struct Interface {
    /// Its hardware address.
    pub mac: Vec<u8>,
    /// Its MTU.
    pub mtu: u32,
    /// Each address with the length of its prefix.
    pub addresses: Vec<(IpAddr, u8)>,
    /// Every route through it, those to its own subnets included.
    pub routes: Vec<Route>,
}

/// A route.
#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub struct Route {
    /// The destination with the length of its prefix.
    pub destination: (IpAddr, u8),
    /// The next hop.
    pub gateway: Option<IpAddr>,
    /// Whether the next hop is taken to be on the link, with no route to it.
    pub onlink: bool,
    /// Its priority, the lowest first.
    pub metric: u32,
}

/// For a container. The name of its image is the guest's path of its root file system.
#[derive(Debug, Deserialize, Serialize)]
pub struct Container {
    /// The image's user.
    pub user: String,
    /// The paths that the image declares with `VOLUME`.
    pub volumes: Vec<String>,
    /// The guest's path of a directory on the host's disk for those volumes.
    pub volumes_dir: String,
}

/// The annotations that carry `setup`.
///
/// # Errors
///
/// If it has no JSON form.
pub fn to_annotations(setup: &impl Serialize) -> Result<BTreeMap<String, String>> {
    let json = serde_json::to_string(setup).map_err(std::io::Error::from)?;
    Ok(BTreeMap::from([(ANNOTATION.into(), json)]))
}

/// Reads what [`to_annotations`] made.
///
/// # Errors
///
/// `InvalidArgument` if it is missing or malformed.
pub fn from_annotations<T: DeserializeOwned>(annotations: &BTreeMap<String, String>) -> Result<T> {
    serde_json::from_str(annotations.get(ANNOTATION).map_or("", String::as_str))
        .map_err(|error| Error::invalid_argument(format!("the annotation {ANNOTATION}: {error}")))
}
