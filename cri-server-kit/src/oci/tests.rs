//! Checks generated specs, including those for node features that a test machine may lack.

use cri_api::v1::{
    Capability, CdiDevice, ContainerConfig, Device, HugepageLimit, IdMapping, LinuxContainerConfig,
    LinuxContainerResources, LinuxContainerSecurityContext as Security, LinuxPodSandboxConfig,
    LinuxSandboxSecurityContext, Mount, MountPropagation, NamespaceMode, NamespaceOption,
    PodSandboxConfig, ProfileType, RuntimeHandlerFeatures, SeLinuxOption, SecurityProfile,
    UserNamespace,
};
use cri_api::{ErrorKind, Result};
use serde_json::{Value, json};

use super::{Host, SelinuxLabels, SpecBuilder};
use crate::backend::ImageDefaults;

struct Case {
    host: Host,
    pod: LinuxSandboxSecurityContext,
    config: ContainerConfig,
}

impl Case {
    fn new(config: ContainerConfig) -> Self {
        Self { host: Host::typical(), pod: LinuxSandboxSecurityContext::new(), config }
    }

    fn secured(security: Security) -> Self {
        Self::new(
            ContainerConfig::new()
                .with_linux(LinuxContainerConfig::new().with_security_context(security)),
        )
    }

    fn pod_config(&self) -> PodSandboxConfig {
        let linux = LinuxPodSandboxConfig::new().with_cgroup_parent("/k.slice/k-p.slice");
        PodSandboxConfig::new().with_linux(linux.with_security_context(self.pod.clone()))
    }

    /// As the OCI runtime reads it.
    fn spec(&self) -> Result<Value> {
        let scratch = tempfile::tempdir().unwrap();
        let image = ImageDefaults::new().with_cmd(["sh"]);
        let spec = SpecBuilder::new(&self.host, "c", &self.pod_config(), &self.config, &image)
            .features(RuntimeHandlerFeatures::new().with_recursive_read_only_mounts(true))
            .pod_namespaces("/root/pods/p")
            .pod_shm(scratch.path())
            .build(scratch.path());
        let spec = tokio::runtime::Builder::new_current_thread().build()?.block_on(spec)?;
        Ok(serde_json::to_value(spec).unwrap())
    }

    fn refusal(&self) -> String {
        self.spec().unwrap_err().message().into()
    }

    /// Each namespace as `kind` if private, and as `kind=pin` if joined.
    fn namespaces(&self) -> String {
        let describe = |it: &Value| {
            let pin = it["path"].as_str().map(|path| path.replace("/root/pods/p/", "="));
            it["type"].as_str().unwrap().to_owned() + &pin.unwrap_or_default()
        };
        self.spec().unwrap()["linux"]["namespaces"]
            .as_array()
            .unwrap()
            .iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join(" ")
    }
}

fn local(name: &str) -> SecurityProfile {
    SecurityProfile::new().with_profile_type(ProfileType::Localhost).with_localhost_ref(name)
}

#[test]
fn namespaces_follow_the_pod_and_the_container() {
    use NamespaceMode::{Container, Node, Pod, Target};
    let modes = |network, pid, ipc| {
        NamespaceOption::new().with_network(network).with_pid(pid).with_ipc(ipc)
    };
    let case = |pod: NamespaceOption, container: NamespaceOption| {
        let pod = LinuxSandboxSecurityContext::new().with_namespace_options(pod);
        Case { pod, ..Case::secured(Security::new().with_namespace_options(container)) }
    };
    let shared = || modes(Pod, Pod, Pod);
    assert_eq!(
        case(shared(), shared()).namespaces(),
        "mount pid=pid network=net ipc=ipc uts=uts cgroup"
    );
    assert_eq!(case(modes(Node, Node, Node), shared()).namespaces(), "mount cgroup");
    assert_eq!(
        case(modes(Node, Container, Pod), shared()).namespaces(),
        "mount pid ipc=ipc cgroup"
    );
    assert!(case(shared(), modes(Target, Pod, Pod)).refusal().contains("net namespace"));

    let range = [IdMapping::new().with_host_id(70_000).with_length(65_536)];
    let mapped = || {
        shared().with_userns_options(
            UserNamespace::new().with_uids(range.clone()).with_gids(range.clone()),
        )
    };
    assert!(case(mapped(), shared()).namespaces().starts_with("user=user mount"));
    let spec = case(mapped(), mapped()).spec().unwrap();
    assert_eq!(
        spec["linux"]["uidMappings"],
        json!([{"containerID": 0, "hostID": 70_000, "size": 65_536}])
    );
    assert!(case(shared(), mapped()).refusal().contains("user namespace"));
    assert!(case(mapped(), modes(Pod, Node, Pod)).refusal().contains("pid namespace"));
}

#[test]
fn capabilities_are_added_and_dropped() {
    let case = |add: &[&str], drop: &[&str]| {
        let asked = Capability::new()
            .with_add_capabilities(add.to_vec())
            .with_drop_capabilities(drop.to_vec());
        Case::secured(Security::new().with_capabilities(asked))
    };
    let granted = |add: &[&str], drop: &[&str]| {
        case(add, drop).spec().unwrap()["process"]["capabilities"]["bounding"].take()
    };
    assert_eq!(granted(&[], &[]).as_array().unwrap().len(), 14);
    assert_eq!(granted(&["net_admin", "CAP_KILL"], &["ALL", "KILL"]), json!(["CAP_NET_ADMIN"]));
    let most = granted(&["ALL"], &["CHOWN"]).to_string();
    assert!(most.contains("CAP_SYS_ADMIN") && !most.contains("CAP_CHOWN"));
    assert!(case(&[], &["NET_RAWW"]).refusal().contains("NET_RAWW"));
    let mut limited = case(&["SYS_RESOURCE"], &[]);
    limited.host.capabilities.remove(&oci_spec::runtime::Capability::SysResource);
    assert!(limited.refusal().contains("CAP_SYS_RESOURCE"));
}

#[test]
fn privilege_lifts_the_confinement() {
    let security =
        Security::new().with_masked_paths(["/proc/kcore"]).with_seccomp(SecurityProfile::new());
    let confined = Case::secured(security.clone()).spec().unwrap()["linux"].take();
    assert_eq!(confined["maskedPaths"], json!(["/proc/kcore"]));
    assert_eq!(confined["seccomp"]["defaultAction"], "SCMP_ACT_ERRNO");
    assert_eq!(confined["resources"]["devices"], json!([{"allow": false, "access": "rwm"}]));

    let case = Case::secured(security.with_privileged(true));
    let free = case.spec().unwrap()["linux"].take();
    assert_eq!((&free["maskedPaths"], &free["seccomp"]), (&Value::Null, &Value::Null));
    assert!(case.spec().unwrap()["mounts"].to_string().contains("nsdelegate"));
    assert!(free["devices"].as_array().unwrap().iter().any(|node| node["path"] == "/dev/null"));
}

#[test]
fn apparmor_and_selinux_follow_the_node() {
    let mut case = Case::secured(Security::new().with_apparmor(local("web")));
    assert!(case.refusal().contains("AppArmor"));
    let profiles = tempfile::NamedTempFile::new().unwrap();
    case.host.apparmor_profiles = Some(profiles.path().into());
    std::fs::write(&profiles, "web2 (enforce)\n").unwrap();
    assert!(case.refusal().contains("not loaded"));
    std::fs::write(&profiles, "web2 (enforce)\nweb (complain)\n").unwrap();
    assert_eq!(case.spec().unwrap()["process"]["apparmorProfile"], "web");
    let mut case = Case::secured(Security::new());
    case.host.default_apparmor_profile = Some("shim-default".into());
    assert_eq!(case.spec().unwrap()["process"]["apparmorProfile"], "shim-default");

    case.pod.selinux_options = Some(SeLinuxOption::new().with_level("s0:c1,c2"));
    assert_eq!(case.spec().unwrap()["process"]["selinuxLabel"], Value::Null);
    case.host.selinux = true;
    let labels = SelinuxLabels::of(&case.host, &case.pod_config(), &case.config).unwrap().unwrap();
    assert_eq!(labels.process, "system_u:system_r:container_t:s0:c1,c2");
    assert_eq!(labels.files, "system_u:object_r:container_file_t:s0:c1,c2");
    // With no `/dev/shm` of the pod's own there is nothing to relabel, which would need root.
    case.pod.namespace_options = Some(NamespaceOption::new().with_ipc(NamespaceMode::Node));
    let spec = case.spec().unwrap();
    assert_eq!(spec["process"]["selinuxLabel"], labels.process);
    assert_eq!(spec["linux"]["mountLabel"], labels.files);
    case.pod.selinux_options = Some(SeLinuxOption::new().with_level("s0\",upperdir=/"));
    assert!(case.refusal().contains("not an SELinux label"));
}

#[test]
fn a_seccomp_file_is_used_whole_or_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let case = Case::secured(Security::new().with_seccomp(local(file.path().to_str().unwrap())));
    let conditional = json!({
        "defaultAction": "SCMP_ACT_ERRNO",
        "syscalls": [
            {"names": ["bpf"], "action": "SCMP_ACT_ALLOW", "Includes": {"caps": ["CAP_BPF"]}},
        ],
    });
    for (text, why) in
        [("", "EOF"), ("{}", "defaultAction"), (&conditional.to_string(), "includes")]
    {
        std::fs::write(&file, text).unwrap();
        assert!(case.refusal().contains(why), "{}", case.refusal());
    }
    std::fs::write(&file, "\u{feff}{\"DefaultAction\": \"SCMP_ACT_LOG\", \"syscalls\": null}")
        .unwrap();
    assert_eq!(case.spec().unwrap()["linux"]["seccomp"], json!({"defaultAction": "SCMP_ACT_LOG"}));
}

#[test]
fn limits_suit_the_cgroup_version() {
    let limits = LinuxContainerResources::new()
        .with_memory_limit_in_bytes(4096)
        .with_cpu_quota(-1)
        .with_oom_score_adj(-997)
        .with_hugepage_limits([HugepageLimit::new().with_page_size("2MB")])
        .with_unified([("memory.oom.group", "1")]);
    let mut case = Case::new(
        ContainerConfig::new().with_linux(LinuxContainerConfig::new().with_resources(limits)),
    );
    let spec = case.spec().unwrap();
    assert_eq!(spec["linux"]["cgroupsPath"], "k-p.slice:shim:c");
    let resources = &spec["linux"]["resources"];
    assert_eq!(resources["memory"], json!({"limit": 4096, "swap": 4096}));
    assert_eq!(resources["cpu"], json!({"quota": -1}));
    assert_eq!(resources["hugepageLimits"], json!([{"pageSize": "2MB", "limit": 0}]));
    assert_eq!(resources["unified"]["memory.oom.group"], "1");
    assert_eq!(spec["process"]["oomScoreAdj"], -997);
    case.host.lowest_oom_score_adj = 0;
    assert_eq!(case.spec().unwrap()["process"]["oomScoreAdj"], 0);
    case.host.cgroup_v2 = false;
    assert_eq!(case.spec().unwrap_err().kind(), ErrorKind::FailedPrecondition);
}

#[test]
fn mounts_are_resolved_ordered_and_checked() {
    let dir = tempfile::tempdir().unwrap();
    let real = dir.path().canonicalize().unwrap();
    std::os::unix::fs::symlink(&real, real.join("link")).unwrap();
    let mount = |at: &str| {
        Mount::new().with_container_path(at).with_host_path(real.join("link").to_str().unwrap())
    };
    let case = |mounts: Vec<Mount>| Case::new(ContainerConfig::new().with_mounts(mounts));
    let recursive = || mount("/a/b").with_recursive_read_only(true);

    let spec =
        case(vec![recursive().with_readonly(true), mount("/a"), mount("/dev")]).spec().unwrap();
    let mounts = spec["mounts"].as_array().unwrap();
    let order: Vec<_> = mounts.iter().map(|mount| mount["destination"].as_str().unwrap()).collect();
    assert_eq!(order, ["/proc", "/sys", "/sys/fs/cgroup", "/a", "/dev", "/a/b"]);
    assert_eq!(mounts[5]["source"], json!(real));
    assert_eq!(mounts[5]["options"], json!(["rbind", "rprivate", "rro"]));
    let restricted = |option: &str| case(vec![mount("/a").with_mount_options([option])]);
    assert_eq!(restricted("noexec").spec().unwrap()["mounts"][7]["options"][3], "noexec");
    assert!(restricted("rshared").refusal().contains("rshared"));
    assert!(case(vec![recursive()]).refusal().contains("must be read-only"));
    let shared = recursive().with_readonly(true).with_propagation(MountPropagation::Bidirectional);
    assert!(case(vec![shared]).refusal().contains("private propagation"));
    assert!(case(vec![mount("/a").with_host_path("relative")]).refusal().contains("absolute"));
}

#[test]
fn a_device_gets_a_node_and_a_rule() {
    let device = Device::new()
        .with_host_path("/dev/null")
        .with_container_path("/dev/sink")
        .with_permissions("w");
    let spec = Case::new(ContainerConfig::new().with_devices([device.clone()])).spec().unwrap();
    assert_eq!(spec["linux"]["devices"][0]["path"], "/dev/sink");
    let rule = json!({"allow": true, "type": "c", "major": 1, "minor": 3, "access": "w"});
    assert_eq!(spec["linux"]["resources"]["devices"][1], rule);
    let plain_file = ContainerConfig::new().with_devices([device.with_host_path("/proc/version")]);
    assert!(Case::new(plain_file).refusal().contains("neither a device"));
}

#[test]
fn an_environment_value_arrives_unchanged_or_is_refused_unquoted() {
    let case =
        |value: &[u8]| Case::new(ContainerConfig::new().with_envs([("KEY", value.to_vec())]));
    let spec = case("a\n\u{fffd}é".as_bytes()).spec().unwrap();
    assert_eq!(spec["process"]["env"][2], "KEY=a\n\u{fffd}é");
    for value in [b"hunter2\0", b"hunter2\xff"] {
        let refusal = case(value).refusal();
        assert!(refusal.contains("KEY") && !refusal.contains("hunter2"));
    }
}

#[test]
fn none_of_the_spec_crates_own_defaults_gets_in() {
    let mut case = Case::new(ContainerConfig::new());
    let spec = case.spec().unwrap();
    assert_eq!((&spec["hostname"], &spec["process"]["rlimits"]), (&Value::Null, &Value::Null));
    assert_eq!(spec["root"]["readonly"], false);
    assert_eq!(spec["process"]["noNewPrivileges"], false);
    assert_eq!(spec["process"]["capabilities"]["ambient"], json!([]));
    assert_eq!(spec["linux"]["maskedPaths"], json!([]));
    case.host = case.host.with_nofile_limit(1024, 4096);
    let limit = json!([{"type": "RLIMIT_NOFILE", "soft": 1024, "hard": 4096}]);
    assert_eq!(case.spec().unwrap()["process"]["rlimits"], limit);
}

#[test]
fn cdi_devices_edit_the_spec() {
    let [low, high] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let overridden = json!({"cdiVersion": "0.6.0", "kind": "example.com/gpu", "devices": [
        {"name": "0", "containerEdits": {"env": ["GPU=overridden"]}},
        {"name": "twice"}, {"name": "lost", "containerEdits": {"deviceNodes": [{"path": "/absent"}]}},
    ]});
    std::fs::write(low.path().join("gpu.json"), overridden.to_string()).unwrap();
    let twice = "{cdiVersion: 0.6.0, kind: example.com/gpu, devices: [{name: twice}]}";
    std::fs::write(low.path().join("twice.yaml"), twice).unwrap();
    std::fs::write(low.path().join("new.yaml"), twice.replace("0.6.0", "2.0.0")).unwrap();
    let generated = "---
cdiVersion: 0.7.0
kind: example.com/gpu
containerEdits:
  hooks: [{hookName: createContainer, path: /hook, args: [hook, link]}]
  mounts: [{hostPath: /lib/gpu, containerPath: /opt, options: [ro, bind]}]
devices:
- name: 0
  containerEdits:
    env: [GPU=zero]
    additionalGids: [0, 44]
    deviceNodes: [{path: /dev/gpu0, hostPath: /dev/null, permissions: rw, fileMode: 0660}]
- name: '1'
  containerEdits:
    deviceNodes: [{path: /dev/gpu1, type: c, major: 195, minor: 1}]
";
    std::fs::write(high.path().join("gpu.yaml"), generated).unwrap();
    let case = |name: &str| {
        let inner = Mount::new().with_container_path("/opt/inner").with_host_path("/dev");
        let config = ContainerConfig::new()
            .with_cdi_devices([CdiDevice::new().with_name(format!("example.com/gpu={name}"))])
            .with_annotations([("cdi.k8s.io/plugin", "example.com/gpu=1,example.com/gpu=0")])
            .with_envs([("GPU", b"none".to_vec())])
            .with_mounts([inner]);
        let mut case = Case::secured(Security::new().with_run_as_user(7));
        case.config = config.with_linux(case.config.linux().clone());
        case.host = case.host.with_cdi_dirs([low.path(), high.path()]);
        case
    };

    let spec = case("0").spec().unwrap();
    assert_eq!(spec["process"]["env"].as_array().unwrap()[2..], ["GPU=zero"]);
    assert_eq!(spec["process"]["user"]["additionalGids"], json!([0, 44]));
    let hook = json!({"createContainer": [{"path": "/hook", "args": ["hook", "link"]}]});
    assert_eq!(spec["hooks"], hook);
    let last_mounts = spec["mounts"].as_array().unwrap().iter().skip(7);
    assert!(last_mounts.map(|mount| &mount["destination"]).eq(["/opt", "/opt/inner"].iter()));
    let nodes = json!([
        {"path": "/dev/gpu0", "type": "c", "major": 1, "minor": 3, "fileMode": 0o660, "uid": 7, "gid": 0},
        {"path": "/dev/gpu1", "type": "c", "major": 195, "minor": 1, "uid": 7, "gid": 0},
    ]);
    assert_eq!(spec["linux"]["devices"], nodes);
    assert_eq!(spec["linux"]["resources"]["devices"][1]["access"], "rw");
    for (name, why) in
        [("twice", "twice.yaml"), ("lost", "/absent"), ("9", "new.yaml: CDI version")]
    {
        assert!(case(name).refusal().contains(why), "{}", case(name).refusal());
    }
}
