//! The cgroup v2 settings that the kubelet sends for every container. Docker's API has no place
//! for them, so they are written into the container's cgroup once that exists.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use cri_api::{Error, ErrorKind, Result};
use cri_server_kit::cgroup::Hierarchy;
use examples_common::unblock;

use crate::cgroups;
use crate::error::unsupported;

const CGROUPS: &str = "/sys/fs/cgroup";
const OOM_GROUP: &str = "memory.oom.group";
const SWAP_MAX: &str = "memory.swap.max";

type Settings = BTreeMap<String, String>;

pub fn check(settings: &Settings, cgroups: &Hierarchy) -> Result<()> {
    for (key, value) in settings {
        let valid = match key.as_str() {
            OOM_GROUP => value == "0" || value == "1",
            SWAP_MAX => value == "max" || value.parse::<u64>().is_ok(),
            _ => return Err(unsupported(format_args!("the cgroup setting {key:?}"))),
        };
        if !valid {
            return Err(Error::invalid_argument(format!("{key} cannot be {value:?}")));
        }
        if !cgroups.is_unified() {
            return Err(Error::failed_precondition(format!("{key} needs cgroup v2")));
        }
    }
    Ok(())
}

/// Does nothing for a container that is not running. The settings have passed [`check`].
pub async fn apply(docker_id: String, pid: Option<u32>, settings: Settings) -> Result<()> {
    let Some(pid) = pid.filter(|_| !settings.is_empty()) else { return Ok(()) };
    unblock(move || match cgroups::of_container(&Hierarchy::at(CGROUPS), pid, &docker_id) {
        Ok(own) => write(format!("{CGROUPS}{}", own.path().display()).as_ref(), &settings),
        Err(error) if error.is_not_found() => Ok(()),
        Err(error) => Err(error),
    })
    .await
}

fn write(dir: &Path, settings: &Settings) -> Result<()> {
    for (key, value) in settings {
        let file = File::options().write(true).truncate(true).open(dir.join(key));
        match file.and_then(|mut file| file.write_all(value.as_bytes())) {
            // The container has ended, or the kernel has no swap to limit.
            Err(error) if !dir.exists() || is_missing_swap(key, &error) => {}
            written => written.map_err(|error| {
                Error::caused_by(ErrorKind::Internal, format!("cannot set {key}"), error)
            })?,
        }
    }
    Ok(())
}

fn is_missing_swap(key: &str, error: &io::Error) -> bool {
    key == SWAP_MAX && error.kind() == io::ErrorKind::NotFound
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn settings(pairs: &[(&str, &str)]) -> Settings {
        pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
    }

    #[test]
    fn only_the_kubelets_routine_settings_are_accepted_and_only_on_v2() {
        let root = tempfile::tempdir().unwrap();
        let routine = settings(&[(OOM_GROUP, "1"), (SWAP_MAX, "0")]);
        assert!(check(&routine, &Hierarchy::at(root.path())).is_err());
        fs::write(root.path().join("cgroup.controllers"), "").unwrap();
        let v2 = Hierarchy::at(root.path());
        check(&routine, &v2).unwrap();
        for bad in [("memory.high", "1"), ("../memory.max", "1"), (SWAP_MAX, "lots")] {
            assert!(check(&settings(&[bad]), &v2).unwrap_err().message().contains(bad.0));
        }
    }

    #[test]
    fn only_a_missing_swap_file_or_cgroup_is_passed_over() {
        let root = tempfile::tempdir().unwrap();
        let own = root.path().join("pod.slice/docker-1f2e.scope");
        fs::create_dir_all(&own).unwrap();
        let routine = settings(&[(OOM_GROUP, "1"), (SWAP_MAX, "0")]);
        let write = || write(&own, &routine);
        let read = |key| fs::read_to_string(own.join(key)).unwrap();

        assert!(write().unwrap_err().message().contains(OOM_GROUP));
        fs::write(own.join(OOM_GROUP), "0").unwrap();
        write().unwrap();
        fs::write(own.join(SWAP_MAX), "max").unwrap();
        write().unwrap();
        assert_eq!([read(OOM_GROUP), read(SWAP_MAX)], ["1", "0"]);
        fs::remove_dir_all(&own).unwrap();
        write().unwrap();
    }
}
