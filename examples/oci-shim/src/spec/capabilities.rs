//! Which capabilities a container gets.

use cri_api::v1::LinuxContainerSecurityContext;
use cri_api::{Error, Result};
use rustix::thread::CapabilitySet as Set;
use serde_json::{Value, json};

use crate::host::Host;

/// What images have come to expect from Docker onwards.
const DEFAULT: [Set; 14] = [
    Set::AUDIT_WRITE,
    Set::CHOWN,
    Set::DAC_OVERRIDE,
    Set::FOWNER,
    Set::FSETID,
    Set::KILL,
    Set::MKNOD,
    Set::NET_BIND_SERVICE,
    Set::NET_RAW,
    Set::SETFCAP,
    Set::SETGID,
    Set::SETPCAP,
    Set::SETUID,
    Set::SYS_CHROOT,
];

pub struct Granted {
    pub all: Set,
    ambient: Set,
}

impl Granted {
    /// `ALL` applies before single names, and a drop beats an add.
    pub fn new(security: &LinuxContainerSecurityContext, host: &Host) -> Result<Self> {
        let asked = security.capabilities();
        let (add_all, added) = parse(&asked.add_capabilities)?;
        let (drop_all, dropped) = parse(&asked.drop_capabilities)?;
        let (all_ambient, ambient) = parse(&asked.add_ambient_capabilities)?;
        if all_ambient {
            return Err(Error::invalid_argument("ambient capabilities must be named one by one"));
        }
        let base = match (add_all, drop_all) {
            (_, true) => Set::empty(),
            (true, _) => host.capabilities,
            _ => Set::from_iter(DEFAULT) & host.capabilities,
        };
        let all = if security.privileged {
            host.capabilities
        } else {
            (base | added | ambient) - dropped
        };
        if let Some(name) = names(all - host.capabilities).first() {
            return Err(Error::failed_precondition(format!(
                "{name} cannot be granted: the runtime itself lacks it"
            )));
        }
        Ok(Self { all, ambient: ambient & all })
    }

    pub fn to_json(&self) -> Value {
        let (all, ambient) = (names(self.all), names(self.ambient));
        json!({
            "bounding": all,
            "effective": all,
            "permitted": all,
            "inheritable": ambient,
            "ambient": ambient,
        })
    }
}

/// Returns whether `ALL` is among `names`, and the others.
fn parse(names: &[String]) -> Result<(bool, Set)> {
    let (mut all, mut set) = (false, Set::empty());
    for name in names {
        match name.to_ascii_uppercase().trim_start_matches("CAP_") {
            "ALL" => all = true,
            bare => {
                set |= Set::from_name(bare).ok_or_else(|| {
                    Error::invalid_argument(format!("unknown capability {name:?}"))
                })?
            }
        }
    }
    Ok((all, set))
}

fn names(set: Set) -> Vec<String> {
    set.iter_names().map(|(name, _)| format!("CAP_{name}")).collect()
}
