//! Finding what pods have left on a node that runs `oci-shim`.

use crate::{SCRATCH, sh};

/// The process id of `oci-shim`'s keeper, which must be running.
pub async fn keeper_pid() -> u32 {
    sh("pgrep --exact oci-keeper --runstates R,S,D").await.parse().expect("there is one keeper")
}

/// One line for each trace of a pod, so nothing on a clean node. A line starts with its kind:
/// `process`, `descriptor`, `namespace`, `mount`, `veth`, `cgroup`, `lease` or `state`.
pub async fn oci_shim_leftovers() -> String {
    let keeper = keeper_pid().await;
    sh(&format!(
        r#"set +e
        root=$(realpath {SCRATCH}/oci-shim)
        kind() {{ sed "s/^/$1: /"; }}
        ps --no-headers -o stat,args --ppid {keeper} | kind process
        for guardian in $(pgrep --exact oci-guardian --runstates R,S,D); do
            ps --no-headers -o stat,comm --ppid $guardian | grep -v oci-keeper | kind process
            find /proc/$guardian/fd -lname '/memfd:spool*' | kind descriptor
        done
        for process in /proc/[0-9]*; do
            # In the guest, systemd gives some of its services a mount namespace too.
            grep -qs '^0::/system.slice/systemd-' $process/cgroup && continue
            [ $process/ns/mnt -ef /proc/self/ns/mnt ] || readlink $process/exe
        done | kind process
        grep ' - nsfs ' /proc/self/mountinfo | grep $root/ | kind namespace
        find /run/netns -name 'cni-*' | kind namespace
        grep -v ' - nsfs ' /proc/self/mountinfo | grep $root/ | kind mount
        ip -oneline link show type veth | kind veth
        for tree in /sys/fs/cgroup/{{,*/}}{{kubepods,node_agent,k8s.io,oci-shim}}; do
            find $tree ! -fstype tmpfs -regextype egrep -regex '.*/[0-9a-f]{{64}}'
        done | kind cgroup
        find /sys/fs/cgroup -name 'oci-shim-*.scope' | kind cgroup
        find /var/lib/cni -name '10.88.*' | kind lease
        find $root/{{pods,bundles,cni,images/leases,sandboxes,containers}} \
            /run/oci-shim/*/{{scratch,exits,runtime-*}} -mindepth 1 -maxdepth 1 \
            ! -name .cache ! -name .empty-directory | kind state
        find $root/records -regextype egrep -regex '.*[0-9a-f]{{64}}.*' | kind state
        true"#
    ))
    .await
}
