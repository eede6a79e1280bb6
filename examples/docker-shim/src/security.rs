//! Security contexts.

use bollard::models::{HostConfig, SystemInfo};
use cri_api::v1::{
    Capability, LinuxContainerSecurityContext, LinuxSandboxSecurityContext, NamespaceMode,
    NamespaceOption, ProfileType, SeLinuxOption, SecurityProfile, SupplementalGroupsPolicy,
};
use cri_api::{Error, ErrorKind, Result};
use cri_server_kit::oci::default_seccomp_profile;
use tokio::io::AsyncReadExt;

use crate::error::unsupported;

/// Docker's own profile is about 13 KiB.
const MAX_SECCOMP_PROFILE: u64 = 1 << 20;

pub fn check_user_namespace(namespaces: &NamespaceOption) -> Result<()> {
    match &namespaces.userns_options {
        Some(user) if user.mode != NamespaceMode::Node => Err(unsupported("pod user namespaces")),
        _ => Ok(()),
    }
}

/// The pause process needs nothing, so it keeps Docker's default profiles whatever the pod's are.
pub fn sandbox_options(
    context: &LinuxSandboxSecurityContext,
    docker: &SystemInfo,
) -> Result<Vec<String>> {
    // A privileged pod's containers get no label either.
    let mut options =
        if context.privileged { Vec::new() } else { selinux(context.selinux_options(), docker)? };
    options.push("no-new-privileges".into());
    Ok(options)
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
    #[allow(deprecated, reason = "older clients send only these")]
    let old_seccomp = &context.seccomp_profile_path;
    #[allow(deprecated, reason = "older clients send only these")]
    let old_apparmor = &context.apparmor_profile;
    match profile(&context.apparmor, old_apparmor)? {
        Profile::Default if context.privileged => {}
        profile => options.extend(apparmor(profile, docker)?),
    }
    if context.privileged {
        return Ok(());
    }

    options.extend(selinux(context.selinux_options(), docker)?);
    options.extend(match profile(&context.seccomp, old_seccomp)? {
        Profile::Default if has_builtin_seccomp(docker) => Some(default_seccomp(context)?),
        profile => seccomp(profile, docker).await?,
    });
    config.cap_add = Some(not_dropped(capabilities));
    config.cap_drop = Some(capabilities.drop_capabilities.clone());
    config.masked_paths = Some(context.masked_paths.clone());
    config.readonly_paths = Some(context.readonly_paths.clone());
    Ok(())
}

/// In Docker an add beats a drop of the same name, `ALL` included. In Kubernetes the drop wins.
fn not_dropped(asked: &Capability) -> Vec<String> {
    let bare = |name: &str| name.to_ascii_uppercase().trim_start_matches("CAP_").to_owned();
    let dropped: Vec<_> = asked.drop_capabilities.iter().map(|name| bare(name)).collect();
    asked.add_capabilities.iter().filter(|name| !dropped.contains(&bare(name))).cloned().collect()
}

/// Docker's entry for a security module that it uses, such as `name=seccomp,profile=builtin`.
fn module<'a>(docker: &'a SystemInfo, name: &str) -> Option<&'a String> {
    let is_it = |entry: &&String| entry.split(',').any(|it| it.strip_prefix("name=") == Some(name));
    docker.security_options.iter().flatten().find(is_it)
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

/// False if the operator has given Docker a default profile of their own, which then applies.
fn has_builtin_seccomp(docker: &SystemInfo) -> bool {
    let is_builtin =
        |it: &String| it.ends_with("profile=builtin") || it.ends_with("profile=default");
    module(docker, "seccomp").is_some_and(is_builtin)
}

/// The kit's profile, because Docker's allows `AF_ALG` sockets before Docker 29.4.2.
fn default_seccomp(context: &LinuxContainerSecurityContext) -> Result<String> {
    let json = serde_json::to_string(&default_seccomp_profile(context)?);
    Ok(format!("seccomp={}", json.map_err(std::io::Error::from)?))
}

async fn seccomp(profile: Profile<'_>, docker: &SystemInfo) -> Result<Option<String>> {
    let confines = module(docker, "seccomp").is_some_and(|it| !it.ends_with("profile=unconfined"));
    let path = match profile {
        Profile::Default if confines => return Ok(None),
        Profile::Default => return Err(unsupported("a default seccomp profile on this node")),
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
    let text = text.trim_start_matches('\u{feff}');
    // Docker takes either JSON or the word `unconfined` in this option, so a file that holds that
    // word would switch seccomp off.
    if size as u64 > MAX_SECCOMP_PROFILE || !text.trim_start().starts_with('{') {
        return Err(Error::invalid_argument(format!("{what}: not a JSON object of up to 1 MiB")));
    }
    Ok(Some(format!("seccomp={text}")))
}

fn apparmor(profile: Profile<'_>, docker: &SystemInfo) -> Result<Option<String>> {
    let enabled = module(docker, "apparmor").is_some();
    match profile {
        Profile::Unset => Ok(None),
        Profile::Default if enabled => Ok(None),
        Profile::Unconfined => Ok(enabled.then(|| "apparmor=unconfined".into())),
        Profile::Named(name) if enabled => {
            Ok(Some(format!("apparmor={}", name.strip_prefix("localhost/").unwrap_or(name))))
        }
        // Refused, because without AppArmor Docker would ignore the profile and run the container
        // unconfined.
        Profile::Default | Profile::Named(_) => Err(unsupported("AppArmor profiles on this node")),
    }
}

fn selinux(options: &SeLinuxOption, docker: &SystemInfo) -> Result<Vec<String>> {
    let parts = [
        ("user", &options.user),
        ("role", &options.role),
        ("type", &options.r#type),
        ("level", &options.level),
    ];
    let given = parts.into_iter().filter(|(_, value)| !value.is_empty());
    let labels: Vec<_> = given.map(|(part, value)| format!("label={part}:{value}")).collect();
    // Refused, because without SELinux Docker would ignore the labels.
    if !labels.is_empty() && module(docker, "selinux").is_none() {
        return Err(unsupported("SELinux options on this node"));
    }
    Ok(labels)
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
            let error = seccomp(Profile::Named(path), &SystemInfo::default()).await.unwrap_err();
            assert!(error.message().contains(path));
        }
        assert!(apparmor(Profile::Named("strict"), &SystemInfo::default()).is_err());
    }

    async fn confined(
        context: &LinuxContainerSecurityContext,
        modules: &str,
    ) -> Result<HostConfig> {
        let security_options = Some(modules.split(' ').map(String::from).collect());
        let docker = SystemInfo { security_options, ..Default::default() };
        let mut config = HostConfig::default();
        confine(&mut config, context, &docker).await.map(|()| config)
    }

    #[tokio::test]
    async fn a_setting_that_docker_would_pass_over_is_refused() {
        let context = LinuxContainerSecurityContext::new;
        let named = SecurityProfile::new()
            .with_profile_type(ProfileType::Localhost)
            .with_localhost_ref("strict");
        for (context, needs) in [
            (context().with_seccomp(SecurityProfile::new()), "name=seccomp,profile=builtin"),
            (context().with_apparmor(SecurityProfile::new()), "name=apparmor"),
            (context().with_apparmor(named).with_privileged(true), "name=apparmor"),
            (
                context().with_selinux_options(SeLinuxOption::new().with_level("s0:c1")),
                "name=selinux",
            ),
        ] {
            confined(&context, needs).await.unwrap();
            assert!(
                confined(&context, "name=seccomp,profile=unconfined").await.is_err(),
                "{needs}"
            );
        }
    }

    #[test]
    fn a_drop_beats_an_add() {
        let asked = Capability::new()
            .with_add_capabilities(["ALL", "CAP_SYS_ADMIN", "NET_ADMIN"])
            .with_drop_capabilities(["all", "sys_admin"]);
        assert_eq!(not_dropped(&asked), ["NET_ADMIN"]);
    }
}
