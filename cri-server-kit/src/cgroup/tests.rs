//! Reads fixture trees in the layout of each cgroup version.

use std::fs;
use std::path::Path;
use std::time::Duration;

use cri_api::ErrorKind;
use tempfile::TempDir;

use super::*;

fn tree(files: &[(&str, &str)]) -> (TempDir, Hierarchy) {
    let root = TempDir::new().unwrap();
    for (name, content) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let hierarchy = Hierarchy::at(root.path());
    (root, hierarchy)
}

/// Both fixtures describe the same container.
fn assert_stats(cgroup: &Cgroup) {
    assert_eq!(cgroup.cpu().unwrap().usage_core_nano_seconds().value, 7000);
    let memory = cgroup.memory().unwrap();
    assert!(memory.timestamp > 0);
    let bytes = [
        memory.usage_bytes(),
        memory.working_set_bytes(),
        memory.available_bytes(),
        memory.rss_bytes(),
    ];
    assert_eq!(bytes.map(|figure| figure.value), [1000, 700, 3300, 500]);
    assert_eq!((memory.page_faults().value, memory.major_page_faults().value), (40, 4));
    let swap = cgroup.swap().unwrap();
    assert_eq!((swap.swap_usage_bytes().value, swap.swap_available_bytes().value), (100, 900));
    assert_eq!(cgroup.processes().unwrap().process_count().value, 3);
    let Throttling { periods, throttled_periods, throttled } = cgroup.throttling().unwrap();
    assert_eq!((periods, throttled_periods, throttled), (9, 2, Duration::from_micros(5)));
    assert_eq!(cgroup.oom_kills().unwrap(), 1);
}

#[test]
fn v1_with_cgroupfs_paths() {
    let stat = "rss 1\ntotal_rss_huge 2\ntotal_rss 500\ntotal_swap 100\ntotal_pgfault 40\ntotal_pgmajfault 4\ntotal_inactive_file 300\n";
    let (_root, hierarchy) = tree(&[
        ("unified/cgroup.controllers", ""),
        ("cpuacct/pod/c/cpuacct.usage", "7000\n"),
        ("cpu/pod/c/cpu.stat", "nr_periods 9\nnr_throttled 2\nthrottled_time 5000\n"),
        ("memory/pod/c/memory.usage_in_bytes", "1000\n"),
        ("memory/pod/c/memory.limit_in_bytes", "4000\n"),
        ("memory/pod/c/memory.memsw.limit_in_bytes", "5000\n"),
        ("memory/pod/c/memory.stat", stat),
        ("memory/pod/c/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 1\n"),
        ("pids/pod/c/pids.current", "3\n"),
        ("memory/pod/memory.usage_in_bytes", "10\n"),
        ("memory/pod/memory.limit_in_bytes", "9223372036854771712\n"),
        ("memory/pod/memory.stat", "total_inactive_file 20\n"),
    ]);
    assert!(!hierarchy.is_unified());
    let cgroup = hierarchy.member_of("5:cpu,cpuacct:/other\n4:memory:/pod/c\n0::/\n").unwrap();
    assert_stats(&cgroup);
    assert_eq!((cgroup.io(), cgroup.cpu().unwrap().psi), (None, None));

    let pod = cgroup.parent().unwrap().memory().unwrap();
    assert_eq!(pod.working_set_bytes.map(|bytes| bytes.value), Some(0));
    assert_eq!((pod.available_bytes, pod.rss_bytes), (None, None));
}

#[test]
fn v2_with_systemd_paths() {
    let files = [
        ("cpu.stat", "usage_usec 7\nuser_usec 4\nnr_periods 9\nnr_throttled 2\nthrottled_usec 5\n"),
        ("memory.current", "1000\n"),
        ("memory.max", "4000\n"),
        ("memory.stat", "anon_thp 2\nanon 500\ninactive_file 300\npgfault 40\npgmajfault 4\n"),
        ("memory.swap.current", "100\n"),
        ("memory.swap.max", "1000\n"),
        ("memory.events", "low 0\noom 6\noom_kill 1\noom_group_kill 0\n"),
        ("pids.current", "3\n"),
        ("io.pressure", "some avg10=1.50 avg60=0.25 avg300=0.00 total=12\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=3\n"),
    ]
    .map(|(name, content)| (format!("k.slice/k-pod.slice/shim-c.scope/{name}"), content));
    let mut files: Vec<_> = files.iter().map(|(name, content)| (name.as_str(), *content)).collect();
    files.push(("cgroup.controllers", "cpu memory pids\n"));
    let (root, hierarchy) = tree(&files);
    let cgroup = hierarchy.cgroup("k-pod.slice:shim:c").unwrap();
    assert_stats(&cgroup);
    assert_stats(&hierarchy.member_of("0::/k.slice/k-pod.slice/shim-c.scope\n").unwrap());
    let io = cgroup.io().unwrap();
    assert_eq!(
        (io.psi().some().avg10, io.psi().some().total, io.psi().full().total),
        (1.5, 12_000, 3000)
    );

    fs::write(root.path().join("k.slice/k-pod.slice/shim-c.scope/memory.max"), "max\n").unwrap();
    assert_eq!(cgroup.memory().unwrap().available_bytes, None);
    let gone = hierarchy.cgroup("/gone").unwrap();
    assert!(gone.cpu().unwrap_err().is_not_found() && gone.oom_kills().unwrap_err().is_not_found());
}

#[test]
fn names_expand_to_paths() {
    for (name, path) in [
        ("", "/"),
        ("kubepods/pod1", "/kubepods/pod1"),
        ("-.slice", "/"),
        ("a-b-c.slice", "/a.slice/a-b.slice/a-b-c.slice"),
        ("/a.slice/a-b.slice", "/a.slice/a-b.slice"),
        ("/a.slice/x.scope", "/a.slice/x.scope"),
        (":shim:id", "/system.slice/shim-id.scope"),
    ] {
        assert_eq!(expand(name).unwrap(), Path::new(path), "{name}");
    }
    for name in ["/a/../../etc", "a--b.slice", ".slice", "a:shim:id"] {
        assert_eq!(expand(name).unwrap_err().kind(), ErrorKind::InvalidArgument, "{name}");
    }
}
