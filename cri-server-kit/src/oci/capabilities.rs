//! Which capabilities a container gets.

use cri_api::v1::LinuxContainerSecurityContext;
use cri_api::{Error, Result};
use oci_spec::runtime::{Capabilities, Capability, LinuxCapabilities};
use rustix::thread::CapabilitySet;

/// The default set, the same as Docker's: containerd's `defaultUnixCaps`.
const DEFAULT: [Capability; 14] = [
    Capability::AuditWrite,
    Capability::Chown,
    Capability::DacOverride,
    Capability::Fowner,
    Capability::Fsetid,
    Capability::Kill,
    Capability::Mknod,
    Capability::NetBindService,
    Capability::NetRaw,
    Capability::Setfcap,
    Capability::Setgid,
    Capability::Setpcap,
    Capability::Setuid,
    Capability::SysChroot,
];

pub(super) fn every_capability() -> Capabilities {
    CapabilitySet::all().iter_names().filter_map(|(name, _)| name.parse().ok()).collect()
}

pub(super) struct Granted {
    pub all: Capabilities,
    ambient: Capabilities,
}

/// One of the config's add, drop and ambient lists, with `ALL` set apart from the single names.
struct Named {
    has_all: bool,
    names: Capabilities,
}

impl Granted {
    /// `ALL` applies before single names, and a drop beats an add.
    pub fn new(security: &LinuxContainerSecurityContext, available: &Capabilities) -> Result<Self> {
        let asked = security.capabilities();
        let add = Named::parse(&asked.add_capabilities)?;
        let drop = Named::parse(&asked.drop_capabilities)?;
        let ambient = Named::parse(&asked.add_ambient_capabilities)?;
        if ambient.has_all {
            return Err(Error::invalid_argument("ambient capabilities must be named one by one"));
        }
        let mut all = available.clone();
        if !security.privileged {
            all.retain(|it| !drop.has_all && (add.has_all || DEFAULT.contains(it)));
            all.extend(add.names.union(&ambient.names));
            all.retain(|it| !drop.names.contains(it));
        }
        if let Some(name) = all.difference(available).next() {
            return Err(Error::failed_precondition(format!(
                "CAP_{name} cannot be granted: the runtime itself lacks it"
            )));
        }
        Ok(Self { ambient: &ambient.names & &all, all })
    }

    pub fn to_oci(&self) -> LinuxCapabilities {
        let mut sets = LinuxCapabilities::default();
        sets.set_bounding(Some(self.all.clone()))
            .set_effective(Some(self.all.clone()))
            .set_permitted(Some(self.all.clone()))
            .set_inheritable(Some(self.ambient.clone()))
            .set_ambient(Some(self.ambient.clone()));
        sets
    }
}

impl Named {
    fn parse(names: &[String]) -> Result<Self> {
        let mut named = Self { has_all: false, names: Capabilities::new() };
        for name in names {
            let unknown = |_| Error::invalid_argument(format!("unknown capability {name:?}"));
            match name.to_ascii_uppercase().trim_start_matches("CAP_") {
                "ALL" => named.has_all = true,
                bare => named.names.extend([bare.parse::<Capability>().map_err(unknown)?]),
            }
        }
        Ok(named)
    }
}
