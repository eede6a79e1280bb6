// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.

use super::*;

/// Cgroup settings. A zero or empty field leaves that setting unspecified.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct LinuxContainerResources {
    /// The length of a CPU accounting period, in microseconds.
    pub cpu_period: i64,
    /// The CPU time allowed in each period, in microseconds.
    pub cpu_quota: i64,
    /// The weight against other cgroups; 1024 stands for one core.
    pub cpu_shares: i64,
    /// The most memory that may be used.
    pub memory_limit_in_bytes: i64,
    /// From -1000 to 1000; the higher, the sooner the OOM killer picks it.
    pub oom_score_adj: i64,
    /// The CPUs that may be used, such as `0-3,6`.
    pub cpuset_cpus: String,
    /// The NUMA nodes that may be used, in the same notation.
    pub cpuset_mems: String,
    /// One limit for each huge page size.
    pub hugepage_limits: Vec<HugepageLimit>,
    /// Values to write to cgroup v2 files, by file name.
    pub unified: BTreeMap<String, String>,
    /// The most memory and swap together.
    pub memory_swap_limit_in_bytes: i64,
    unknown_fields: UnknownFields,
}

impl LinuxContainerResources {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            cpu_period: 0,
            cpu_quota: 0,
            cpu_shares: 0,
            memory_limit_in_bytes: 0,
            oom_score_adj: 0,
            cpuset_cpus: <String>::new(),
            cpuset_mems: <String>::new(),
            hugepage_limits: Vec::new(),
            unified: BTreeMap::new(),
            memory_swap_limit_in_bytes: 0,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`cpu_period`](#structfield.cpu_period).
    #[must_use]
    pub fn with_cpu_period(mut self, value: i64) -> Self {
        self.cpu_period = value;
        self
    }

    /// Sets [`cpu_quota`](#structfield.cpu_quota).
    #[must_use]
    pub fn with_cpu_quota(mut self, value: i64) -> Self {
        self.cpu_quota = value;
        self
    }

    /// Sets [`cpu_shares`](#structfield.cpu_shares).
    #[must_use]
    pub fn with_cpu_shares(mut self, value: i64) -> Self {
        self.cpu_shares = value;
        self
    }

    /// Sets [`memory_limit_in_bytes`](#structfield.memory_limit_in_bytes).
    #[must_use]
    pub fn with_memory_limit_in_bytes(mut self, value: i64) -> Self {
        self.memory_limit_in_bytes = value;
        self
    }

    /// Sets [`oom_score_adj`](#structfield.oom_score_adj).
    #[must_use]
    pub fn with_oom_score_adj(mut self, value: i64) -> Self {
        self.oom_score_adj = value;
        self
    }

    /// Sets [`cpuset_cpus`](#structfield.cpuset_cpus).
    #[must_use]
    pub fn with_cpuset_cpus(mut self, value: impl Into<String>) -> Self {
        self.cpuset_cpus = value.into();
        self
    }

    /// Sets [`cpuset_mems`](#structfield.cpuset_mems).
    #[must_use]
    pub fn with_cpuset_mems(mut self, value: impl Into<String>) -> Self {
        self.cpuset_mems = value.into();
        self
    }

    /// Sets [`hugepage_limits`](#structfield.hugepage_limits).
    #[must_use]
    pub fn with_hugepage_limits(mut self, value: impl IntoIterator<Item = impl Into<HugepageLimit>>) -> Self {
        self.hugepage_limits = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`unified`](#structfield.unified).
    #[must_use]
    pub fn with_unified(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.unified = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }

    /// Sets [`memory_swap_limit_in_bytes`](#structfield.memory_swap_limit_in_bytes).
    #[must_use]
    pub fn with_memory_swap_limit_in_bytes(mut self, value: i64) -> Self {
        self.memory_swap_limit_in_bytes = value;
        self
    }
}

message!(LinuxContainerResources {
    1 cpu_period "cpu_period" if_set,
    2 cpu_quota "cpu_quota" if_set,
    3 cpu_shares "cpu_shares" if_set,
    4 memory_limit_in_bytes "memory_limit_in_bytes" if_set,
    5 oom_score_adj "oom_score_adj" if_set,
    6 cpuset_cpus "cpuset_cpus" if_set,
    7 cpuset_mems "cpuset_mems" if_set,
    8 hugepage_limits "hugepage_limits" if_set,
    9 unified "unified" if_set,
    10 memory_swap_limit_in_bytes "memory_swap_limit_in_bytes" if_set,
});

/// A limit on huge pages of one size.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct HugepageLimit {
    /// The size as the hugetlb controller spells it, such as `2MB` or `1GB`.
    pub page_size: String,
    /// The most that may be used, in bytes.
    pub limit: u64,
    unknown_fields: UnknownFields,
}

impl HugepageLimit {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            page_size: <String>::new(),
            limit: 0,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`page_size`](#structfield.page_size).
    #[must_use]
    pub fn with_page_size(mut self, value: impl Into<String>) -> Self {
        self.page_size = value.into();
        self
    }

    /// Sets [`limit`](#structfield.limit).
    #[must_use]
    pub fn with_limit(mut self, value: u64) -> Self {
        self.limit = value;
        self
    }
}

message!(HugepageLimit {
    1 page_size "page_size" if_set,
    2 limit "limit" if_set,
});

/// The limits in force on a container. The field for its platform is set.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ContainerResources {
    /// The limits on Linux.
    pub linux: Option<LinuxContainerResources>,
    /// The limits on Windows.
    pub windows: Option<WindowsContainerResources>,
    unknown_fields: UnknownFields,
}

impl ContainerResources {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            linux: None,
            windows: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`linux`](#structfield.linux).
    #[must_use]
    pub fn with_linux(mut self, value: impl Into<LinuxContainerResources>) -> Self {
        self.linux = Some(value.into());
        self
    }

    /// Reads [`linux`](#structfield.linux), or an empty message if it is absent.
    pub fn linux(&self) -> &LinuxContainerResources {
        static EMPTY: LinuxContainerResources = LinuxContainerResources::new();
        self.linux.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`windows`](#structfield.windows).
    #[must_use]
    pub fn with_windows(mut self, value: impl Into<WindowsContainerResources>) -> Self {
        self.windows = Some(value.into());
        self
    }

    /// Reads [`windows`](#structfield.windows), or an empty message if it is absent.
    pub fn windows(&self) -> &WindowsContainerResources {
        static EMPTY: WindowsContainerResources = WindowsContainerResources::new();
        self.windows.as_ref().unwrap_or(&EMPTY)
    }
}

message!(ContainerResources {
    1 linux "linux" if_set,
    2 windows "windows" if_set,
});

/// Job object settings. A zero field leaves that setting unspecified.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct WindowsContainerResources {
    /// The weight against other containers.
    pub cpu_shares: i64,
    /// How many processors may be used.
    pub cpu_count: i64,
    /// The share of all processor cycles allowed, in hundredths of a percent.
    pub cpu_maximum: i64,
    /// The most memory that may be used.
    pub memory_limit_in_bytes: i64,
    /// The size of the scratch space.
    pub rootfs_size_in_bytes: i64,
    /// The processors to stay on.
    pub affinity_cpus: Vec<WindowsCpuGroupAffinity>,
    unknown_fields: UnknownFields,
}

impl WindowsContainerResources {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            cpu_shares: 0,
            cpu_count: 0,
            cpu_maximum: 0,
            memory_limit_in_bytes: 0,
            rootfs_size_in_bytes: 0,
            affinity_cpus: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`cpu_shares`](#structfield.cpu_shares).
    #[must_use]
    pub fn with_cpu_shares(mut self, value: i64) -> Self {
        self.cpu_shares = value;
        self
    }

    /// Sets [`cpu_count`](#structfield.cpu_count).
    #[must_use]
    pub fn with_cpu_count(mut self, value: i64) -> Self {
        self.cpu_count = value;
        self
    }

    /// Sets [`cpu_maximum`](#structfield.cpu_maximum).
    #[must_use]
    pub fn with_cpu_maximum(mut self, value: i64) -> Self {
        self.cpu_maximum = value;
        self
    }

    /// Sets [`memory_limit_in_bytes`](#structfield.memory_limit_in_bytes).
    #[must_use]
    pub fn with_memory_limit_in_bytes(mut self, value: i64) -> Self {
        self.memory_limit_in_bytes = value;
        self
    }

    /// Sets [`rootfs_size_in_bytes`](#structfield.rootfs_size_in_bytes).
    #[must_use]
    pub fn with_rootfs_size_in_bytes(mut self, value: i64) -> Self {
        self.rootfs_size_in_bytes = value;
        self
    }

    /// Sets [`affinity_cpus`](#structfield.affinity_cpus).
    #[must_use]
    pub fn with_affinity_cpus(mut self, value: impl IntoIterator<Item = impl Into<WindowsCpuGroupAffinity>>) -> Self {
        self.affinity_cpus = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(WindowsContainerResources {
    1 cpu_shares "cpu_shares" if_set,
    2 cpu_count "cpu_count" if_set,
    3 cpu_maximum "cpu_maximum" if_set,
    4 memory_limit_in_bytes "memory_limit_in_bytes" if_set,
    5 rootfs_size_in_bytes "rootfs_size_in_bytes" if_set,
    6 affinity_cpus "affinity_cpus" if_set,
});

/// Some processors within one Windows processor group.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct WindowsCpuGroupAffinity {
    /// One bit for each processor of the group.
    pub cpu_mask: u64,
    /// The number of the group.
    pub cpu_group: u32,
    unknown_fields: UnknownFields,
}

impl WindowsCpuGroupAffinity {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            cpu_mask: 0,
            cpu_group: 0,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`cpu_mask`](#structfield.cpu_mask).
    #[must_use]
    pub fn with_cpu_mask(mut self, value: u64) -> Self {
        self.cpu_mask = value;
        self
    }

    /// Sets [`cpu_group`](#structfield.cpu_group).
    #[must_use]
    pub fn with_cpu_group(mut self, value: u32) -> Self {
        self.cpu_group = value;
        self
    }
}

message!(WindowsCpuGroupAffinity {
    1 cpu_mask "cpu_mask" if_set,
    2 cpu_group "cpu_group" if_set,
});
