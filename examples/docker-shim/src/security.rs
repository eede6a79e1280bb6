//! Security contexts.

use bollard::models::{HostConfig, SystemInfo};
use cri_api::v1::{
    LinuxContainerSecurityContext, LinuxSandboxSecurityContext, NamespaceMode, NamespaceOption,
    ProfileType, SeLinuxOption, SecurityProfile, SupplementalGroupsPolicy,
};
use cri_api::{Error, ErrorKind, Result};
use tokio::io::AsyncReadExt;

use crate::spec::unsupported;

/// Docker's own profile is about 13 KiB.
const MAX_SECCOMP_PROFILE: u64 = 1 << 20;

pub fn check_user_namespace(namespaces: &NamespaceOption) -> Result<()> {
    match &namespaces.userns_options {
        Some(user) if user.mode != NamespaceMode::Node => Err(unsupported("pod user namespaces")),
        _ => Ok(()),
    }
}

/// The pause process needs nothing, so it keeps Docker's default profiles whatever the pod's are.
pub fn sandbox_options(context: &LinuxSandboxSecurityContext) -> Vec<String> {
    selinux(context.selinux_options()).chain(["no-new-privileges".into()]).collect()
}

/// `None` leaves it to the image.
pub fn user(context: &LinuxContainerSecurityContext) -> Option<String> {
    let name = Some(context.run_as_username.clone()).filter(|name| !name.is_empty());
    let user = name.or(context.run_as_user.as_ref().map(|uid| uid.value.to_string()))?;
    Some(match &context.run_as_group {
        Some(gid) => format!("{user}:{}", gid.value),
        None => user,
    })
}

pub async fn confine(
    config: &mut HostConfig,
    context: &LinuxContainerSecurityContext,
    docker: &SystemInfo,
) -> Result<()> {
    check_user_namespace(context.namespace_options())?;
    if context.supplemental_groups_policy != SupplementalGroupsPolicy::Merge {
        return Err(unsupported("the Strict supplemental groups policy"));
    }
    let capabilities = context.capabilities();
    if !capabilities.add_ambient_capabilities.is_empty() {
        return Err(unsupported("ambient capabilities"));
    }
    config.privileged = Some(context.privileged);
    config.readonly_rootfs = Some(context.readonly_rootfs);
    config.group_add = Some(context.supplemental_groups.iter().map(i64::to_string).collect());
    let options = config.security_opt.get_or_insert_default();
    options.extend(context.no_new_privs.then(|| "no-new-privileges".into()));
    if context.privileged {
        return Ok(());
    }

    #[allow(deprecated, reason = "older clients send only these")]
    let (old_seccomp, old_apparmor) = (&context.seccomp_profile_path, &context.apparmor_profile);
    options.extend(selinux(context.selinux_options()));
    options.extend(seccomp(profile(&context.seccomp, old_seccomp)?).await?);
    options.extend(apparmor(profile(&context.apparmor, old_apparmor)?, docker)?);
    config.cap_add = Some(capabilities.add_capabilities.clone());
    config.cap_drop = Some(capabilities.drop_capabilities.clone());
    config.masked_paths = Some(context.masked_paths.clone());
    config.readonly_paths = Some(context.readonly_paths.clone());
    Ok(())
}

#[derive(Debug, PartialEq)]
enum Profile<'a> {
    Unset,
    Default,
    Unconfined,
    Named(&'a str),
}

fn profile<'a>(given: &'a Option<SecurityProfile>, old_form: &'a str) -> Result<Profile<'a>> {
    let unknown = || Error::invalid_argument(format!("unknown security profile {old_form:?}"));
    Ok(match (given, old_form) {
        (Some(given), _) => match given.profile_type {
            ProfileType::RuntimeDefault => Profile::Default,
            ProfileType::Unconfined => Profile::Unconfined,
            ProfileType::Localhost if given.localhost_ref.is_empty() => {
                return Err(Error::invalid_argument("a Localhost profile needs localhost_ref"));
            }
            ProfileType::Localhost => Profile::Named(&given.localhost_ref),
            other => return Err(unsupported(format_args!("the profile type {other:?}"))),
        },
        (None, "") => Profile::Unset,
        (None, "runtime/default" | "docker/default") => Profile::Default,
        (None, "unconfined") => Profile::Unconfined,
        (None, _) => Profile::Named(old_form.strip_prefix("localhost/").ok_or_else(unknown)?),
    })
}

async fn seccomp(profile: Profile<'_>) -> Result<Option<String>> {
    let path = match profile {
        Profile::Default => return Ok(None),
        Profile::Unset | Profile::Unconfined => return Ok(Some("seccomp=unconfined".into())),
        Profile::Named(path) => path,
    };
    // Docker takes the profile itself, not its path.
    let mut text = String::new();
    let read = async {
        tokio::fs::File::open(path)
            .await?
            .take(MAX_SECCOMP_PROFILE + 1)
            .read_to_string(&mut text)
            .await
    };
    let what = format!("cannot use the seccomp profile {path:?}");
    let size = read.await.map_err(|it| Error::caused_by(ErrorKind::InvalidArgument, &what, it))?;
    // Docker would take a file that says `unconfined` at its word.
    if size as u64 > MAX_SECCOMP_PROFILE || !text.trim_start().starts_with('{') {
        return Err(Error::invalid_argument(format!("{what}: not a JSON object of up to 1 MiB")));
    }
    Ok(Some(format!("seccomp={text}")))
}

fn apparmor(profile: Profile<'_>, docker: &SystemInfo) -> Result<Option<String>> {
    let enabled = docker.security_options.iter().flatten().any(|it| it.contains("name=apparmor"));
    match profile {
        Profile::Unset | Profile::Default => Ok(None),
        Profile::Unconfined => Ok(enabled.then(|| "apparmor=unconfined".into())),
        Profile::Named(name) if enabled => {
            Ok(Some(format!("apparmor={}", name.strip_prefix("localhost/").unwrap_or(name))))
        }
        // Docker would run the container without it.
        Profile::Named(_) => Err(unsupported("AppArmor profiles on this node")),
    }
}

fn selinux(options: &SeLinuxOption) -> impl Iterator<Item = String> {
    let parts = [
        ("user", &options.user),
        ("role", &options.role),
        ("type", &options.r#type),
        ("level", &options.level),
    ];
    let given = parts.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(part, value)| format!("label={part}:{value}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_profile_field_overrules_the_old_string() {
        let unconfined = Some(SecurityProfile::new().with_profile_type(ProfileType::Unconfined));
        assert_eq!(profile(&unconfined, "runtime/default").unwrap(), Profile::Unconfined);
        assert_eq!(profile(&None, "localhost//a.json").unwrap(), Profile::Named("/a.json"));
        assert_eq!(profile(&None, "").unwrap(), Profile::Unset);
        assert!(profile(&None, "/a.json").is_err());
    }

    #[tokio::test]
    async fn a_profile_that_cannot_be_applied_is_refused() {
        for path in ["/no/such/profile.json", "/dev/null", "/dev/zero"] {
            assert!(seccomp(Profile::Named(path)).await.unwrap_err().message().contains(path));
        }
        assert!(apparmor(Profile::Named("strict"), &SystemInfo::default()).is_err());
    }
}
