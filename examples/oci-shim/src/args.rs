//! The command line.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use cri_api::{Endpoint, Error, Result, v1};
use cri_images::RegistryOptions;

/// A container runtime for Kubernetes: CRI in, runc or crun out.
#[derive(Debug, Parser)]
#[command(name = "oci-shim", version)]
pub struct Args {
    /// The socket to serve: a path or a unix:// URL.
    #[arg(long, value_name = "SOCK")]
    pub listen: Endpoint,
    /// Where images, containers and records are kept. It must be able to hold an overlay's
    /// writable layer.
    #[arg(long, value_name = "DIR")]
    pub root: PathBuf,
    /// The default OCI runtime: a name on PATH, or a path [default: crun if it works on this node,
    /// else runc]
    #[arg(long, value_name = "PROGRAM")]
    runtime: Option<PathBuf>,
    /// A RuntimeClass handler and its OCI runtime. May be repeated.
    #[arg(long = "handler", value_name = "NAME=PATH", value_parser = parse_handler)]
    handlers: Vec<(String, PathBuf)>,
    #[command(flatten)]
    pub registry: RegistryOptions,
    /// An OCI or `docker save` archive, or a directory of them, to import and pin at start. May be
    /// repeated.
    #[arg(long, value_name = "PATH")]
    pub import: Vec<PathBuf>,
    /// Where the CNI network is configured.
    #[arg(long, value_name = "DIR", default_value = "/etc/cni/net.d")]
    pub cni_conf_dir: PathBuf,
    /// Where the CNI plugins are. Separate several directories with colons.
    #[arg(long, value_name = "DIR", default_value = "/opt/cni/bin")]
    pub cni_bin_dir: PathBuf,
    /// Who makes cgroups [default: systemd if it runs the node, else cgroupfs]
    #[arg(long, value_name = "DRIVER")]
    cgroup_driver: Option<CgroupDriver>,
    /// The image of the first process in a pod that shares its PID namespace.
    #[arg(long, value_name = "IMAGE", default_value = "registry.k8s.io/pause:3.10")]
    pub pause_image: String,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum CgroupDriver {
    Cgroupfs,
    Systemd,
}

impl Args {
    pub fn cgroup_driver(&self) -> Option<v1::CgroupDriver> {
        self.cgroup_driver.map(|driver| match driver {
            CgroupDriver::Cgroupfs => v1::CgroupDriver::Cgroupfs,
            CgroupDriver::Systemd => v1::CgroupDriver::Systemd,
        })
    }

    /// The program of each handler that the flags give. `--runtime` answers to no name and to its
    /// file name.
    pub fn handlers(&self) -> Result<BTreeMap<String, PathBuf>> {
        let mut all = BTreeMap::new();
        for (name, program) in &self.handlers {
            if all.insert(name.clone(), program.clone()).is_some() {
                return Err(Error::invalid_argument(format!(
                    "the handler {name:?} is given twice"
                )));
            }
        }
        if let Some(runtime) = &self.runtime {
            all.insert(String::new(), runtime.clone());
            let own_name = runtime.file_name().unwrap_or_default().to_string_lossy();
            all.entry(own_name.into()).or_insert_with(|| runtime.clone());
        }
        Ok(all)
    }
}

fn parse_handler(text: &str) -> Result<(String, PathBuf), &'static str> {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    match text.split_once('=') {
        Some((name, program)) if is_name(name) && !program.is_empty() => {
            Ok((name.into(), program.into()))
        }
        _ => Err("expected NAME=PATH, with a name of letters, digits, '-', '_' and '.'"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn handlers(flags: &str) -> Option<Vec<String>> {
        let args = Args::try_parse_from(
            format!("oci-shim --listen /s --root /r {flags}").split_whitespace(),
        )
        .ok()?;
        Some(
            args.handlers()
                .ok()?
                .iter()
                .map(|(name, path)| format!("{name}={}", path.display()))
                .collect(),
        )
    }

    #[test]
    fn handlers_are_named_once() {
        assert_eq!(
            handlers("--runtime runc --handler fast=/bin/crun").unwrap(),
            ["=runc", "fast=/bin/crun", "runc=runc"]
        );
        for flags in
            ["--handler a=x --handler a=y", "--handler a", "--handler ../a=x", "--handler =x"]
        {
            assert_eq!(handlers(flags), None, "{flags}");
        }
    }
}
