//! Frees the addresses that the `host-local` IPAM plugin leaks in a power cut.
//!
//! The plugin leases an address by writing the sandbox's id into a file named after it, and does
//! not sync the file. A power cut can leave it empty. DEL then finds no lease with the id, and the
//! address is never handed out again.

use std::fs::{self, File};
use std::io;
use std::net::IpAddr;
use std::path::Path;

use super::config::Network;

/// The plugin's `defaultDataDir`. Plugins that delegate to it, such as flannel, leave it as it is.
const DEFAULT_DATA_DIR: &str = "/var/lib/cni/networks";

/// Removes the leases that name no sandbox. Blocks.
pub(super) fn release_ownerless(network: &Network) -> io::Result<()> {
    let data_dir = network.plugins.iter().find_map(|plugin| plugin.ipam_data_dir());
    let leases = Path::new(data_dir.unwrap_or(DEFAULT_DATA_DIR)).join(&network.name);
    let lock = match File::open(leases.join("lock")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        lock => lock?,
    };
    // The plugin holds this lock from creating a lease until it has written it.
    lock.lock()?;
    for entry in fs::read_dir(&leases)? {
        let entry = entry?;
        let is_lease = entry.file_name().to_str().is_some_and(|it| it.parse::<IpAddr>().is_ok());
        // Some file systems keep the length of lost data, and fill it with zeros.
        if is_lease && fs::read(entry.path())?.iter().all(|&byte| byte == 0) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
