//! A container's config, merged over its image's defaults.

use std::collections::HashMap;

use cri_api::v1::{ContainerConfig, PodSandboxConfig};

use super::ImageDefaults;

impl ImageDefaults {
    pub(crate) fn command_of(&self, config: &ContainerConfig) -> Vec<String> {
        // `ENTRYPOINT [""]` is how a Dockerfile clears the entry point of its base image.
        let entrypoint = if self.entrypoint == [""] { &[] } else { &self.entrypoint[..] };
        let (program, arguments) = match (&config.command[..], &config.args[..]) {
            ([], []) => (entrypoint, &self.cmd[..]),
            ([], arguments) => (entrypoint, arguments),
            given => given,
        };
        [program, arguments].concat()
    }

    pub(crate) fn env_of(
        &self,
        pod: &PodSandboxConfig,
        config: &ContainerConfig,
    ) -> Vec<(String, Vec<u8>)> {
        let hostname = hostname(pod);
        let image = self.env.iter().filter_map(|entry| entry.split_once('='));
        let defaults = [("HOSTNAME", hostname.as_str())].into_iter().chain(image);
        let given = config.envs.iter().map(|pair| (pair.key.as_str(), &pair.value[..]));

        let mut positions = HashMap::new();
        let mut env: Vec<(String, Vec<u8>)> = Vec::new();
        for (name, value) in defaults.map(|(name, value)| (name, value.as_bytes())).chain(given) {
            let position = *positions.entry(name).or_insert(env.len());
            match env.get_mut(position) {
                Some(entry) => entry.1 = value.to_vec(),
                None => env.push((name.to_owned(), value.to_vec())),
            }
        }
        env
    }

    pub(crate) fn working_dir_of<'a>(&'a self, config: &'a ContainerConfig) -> Option<&'a str> {
        let choices = [&config.working_dir, &self.working_dir];
        choices.into_iter().map(String::as_str).find(|dir| !dir.is_empty())
    }
}

/// The pod's host name, or the node's if it has none. The kubelet sends none for a host-network
/// pod.
pub(crate) fn hostname(pod: &PodSandboxConfig) -> String {
    match pod.hostname.as_str() {
        "" => rustix::system::uname().nodename().to_string_lossy().into_owned(),
        name => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_entry_point_is_none() {
        let image = ImageDefaults::new().with_entrypoint([""]).with_cmd(["sh"]);
        assert_eq!(image.command_of(&ContainerConfig::new()), ["sh"]);
        assert_eq!(image.command_of(&ContainerConfig::new().with_args(["ls"])), ["ls"]);
    }

    #[test]
    fn the_image_overrides_the_host_name_which_defaults_to_the_nodes() {
        let value = |image: ImageDefaults, pod_name: &str| {
            let pod = PodSandboxConfig::new().with_hostname(pod_name);
            image.env_of(&pod, &ContainerConfig::new()).remove(0).1
        };
        assert_eq!(value(ImageDefaults::new(), "web"), b"web");
        assert_eq!(value(ImageDefaults::new().with_env(["HOSTNAME=0.0.0.0"]), "web"), b"0.0.0.0");
        assert_eq!(value(ImageDefaults::new(), ""), rustix::system::uname().nodename().to_bytes());
    }
}
