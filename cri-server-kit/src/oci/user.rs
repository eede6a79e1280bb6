//! Works out a container's user and groups from its config and its image's account files.

use std::path::Path;
use std::{fs, io};

use cri_api::v1::{LinuxContainerSecurityContext, SupplementalGroupsPolicy};
use cri_api::{Error, Result};
use oci_spec::runtime::User;

use super::error::cannot;
use super::rootfs::resolve_in;

/// Room for a hundred thousand accounts.
const MAX_ACCOUNT_FILE: u64 = 16 << 20;

/// The content of `/etc/passwd` and `/etc/group`.
pub(super) struct Accounts {
    passwd: String,
    group: String,
}

impl Accounts {
    pub fn read(rootfs: &Path) -> Result<Self> {
        let read = |name: &str| {
            let path = match resolve_in(rootfs, name) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(String::new()),
                found => found.map_err(cannot("find the image's", name.as_ref()))?,
            };
            // The image controls this file, and reading a FIFO or a device could block for ever.
            if !path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_ACCOUNT_FILE) {
                return Err(Error::invalid_argument(format!(
                    "the image's {name} is not a plain file of at most 16 MiB"
                )));
            }
            Ok(String::from_utf8_lossy(&fs::read(&path).map_err(cannot("read", &path))?)
                .into_owned())
        };
        Ok(Self { passwd: read("/etc/passwd")?, group: read("/etc/group")? })
    }

    /// `image_user` is `user` or `user:group`, by name or number, and counts if the config names
    /// none.
    pub fn resolve(
        &self,
        security: &LinuxContainerSecurityContext,
        image_user: &str,
    ) -> Result<User> {
        let asked_group = security.run_as_group.as_ref().map(|group| group.value.to_string());
        let (user, group) = match (&security.run_as_user, security.run_as_username.as_str()) {
            (Some(uid), _) => (uid.value.to_string(), asked_group),
            (None, "") if asked_group.is_some() => {
                return Err(Error::invalid_argument("run_as_group needs a user"));
            }
            (None, "") => match image_user.split_once(':') {
                Some((user, group)) => {
                    (user.into(), Some(group.to_owned()).filter(|group| !group.is_empty()))
                }
                None => (image_user.into(), None),
            },
            (None, name) => (name.into(), asked_group),
        };
        let uid = if user.is_empty() { 0 } else { look_up(&self.passwd, "user", &user)? };
        let with_uid = || rows(&self.passwd).filter(|row| row[2].parse() == Ok(uid));
        let account = with_uid().find(|row| row[0] == user).or_else(|| with_uid().next());
        let gid = match group {
            Some(group) => look_up(&self.group, "group", &group)?,
            None => account.filter(|row| !row[3].is_empty()).map_or(Ok(0), |row| id(row[3]))?,
        };
        let mut others = security
            .supplemental_groups
            .iter()
            .map(|gid| id(&gid.to_string()))
            .collect::<Result<Vec<_>>>()?;
        match security.supplemental_groups_policy {
            SupplementalGroupsPolicy::Strict => {}
            SupplementalGroupsPolicy::Merge => {
                let is_member = |row: &[&str; 4]| {
                    account.is_some_and(|account| row[3].split(',').any(|name| name == account[0]))
                };
                others
                    .extend(rows(&self.group).filter(is_member).filter_map(|row| id(row[2]).ok()));
            }
            _ => return Err(Error::invalid_argument("unknown supplemental groups policy")),
        }
        // The primary group is also made a supplemental one. Otherwise running a set-group-id
        // program would drop it, and get around permissions that deny that group.
        others.push(gid);
        others.sort_unstable();
        others.dedup();
        let mut resolved = User::default();
        resolved.set_uid(uid).set_gid(gid).set_additional_gids(Some(others));
        Ok(resolved)
    }
}

/// The first four fields of each entry.
fn rows(table: &str) -> impl Iterator<Item = [&str; 4]> {
    table.lines().map(str::trim).filter(|line| !line.starts_with('#')).filter_map(|line| {
        let mut fields = line.split(':');
        Some([fields.next()?, fields.next()?, fields.next()?, fields.next().unwrap_or_default()])
    })
}

/// A number is always an id, even if the image has an account of that name.
fn look_up(table: &str, what: &str, name: &str) -> Result<u32> {
    if name.trim_start_matches(['-', '+']).bytes().all(|byte| byte.is_ascii_digit()) {
        return id(name);
    }
    let row = rows(table).find(|row| row[0] == name);
    id(row.ok_or_else(|| Error::invalid_argument(format!("the image has no {what} {name:?}")))?[2])
}

/// Parses a uid or gid. One above `i32::MAX` is refused, since it could overflow to 0, which is
/// root, on its way to the kernel.
fn id(text: &str) -> Result<u32> {
    let id = text.parse::<i32>().ok().filter(|id| *id >= 0);
    id.map(i32::cast_unsigned).ok_or_else(|| {
        Error::invalid_argument(format!("{text:?} is not an id from 0 to {}", i32::MAX))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    type Security = LinuxContainerSecurityContext;

    fn resolve(security: Security, image_user: &str) -> Result<String> {
        let passwd =
            "root:x:0:0::/:\n# comment\nbroken\nweb:x:33:34::/:\n1000:x:0:6::/:\nbare:x:8:::/:\n"
                .into();
        let user = Accounts { passwd, group: "wheel:x:10:root\nlogs:x:50:other,web\n".into() }
            .resolve(&security, image_user)?;
        Ok(format!("{}:{} {:?}", user.uid(), user.gid(), user.additional_gids().as_ref().unwrap()))
    }

    #[test]
    fn the_config_overrides_the_image() {
        let strict =
            Security::new().with_supplemental_groups_policy(SupplementalGroupsPolicy::Strict);
        for (security, image_user, expected) in [
            (Security::new(), "", "0:0 [0, 10]"),
            (Security::new(), "web", "33:34 [34, 50]"),
            (Security::new(), "bare", "8:0 [0]"),
            (Security::new(), "33:wheel", "33:10 [10, 50]"),
            (Security::new().with_run_as_user(7), "web:logs", "7:0 [0]"),
            (Security::new().with_run_as_username("web").with_run_as_group(9), "", "33:9 [9, 50]"),
            (strict.with_supplemental_groups([5]), "web", "33:34 [5, 34]"),
        ] {
            assert_eq!(resolve(security, image_user).unwrap(), expected);
        }
    }

    #[test]
    fn nothing_turns_into_root_by_accident() {
        assert_eq!(resolve(Security::new().with_run_as_user(1000), "").unwrap(), "1000:0 [0]");
        for (security, image_user) in [
            (Security::new(), "ghost"),
            (Security::new(), "4294967296"),
            (Security::new().with_run_as_user(-1), ""),
            (Security::new().with_run_as_group(5), "web"),
        ] {
            assert_eq!(
                resolve(security, image_user).unwrap_err().kind(),
                cri_api::ErrorKind::InvalidArgument
            );
        }
    }

    #[test]
    fn a_fifo_is_not_read() {
        let root = tempfile::tempdir().unwrap();
        assert!(Accounts::read(root.path()).unwrap().passwd.is_empty());
        fs::create_dir(root.path().join("etc")).unwrap();
        rustix::fs::mkfifoat(
            rustix::fs::CWD,
            root.path().join("etc/passwd"),
            rustix::fs::Mode::RUSR,
        )
        .unwrap();
        assert!(Accounts::read(root.path()).is_err());
    }
}
