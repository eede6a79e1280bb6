//! Seccomp profiles in files on the node.
//!
//! These types repeat `oci_spec`'s, which require an argument's `index` and `value`. Go programs
//! leave out a number that is zero, and read a missing one as zero.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use oci_spec::runtime::{
    Arch, LinuxSeccomp, LinuxSeccompAction, LinuxSeccompArg, LinuxSeccompArgBuilder,
    LinuxSeccompFilterFlag, LinuxSeccompOperator, LinuxSyscall,
};
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Profile {
    default_action: LinuxSeccompAction,
    default_errno_ret: Option<u32>,
    architectures: Option<Vec<Arch>>,
    flags: Option<Vec<LinuxSeccompFilterFlag>>,
    listener_path: Option<PathBuf>,
    listener_metadata: Option<String>,
    syscalls: Option<Vec<Rule>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    names: Vec<String>,
    action: LinuxSeccompAction,
    errno_ret: Option<u32>,
    args: Option<Vec<Argument>>,
    #[serde(default)]
    includes: BTreeMap<String, IgnoredAny>,
    #[serde(default)]
    excludes: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Argument {
    #[serde(default)]
    index: usize,
    #[serde(default)]
    value: u64,
    value_two: Option<u64>,
    op: LinuxSeccompOperator,
}

pub(super) fn read(path: &Path) -> Result<LinuxSeccomp, String> {
    if !path.is_absolute() || !path.is_file() {
        return Err("it is not the absolute path of a file".into());
    }
    let text = std::fs::read(path).map_err(|error| error.to_string())?;
    let file: Profile = cri_json::from_slice(&text).map_err(|error| error.to_string())?;
    let rules = file.syscalls.map(|rules| rules.into_iter().map(Rule::into_oci).collect());
    let mut profile = LinuxSeccomp::default();
    profile
        .set_default_action(file.default_action)
        .set_default_errno_ret(file.default_errno_ret)
        .set_architectures(file.architectures)
        .set_flags(file.flags)
        .set_listener_path(file.listener_path)
        .set_listener_metadata(file.listener_metadata)
        .set_syscalls(rules.transpose()?);
    Ok(profile)
}

impl Rule {
    fn into_oci(self) -> Result<LinuxSyscall, String> {
        // The OCI format has no conditions on a rule. Ignoring Docker's `includes` and `excludes`
        // would allow calls that the profile means to deny.
        if !self.includes.is_empty() || !self.excludes.is_empty() {
            return Err("Docker's `includes` and `excludes` are not part of the OCI format".into());
        }
        let args = self.args.map(|all| all.into_iter().map(Argument::into_oci).collect());
        let mut rule = LinuxSyscall::default();
        rule.set_names(self.names)
            .set_action(self.action)
            .set_errno_ret(self.errno_ret)
            .set_args(args.transpose()?);
        Ok(rule)
    }
}

impl Argument {
    fn into_oci(self) -> Result<LinuxSeccompArg, String> {
        let mut argument =
            LinuxSeccompArgBuilder::default().index(self.index).value(self.value).op(self.op);
        if let Some(value) = self.value_two {
            argument = argument.value_two(value);
        }
        argument.build().map_err(|error| error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_field_is_kept_and_a_missing_number_is_zero() {
        let mut profile = json!({
            "defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": 38,
            "architectures": ["SCMP_ARCH_X86_64"], "flags": ["SECCOMP_FILTER_FLAG_LOG"],
            "listenerPath": "/agent.sock", "listenerMetadata": "m",
            "syscalls": [{"names": ["personality"], "action": "SCMP_ACT_ERRNO", "errnoRet": 1, "args": [
                {"op": "SCMP_CMP_EQ"},
                {"index": 1, "value": 2, "valueTwo": 3, "op": "SCMP_CMP_MASKED_EQ"},
            ]}],
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, profile.to_string()).unwrap();
        profile["syscalls"][0]["args"][0] = json!({"index": 0, "value": 0, "op": "SCMP_CMP_EQ"});
        assert_eq!(json!(read(file.path()).unwrap()), profile);
    }
}
