//! What network plugins, GPU tooling and debugging tools expect of a runtime.

use cri_api::v1::{CdiDevice, LinuxContainerSecurityContext as Security, SeLinuxOption};
use cri_client::Client;
use cri_e2e::{Daemon, REGISTRY, SCRATCH, sh};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::node::{BUSYBOX, Node, container, pod, secured, separate_pids};

/// Installs a wrapper round runc, a chained plugin in the network's directory, and a CDI device.
const INSTALL: &str = r#"
    printf '#!/bin/sh\necho "$*" >>/run/lab/calls\nexec runc "$@"\n' >wrapper
    printf '#!/bin/sh\n[ $CNI_COMMAND != ADD ] || { echo $CNI_NETNS >/run/lab/netns; jq .prevResult; }\n' >witness
    chmod +x wrapper witness
    directory=/etc/cni/net.d/$(jq -r .name /etc/cni/net.d/10-lab.conflist)
    mkdir -p $directory /var/run/cdi && echo '{"type": "witness"}' >$directory/witness.conf
    echo driver >library
    echo "{cdiVersion: 0.6.0, kind: example.com/gpu, devices: [{name: '0', containerEdits: {
        env: [GPU=zero], deviceNodes: [{path: /dev/gpu0, hostPath: /dev/full}],
        mounts: [{hostPath: $PWD/library, containerPath: /lib/gpu, options: [ro, bind]}],
        hooks: [{hookName: createRuntime, path: /bin/touch, args: [touch, /run/lab/hooked]}]
        }}]}" | tr -d '\n' >/var/run/cdi/gpu.yaml
"#;

#[tokio::test]
#[ignore = "needs the lab"]
async fn add_ons_find_what_containerd_gives_them() {
    let dir = format!("{SCRATCH}/add-ons");
    sh(&format!("mkdir {dir}; cd {dir}; {INSTALL}")).await;
    // As systemd starts a service.
    setrlimit(Resource::Nofile, Rlimit { current: Some(1024), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let wrapper = format!("{dir}/wrapper");
    let plugins = format!("/opt/cni/bin:{dir}");
    let flags = ["--registry-mirror", REGISTRY, "--runtime", &wrapper, "--cni-bin-dir", &plugins];
    let shim = Daemon::shim("oci-shim", &flags).await;
    let node = Node { cri: Client::connect(shim.socket()).await.unwrap(), shim };
    node.cri.pull(BUSYBOX).await.unwrap();

    let mut pod = node.run(pod("add-ons", separate_pids()), "").await.unwrap();
    assert_eq!(sh("stat -f -c %T $(grep ^/var/run/netns/ /run/lab/netns)").await, "nsfs");

    let cilium = Security::new().with_selinux_options(SeLinuxOption::new().with_type("spc_t"));
    let gpu = CdiDevice::new().with_name("example.com/gpu=0");
    let config = secured(container("gpu", "exec sleep 600"), cilium).with_cdi_devices([gpu]);
    let id = pod.start(config).await;
    let script = "echo $GPU $(cat /lib/gpu) $(head -c 3 /dev/gpu0 | wc -c) $(ulimit -Sn)
        awk '/open files/ { print $4 }' /proc/1/limits";
    assert_eq!(pod.exec(&id, script).await, "zero driver 3 1024\n1024");
    sh(&format!("test -e /run/lab/hooked; grep -q ' create .*{id}' /run/lab/calls")).await;

    let script = "mount -t tmpfs none /home";
    let debugger = secured(container("debugger", script), Security::new().with_privileged(true));
    pod.create(debugger.clone()).await.unwrap_err();
    let linux = pod.config.linux.as_mut().unwrap();
    linux.security_context.as_mut().unwrap().privileged = true;
    let id = pod.start(debugger).await;
    assert_eq!(node.cri.wait_for_exit(&id).await.unwrap().exit_code, Some(0));

    sh(&format!("rm {dir}/witness /etc/cni/net.d/*/witness.conf")).await;
    node.remove_pods().await;
    node.assert_clean().await;
}
