// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.

use super::*;

/// A CPU reading.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct CpuUsage {
    /// When it was taken, in Unix nanoseconds; above zero.
    pub timestamp: i64,
    /// CPU time since creation, summed over cores, in nanoseconds.
    pub usage_core_nano_seconds: Option<UInt64Value>,
    /// The recent rate, in CPU nanoseconds per second.
    pub usage_nano_cores: Option<UInt64Value>,
    /// Time lost waiting for a CPU.
    pub psi: Option<PsiStats>,
    unknown_fields: UnknownFields,
}

impl CpuUsage {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            timestamp: 0,
            usage_core_nano_seconds: None,
            usage_nano_cores: None,
            psi: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`timestamp`](#structfield.timestamp).
    #[must_use]
    pub fn with_timestamp(mut self, value: i64) -> Self {
        self.timestamp = value;
        self
    }

    /// Sets [`usage_core_nano_seconds`](#structfield.usage_core_nano_seconds).
    #[must_use]
    pub fn with_usage_core_nano_seconds(mut self, value: impl Into<UInt64Value>) -> Self {
        self.usage_core_nano_seconds = Some(value.into());
        self
    }

    /// Reads [`usage_core_nano_seconds`](#structfield.usage_core_nano_seconds), or an empty message if it is absent.
    pub fn usage_core_nano_seconds(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.usage_core_nano_seconds.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`usage_nano_cores`](#structfield.usage_nano_cores).
    #[must_use]
    pub fn with_usage_nano_cores(mut self, value: impl Into<UInt64Value>) -> Self {
        self.usage_nano_cores = Some(value.into());
        self
    }

    /// Reads [`usage_nano_cores`](#structfield.usage_nano_cores), or an empty message if it is absent.
    pub fn usage_nano_cores(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.usage_nano_cores.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`psi`](#structfield.psi).
    #[must_use]
    pub fn with_psi(mut self, value: impl Into<PsiStats>) -> Self {
        self.psi = Some(value.into());
        self
    }

    /// Reads [`psi`](#structfield.psi), or an empty message if it is absent.
    pub fn psi(&self) -> &PsiStats {
        static EMPTY: PsiStats = PsiStats::new();
        self.psi.as_ref().unwrap_or(&EMPTY)
    }
}

message!(CpuUsage {
    1 timestamp "timestamp" if_set,
    2 usage_core_nano_seconds "usage_core_nano_seconds" if_set,
    3 usage_nano_cores "usage_nano_cores" if_set,
    4 psi "psi" if_set,
});

/// A memory reading. A figure that is not known is absent, not zero.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// When it was taken, in Unix nanoseconds; above zero.
    pub timestamp: i64,
    /// Usage less inactive file pages.
    pub working_set_bytes: Option<UInt64Value>,
    /// The limit less the working set. Absent with no limit.
    pub available_bytes: Option<UInt64Value>,
    /// All memory charged, page cache included.
    pub usage_bytes: Option<UInt64Value>,
    /// Anonymous memory and swap cache.
    pub rss_bytes: Option<UInt64Value>,
    /// Page faults since creation.
    pub page_faults: Option<UInt64Value>,
    /// Those of them that had to read from disk.
    pub major_page_faults: Option<UInt64Value>,
    /// Time lost waiting for memory.
    pub psi: Option<PsiStats>,
    unknown_fields: UnknownFields,
}

impl MemoryUsage {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            timestamp: 0,
            working_set_bytes: None,
            available_bytes: None,
            usage_bytes: None,
            rss_bytes: None,
            page_faults: None,
            major_page_faults: None,
            psi: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`timestamp`](#structfield.timestamp).
    #[must_use]
    pub fn with_timestamp(mut self, value: i64) -> Self {
        self.timestamp = value;
        self
    }

    /// Sets [`working_set_bytes`](#structfield.working_set_bytes).
    #[must_use]
    pub fn with_working_set_bytes(mut self, value: impl Into<UInt64Value>) -> Self {
        self.working_set_bytes = Some(value.into());
        self
    }

    /// Reads [`working_set_bytes`](#structfield.working_set_bytes), or an empty message if it is absent.
    pub fn working_set_bytes(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.working_set_bytes.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`available_bytes`](#structfield.available_bytes).
    #[must_use]
    pub fn with_available_bytes(mut self, value: impl Into<UInt64Value>) -> Self {
        self.available_bytes = Some(value.into());
        self
    }

    /// Reads [`available_bytes`](#structfield.available_bytes), or an empty message if it is absent.
    pub fn available_bytes(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.available_bytes.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`usage_bytes`](#structfield.usage_bytes).
    #[must_use]
    pub fn with_usage_bytes(mut self, value: impl Into<UInt64Value>) -> Self {
        self.usage_bytes = Some(value.into());
        self
    }

    /// Reads [`usage_bytes`](#structfield.usage_bytes), or an empty message if it is absent.
    pub fn usage_bytes(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.usage_bytes.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`rss_bytes`](#structfield.rss_bytes).
    #[must_use]
    pub fn with_rss_bytes(mut self, value: impl Into<UInt64Value>) -> Self {
        self.rss_bytes = Some(value.into());
        self
    }

    /// Reads [`rss_bytes`](#structfield.rss_bytes), or an empty message if it is absent.
    pub fn rss_bytes(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.rss_bytes.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`page_faults`](#structfield.page_faults).
    #[must_use]
    pub fn with_page_faults(mut self, value: impl Into<UInt64Value>) -> Self {
        self.page_faults = Some(value.into());
        self
    }

    /// Reads [`page_faults`](#structfield.page_faults), or an empty message if it is absent.
    pub fn page_faults(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.page_faults.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`major_page_faults`](#structfield.major_page_faults).
    #[must_use]
    pub fn with_major_page_faults(mut self, value: impl Into<UInt64Value>) -> Self {
        self.major_page_faults = Some(value.into());
        self
    }

    /// Reads [`major_page_faults`](#structfield.major_page_faults), or an empty message if it is absent.
    pub fn major_page_faults(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.major_page_faults.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`psi`](#structfield.psi).
    #[must_use]
    pub fn with_psi(mut self, value: impl Into<PsiStats>) -> Self {
        self.psi = Some(value.into());
        self
    }

    /// Reads [`psi`](#structfield.psi), or an empty message if it is absent.
    pub fn psi(&self) -> &PsiStats {
        static EMPTY: PsiStats = PsiStats::new();
        self.psi.as_ref().unwrap_or(&EMPTY)
    }
}

message!(MemoryUsage {
    1 timestamp "timestamp" if_set,
    2 working_set_bytes "working_set_bytes" if_set,
    3 available_bytes "available_bytes" if_set,
    4 usage_bytes "usage_bytes" if_set,
    5 rss_bytes "rss_bytes" if_set,
    6 page_faults "page_faults" if_set,
    7 major_page_faults "major_page_faults" if_set,
    8 psi "psi" if_set,
});

/// A swap reading.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct SwapUsage {
    /// When it was taken, in Unix nanoseconds; above zero.
    pub timestamp: i64,
    /// The swap limit less what is used.
    pub swap_available_bytes: Option<UInt64Value>,
    /// The swap used.
    pub swap_usage_bytes: Option<UInt64Value>,
    unknown_fields: UnknownFields,
}

impl SwapUsage {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            timestamp: 0,
            swap_available_bytes: None,
            swap_usage_bytes: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`timestamp`](#structfield.timestamp).
    #[must_use]
    pub fn with_timestamp(mut self, value: i64) -> Self {
        self.timestamp = value;
        self
    }

    /// Sets [`swap_available_bytes`](#structfield.swap_available_bytes).
    #[must_use]
    pub fn with_swap_available_bytes(mut self, value: impl Into<UInt64Value>) -> Self {
        self.swap_available_bytes = Some(value.into());
        self
    }

    /// Reads [`swap_available_bytes`](#structfield.swap_available_bytes), or an empty message if it is absent.
    pub fn swap_available_bytes(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.swap_available_bytes.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`swap_usage_bytes`](#structfield.swap_usage_bytes).
    #[must_use]
    pub fn with_swap_usage_bytes(mut self, value: impl Into<UInt64Value>) -> Self {
        self.swap_usage_bytes = Some(value.into());
        self
    }

    /// Reads [`swap_usage_bytes`](#structfield.swap_usage_bytes), or an empty message if it is absent.
    pub fn swap_usage_bytes(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.swap_usage_bytes.as_ref().unwrap_or(&EMPTY)
    }
}

message!(SwapUsage {
    1 timestamp "timestamp" if_set,
    2 swap_available_bytes "swap_available_bytes" if_set,
    3 swap_usage_bytes "swap_usage_bytes" if_set,
});

/// A block I/O reading.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct IoUsage {
    /// When it was taken, in Unix nanoseconds; above zero.
    pub timestamp: i64,
    /// Time lost waiting for I/O.
    pub psi: Option<PsiStats>,
    unknown_fields: UnknownFields,
}

impl IoUsage {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            timestamp: 0,
            psi: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`timestamp`](#structfield.timestamp).
    #[must_use]
    pub fn with_timestamp(mut self, value: i64) -> Self {
        self.timestamp = value;
        self
    }

    /// Sets [`psi`](#structfield.psi).
    #[must_use]
    pub fn with_psi(mut self, value: impl Into<PsiStats>) -> Self {
        self.psi = Some(value.into());
        self
    }

    /// Reads [`psi`](#structfield.psi), or an empty message if it is absent.
    pub fn psi(&self) -> &PsiStats {
        static EMPTY: PsiStats = PsiStats::new();
        self.psi.as_ref().unwrap_or(&EMPTY)
    }
}

message!(IoUsage {
    1 timestamp "timestamp" if_set,
    2 psi "psi" if_set,
});

/// Pressure stall figures for one resource.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PsiStats {
    /// For time in which every task was waiting.
    pub full: Option<PsiData>,
    /// For time in which at least one task was waiting.
    pub some: Option<PsiData>,
    unknown_fields: UnknownFields,
}

impl PsiStats {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            full: None,
            some: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`full`](#structfield.full).
    #[must_use]
    pub fn with_full(mut self, value: impl Into<PsiData>) -> Self {
        self.full = Some(value.into());
        self
    }

    /// Reads [`full`](#structfield.full), or an empty message if it is absent.
    pub fn full(&self) -> &PsiData {
        static EMPTY: PsiData = PsiData::new();
        self.full.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`some`](#structfield.some).
    #[must_use]
    pub fn with_some(mut self, value: impl Into<PsiData>) -> Self {
        self.some = Some(value.into());
        self
    }

    /// Reads [`some`](#structfield.some), or an empty message if it is absent.
    pub fn some(&self) -> &PsiData {
        static EMPTY: PsiData = PsiData::new();
        self.some.as_ref().unwrap_or(&EMPTY)
    }
}

message!(PsiStats {
    1 full "Full" if_set,
    2 some "Some" if_set,
});

/// One line of a pressure file.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PsiData {
    /// All the time stalled so far, in nanoseconds.
    pub total: u64,
    /// The percentage of the last 10 seconds spent stalled.
    pub avg10: f64,
    /// The same over 60 seconds.
    pub avg60: f64,
    /// The same over 300 seconds.
    pub avg300: f64,
    unknown_fields: UnknownFields,
}

impl PsiData {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            total: 0,
            avg10: 0.0,
            avg60: 0.0,
            avg300: 0.0,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`total`](#structfield.total).
    #[must_use]
    pub fn with_total(mut self, value: u64) -> Self {
        self.total = value;
        self
    }

    /// Sets [`avg10`](#structfield.avg10).
    #[must_use]
    pub fn with_avg10(mut self, value: f64) -> Self {
        self.avg10 = value;
        self
    }

    /// Sets [`avg60`](#structfield.avg60).
    #[must_use]
    pub fn with_avg60(mut self, value: f64) -> Self {
        self.avg60 = value;
        self
    }

    /// Sets [`avg300`](#structfield.avg300).
    #[must_use]
    pub fn with_avg300(mut self, value: f64) -> Self {
        self.avg300 = value;
        self
    }
}

message!(PsiData {
    1 total "Total" if_set,
    2 avg10 "Avg10" if_set,
    3 avg60 "Avg60" if_set,
    4 avg300 "Avg300" if_set,
});

/// Names a filesystem.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct FilesystemIdentifier {
    /// A host path on it, which must exist.
    pub mountpoint: String,
    unknown_fields: UnknownFields,
}

impl FilesystemIdentifier {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            mountpoint: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`mountpoint`](#structfield.mountpoint).
    #[must_use]
    pub fn with_mountpoint(mut self, value: impl Into<String>) -> Self {
        self.mountpoint = value.into();
        self
    }
}

message!(FilesystemIdentifier {
    1 mountpoint "mountpoint" if_set,
});

/// A disk reading.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct FilesystemUsage {
    /// When it was taken, in Unix nanoseconds; above zero.
    pub timestamp: i64,
    /// The filesystem that was read.
    pub fs_id: Option<FilesystemIdentifier>,
    /// The space that the subject takes there. A kubelet relies on it being present for images.
    pub used_bytes: Option<UInt64Value>,
    /// The inodes that the subject takes there.
    pub inodes_used: Option<UInt64Value>,
    unknown_fields: UnknownFields,
}

impl FilesystemUsage {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            timestamp: 0,
            fs_id: None,
            used_bytes: None,
            inodes_used: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`timestamp`](#structfield.timestamp).
    #[must_use]
    pub fn with_timestamp(mut self, value: i64) -> Self {
        self.timestamp = value;
        self
    }

    /// Sets [`fs_id`](#structfield.fs_id).
    #[must_use]
    pub fn with_fs_id(mut self, value: impl Into<FilesystemIdentifier>) -> Self {
        self.fs_id = Some(value.into());
        self
    }

    /// Reads [`fs_id`](#structfield.fs_id), or an empty message if it is absent.
    pub fn fs_id(&self) -> &FilesystemIdentifier {
        static EMPTY: FilesystemIdentifier = FilesystemIdentifier::new();
        self.fs_id.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`used_bytes`](#structfield.used_bytes).
    #[must_use]
    pub fn with_used_bytes(mut self, value: impl Into<UInt64Value>) -> Self {
        self.used_bytes = Some(value.into());
        self
    }

    /// Reads [`used_bytes`](#structfield.used_bytes), or an empty message if it is absent.
    pub fn used_bytes(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.used_bytes.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`inodes_used`](#structfield.inodes_used).
    #[must_use]
    pub fn with_inodes_used(mut self, value: impl Into<UInt64Value>) -> Self {
        self.inodes_used = Some(value.into());
        self
    }

    /// Reads [`inodes_used`](#structfield.inodes_used), or an empty message if it is absent.
    pub fn inodes_used(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.inodes_used.as_ref().unwrap_or(&EMPTY)
    }
}

message!(FilesystemUsage {
    1 timestamp "timestamp" if_set,
    2 fs_id "fs_id" if_set,
    3 used_bytes "used_bytes" if_set,
    4 inodes_used "inodes_used" if_set,
});

/// A traffic reading.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct NetworkUsage {
    /// When it was taken, in Unix nanoseconds; above zero.
    pub timestamp: i64,
    /// The pod's main interface.
    pub default_interface: Option<NetworkInterfaceUsage>,
    /// Its other interfaces.
    pub interfaces: Vec<NetworkInterfaceUsage>,
    unknown_fields: UnknownFields,
}

impl NetworkUsage {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            timestamp: 0,
            default_interface: None,
            interfaces: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`timestamp`](#structfield.timestamp).
    #[must_use]
    pub fn with_timestamp(mut self, value: i64) -> Self {
        self.timestamp = value;
        self
    }

    /// Sets [`default_interface`](#structfield.default_interface).
    #[must_use]
    pub fn with_default_interface(mut self, value: impl Into<NetworkInterfaceUsage>) -> Self {
        self.default_interface = Some(value.into());
        self
    }

    /// Reads [`default_interface`](#structfield.default_interface), or an empty message if it is absent.
    pub fn default_interface(&self) -> &NetworkInterfaceUsage {
        static EMPTY: NetworkInterfaceUsage = NetworkInterfaceUsage::new();
        self.default_interface.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`interfaces`](#structfield.interfaces).
    #[must_use]
    pub fn with_interfaces(mut self, value: impl IntoIterator<Item = impl Into<NetworkInterfaceUsage>>) -> Self {
        self.interfaces = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(NetworkUsage {
    1 timestamp "timestamp" if_set,
    2 default_interface "default_interface" if_set,
    3 interfaces "interfaces" if_set,
});

/// The counters of one interface, since its creation.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct NetworkInterfaceUsage {
    /// The name of the interface.
    pub name: String,
    /// Bytes received.
    pub rx_bytes: Option<UInt64Value>,
    /// Errors in receiving.
    pub rx_errors: Option<UInt64Value>,
    /// Bytes sent.
    pub tx_bytes: Option<UInt64Value>,
    /// Errors in sending.
    pub tx_errors: Option<UInt64Value>,
    unknown_fields: UnknownFields,
}

impl NetworkInterfaceUsage {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            name: <String>::new(),
            rx_bytes: None,
            rx_errors: None,
            tx_bytes: None,
            tx_errors: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`name`](#structfield.name).
    #[must_use]
    pub fn with_name(mut self, value: impl Into<String>) -> Self {
        self.name = value.into();
        self
    }

    /// Sets [`rx_bytes`](#structfield.rx_bytes).
    #[must_use]
    pub fn with_rx_bytes(mut self, value: impl Into<UInt64Value>) -> Self {
        self.rx_bytes = Some(value.into());
        self
    }

    /// Reads [`rx_bytes`](#structfield.rx_bytes), or an empty message if it is absent.
    pub fn rx_bytes(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.rx_bytes.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`rx_errors`](#structfield.rx_errors).
    #[must_use]
    pub fn with_rx_errors(mut self, value: impl Into<UInt64Value>) -> Self {
        self.rx_errors = Some(value.into());
        self
    }

    /// Reads [`rx_errors`](#structfield.rx_errors), or an empty message if it is absent.
    pub fn rx_errors(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.rx_errors.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`tx_bytes`](#structfield.tx_bytes).
    #[must_use]
    pub fn with_tx_bytes(mut self, value: impl Into<UInt64Value>) -> Self {
        self.tx_bytes = Some(value.into());
        self
    }

    /// Reads [`tx_bytes`](#structfield.tx_bytes), or an empty message if it is absent.
    pub fn tx_bytes(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.tx_bytes.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`tx_errors`](#structfield.tx_errors).
    #[must_use]
    pub fn with_tx_errors(mut self, value: impl Into<UInt64Value>) -> Self {
        self.tx_errors = Some(value.into());
        self
    }

    /// Reads [`tx_errors`](#structfield.tx_errors), or an empty message if it is absent.
    pub fn tx_errors(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.tx_errors.as_ref().unwrap_or(&EMPTY)
    }
}

message!(NetworkInterfaceUsage {
    1 name "name" if_set,
    2 rx_bytes "rx_bytes" if_set,
    3 rx_errors "rx_errors" if_set,
    4 tx_bytes "tx_bytes" if_set,
    5 tx_errors "tx_errors" if_set,
});

/// A process count.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ProcessUsage {
    /// When it was taken, in Unix nanoseconds; above zero.
    pub timestamp: i64,
    /// How many processes exist.
    pub process_count: Option<UInt64Value>,
    unknown_fields: UnknownFields,
}

impl ProcessUsage {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            timestamp: 0,
            process_count: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`timestamp`](#structfield.timestamp).
    #[must_use]
    pub fn with_timestamp(mut self, value: i64) -> Self {
        self.timestamp = value;
        self
    }

    /// Sets [`process_count`](#structfield.process_count).
    #[must_use]
    pub fn with_process_count(mut self, value: impl Into<UInt64Value>) -> Self {
        self.process_count = Some(value.into());
        self
    }

    /// Reads [`process_count`](#structfield.process_count), or an empty message if it is absent.
    pub fn process_count(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.process_count.as_ref().unwrap_or(&EMPTY)
    }
}

message!(ProcessUsage {
    1 timestamp "timestamp" if_set,
    2 process_count "process_count" if_set,
});

/// Says which container some figures belong to.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ContainerAttributes {
    /// Its full id.
    pub id: String,
    /// The name it was created with. A kubelet relies on it being present.
    pub metadata: Option<ContainerMetadata>,
    /// The labels it was created with.
    pub labels: BTreeMap<String, String>,
    /// The annotations it was created with.
    pub annotations: BTreeMap<String, String>,
    unknown_fields: UnknownFields,
}

impl ContainerAttributes {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            id: <String>::new(),
            metadata: None,
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`id`](#structfield.id).
    #[must_use]
    pub fn with_id(mut self, value: impl Into<String>) -> Self {
        self.id = value.into();
        self
    }

    /// Sets [`metadata`](#structfield.metadata).
    #[must_use]
    pub fn with_metadata(mut self, value: impl Into<ContainerMetadata>) -> Self {
        self.metadata = Some(value.into());
        self
    }

    /// Reads [`metadata`](#structfield.metadata), or an empty message if it is absent.
    pub fn metadata(&self) -> &ContainerMetadata {
        static EMPTY: ContainerMetadata = ContainerMetadata::new();
        self.metadata.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`labels`](#structfield.labels).
    #[must_use]
    pub fn with_labels(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.labels = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }

    /// Sets [`annotations`](#structfield.annotations).
    #[must_use]
    pub fn with_annotations(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.annotations = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }
}

message!(ContainerAttributes {
    1 id "id" if_set,
    2 metadata "metadata" if_set,
    3 labels "labels" if_set,
    4 annotations "annotations" annotations,
});

/// What a container uses.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ContainerStats {
    /// Which container this is. Always present.
    pub attributes: Option<ContainerAttributes>,
    /// Its CPU use.
    pub cpu: Option<CpuUsage>,
    /// Its memory use.
    pub memory: Option<MemoryUsage>,
    /// The disk taken by what it wrote to its root filesystem.
    pub writable_layer: Option<FilesystemUsage>,
    /// Its swap use.
    pub swap: Option<SwapUsage>,
    /// Its block I/O.
    pub io: Option<IoUsage>,
    unknown_fields: UnknownFields,
}

impl ContainerStats {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            attributes: None,
            cpu: None,
            memory: None,
            writable_layer: None,
            swap: None,
            io: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`attributes`](#structfield.attributes).
    #[must_use]
    pub fn with_attributes(mut self, value: impl Into<ContainerAttributes>) -> Self {
        self.attributes = Some(value.into());
        self
    }

    /// Reads [`attributes`](#structfield.attributes), or an empty message if it is absent.
    pub fn attributes(&self) -> &ContainerAttributes {
        static EMPTY: ContainerAttributes = ContainerAttributes::new();
        self.attributes.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`cpu`](#structfield.cpu).
    #[must_use]
    pub fn with_cpu(mut self, value: impl Into<CpuUsage>) -> Self {
        self.cpu = Some(value.into());
        self
    }

    /// Reads [`cpu`](#structfield.cpu), or an empty message if it is absent.
    pub fn cpu(&self) -> &CpuUsage {
        static EMPTY: CpuUsage = CpuUsage::new();
        self.cpu.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`memory`](#structfield.memory).
    #[must_use]
    pub fn with_memory(mut self, value: impl Into<MemoryUsage>) -> Self {
        self.memory = Some(value.into());
        self
    }

    /// Reads [`memory`](#structfield.memory), or an empty message if it is absent.
    pub fn memory(&self) -> &MemoryUsage {
        static EMPTY: MemoryUsage = MemoryUsage::new();
        self.memory.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`writable_layer`](#structfield.writable_layer).
    #[must_use]
    pub fn with_writable_layer(mut self, value: impl Into<FilesystemUsage>) -> Self {
        self.writable_layer = Some(value.into());
        self
    }

    /// Reads [`writable_layer`](#structfield.writable_layer), or an empty message if it is absent.
    pub fn writable_layer(&self) -> &FilesystemUsage {
        static EMPTY: FilesystemUsage = FilesystemUsage::new();
        self.writable_layer.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`swap`](#structfield.swap).
    #[must_use]
    pub fn with_swap(mut self, value: impl Into<SwapUsage>) -> Self {
        self.swap = Some(value.into());
        self
    }

    /// Reads [`swap`](#structfield.swap), or an empty message if it is absent.
    pub fn swap(&self) -> &SwapUsage {
        static EMPTY: SwapUsage = SwapUsage::new();
        self.swap.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`io`](#structfield.io).
    #[must_use]
    pub fn with_io(mut self, value: impl Into<IoUsage>) -> Self {
        self.io = Some(value.into());
        self
    }

    /// Reads [`io`](#structfield.io), or an empty message if it is absent.
    pub fn io(&self) -> &IoUsage {
        static EMPTY: IoUsage = IoUsage::new();
        self.io.as_ref().unwrap_or(&EMPTY)
    }
}

message!(ContainerStats {
    1 attributes "attributes" if_set,
    2 cpu "cpu" if_set,
    3 memory "memory" if_set,
    4 writable_layer "writable_layer" if_set,
    5 swap "swap" if_set,
    6 io "io" if_set,
});

/// Asks for the figures of one container.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ContainerStatsRequest {
    /// The container's id, or a prefix that fits no other.
    pub container_id: String,
    unknown_fields: UnknownFields,
}

impl ContainerStatsRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            container_id: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`container_id`](#structfield.container_id).
    #[must_use]
    pub fn with_container_id(mut self, value: impl Into<String>) -> Self {
        self.container_id = value.into();
        self
    }
}

message!(ContainerStatsRequest {
    1 container_id "container_id" if_set,
});

/// The figures of one container.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ContainerStatsResponse {
    /// The figures.
    pub stats: Option<ContainerStats>,
    unknown_fields: UnknownFields,
}

impl ContainerStatsResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            stats: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`stats`](#structfield.stats).
    #[must_use]
    pub fn with_stats(mut self, value: impl Into<ContainerStats>) -> Self {
        self.stats = Some(value.into());
        self
    }

    /// Reads [`stats`](#structfield.stats), or an empty message if it is absent.
    pub fn stats(&self) -> &ContainerStats {
        static EMPTY: ContainerStats = ContainerStats::new();
        self.stats.as_ref().unwrap_or(&EMPTY)
    }
}

message!(ContainerStatsResponse {
    1 stats "stats" if_set,
});

/// Selects the running containers that match every field that is set.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ContainerStatsFilter {
    /// The container's id, or a prefix that fits no other.
    pub id: String,
    /// Only containers of this sandbox.
    pub pod_sandbox_id: String,
    /// Labels that must all be present with exactly these values.
    pub label_selector: BTreeMap<String, String>,
    unknown_fields: UnknownFields,
}

impl ContainerStatsFilter {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            id: <String>::new(),
            pod_sandbox_id: <String>::new(),
            label_selector: BTreeMap::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`id`](#structfield.id).
    #[must_use]
    pub fn with_id(mut self, value: impl Into<String>) -> Self {
        self.id = value.into();
        self
    }

    /// Sets [`pod_sandbox_id`](#structfield.pod_sandbox_id).
    #[must_use]
    pub fn with_pod_sandbox_id(mut self, value: impl Into<String>) -> Self {
        self.pod_sandbox_id = value.into();
        self
    }

    /// Sets [`label_selector`](#structfield.label_selector).
    #[must_use]
    pub fn with_label_selector(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.label_selector = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }
}

message!(ContainerStatsFilter {
    1 id "id" if_set,
    2 pod_sandbox_id "pod_sandbox_id" if_set,
    3 label_selector "label_selector" if_set,
});

/// Asks for container figures in one reply.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ListContainerStatsRequest {
    /// Which ones. Absent means all.
    pub filter: Option<ContainerStatsFilter>,
    unknown_fields: UnknownFields,
}

impl ListContainerStatsRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            filter: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`filter`](#structfield.filter).
    #[must_use]
    pub fn with_filter(mut self, value: impl Into<ContainerStatsFilter>) -> Self {
        self.filter = Some(value.into());
        self
    }

    /// Reads [`filter`](#structfield.filter), or an empty message if it is absent.
    pub fn filter(&self) -> &ContainerStatsFilter {
        static EMPTY: ContainerStatsFilter = ContainerStatsFilter::new();
        self.filter.as_ref().unwrap_or(&EMPTY)
    }
}

message!(ListContainerStatsRequest {
    1 filter "filter" if_set,
});

/// The figures of the running containers that matched.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ListContainerStatsResponse {
    /// In no set order.
    pub stats: Vec<ContainerStats>,
    unknown_fields: UnknownFields,
}

impl ListContainerStatsResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            stats: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`stats`](#structfield.stats).
    #[must_use]
    pub fn with_stats(mut self, value: impl IntoIterator<Item = impl Into<ContainerStats>>) -> Self {
        self.stats = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(ListContainerStatsResponse {
    1 stats "stats" if_set,
});

/// Asks for container figures in batches.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StreamContainerStatsRequest {
    /// Which ones. Absent means all.
    pub filter: Option<ContainerStatsFilter>,
    unknown_fields: UnknownFields,
}

impl StreamContainerStatsRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            filter: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`filter`](#structfield.filter).
    #[must_use]
    pub fn with_filter(mut self, value: impl Into<ContainerStatsFilter>) -> Self {
        self.filter = Some(value.into());
        self
    }

    /// Reads [`filter`](#structfield.filter), or an empty message if it is absent.
    pub fn filter(&self) -> &ContainerStatsFilter {
        static EMPTY: ContainerStatsFilter = ContainerStatsFilter::new();
        self.filter.as_ref().unwrap_or(&EMPTY)
    }
}

message!(StreamContainerStatsRequest {
    1 filter "filter" if_set,
});

/// One batch of container figures.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StreamContainerStatsResponse {
    /// At least one, and none that another batch holds.
    pub container_stats: Vec<ContainerStats>,
    unknown_fields: UnknownFields,
}

impl StreamContainerStatsResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            container_stats: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`container_stats`](#structfield.container_stats).
    #[must_use]
    pub fn with_container_stats(mut self, value: impl IntoIterator<Item = impl Into<ContainerStats>>) -> Self {
        self.container_stats = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(StreamContainerStatsResponse {
    1 container_stats "container_stats" if_set,
});

/// Says which sandbox some figures belong to.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PodSandboxAttributes {
    /// Its full id.
    pub id: String,
    /// The name it was created with.
    pub metadata: Option<PodSandboxMetadata>,
    /// The labels it was created with.
    pub labels: BTreeMap<String, String>,
    /// The annotations it was created with.
    pub annotations: BTreeMap<String, String>,
    unknown_fields: UnknownFields,
}

impl PodSandboxAttributes {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            id: <String>::new(),
            metadata: None,
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`id`](#structfield.id).
    #[must_use]
    pub fn with_id(mut self, value: impl Into<String>) -> Self {
        self.id = value.into();
        self
    }

    /// Sets [`metadata`](#structfield.metadata).
    #[must_use]
    pub fn with_metadata(mut self, value: impl Into<PodSandboxMetadata>) -> Self {
        self.metadata = Some(value.into());
        self
    }

    /// Reads [`metadata`](#structfield.metadata), or an empty message if it is absent.
    pub fn metadata(&self) -> &PodSandboxMetadata {
        static EMPTY: PodSandboxMetadata = PodSandboxMetadata::new();
        self.metadata.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`labels`](#structfield.labels).
    #[must_use]
    pub fn with_labels(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.labels = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }

    /// Sets [`annotations`](#structfield.annotations).
    #[must_use]
    pub fn with_annotations(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.annotations = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }
}

message!(PodSandboxAttributes {
    1 id "id" if_set,
    2 metadata "metadata" if_set,
    3 labels "labels" if_set,
    4 annotations "annotations" annotations,
});

/// What a pod uses. The field for its platform is set.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PodSandboxStats {
    /// Which sandbox this is.
    pub attributes: Option<PodSandboxAttributes>,
    /// The figures on Linux.
    pub linux: Option<LinuxPodSandboxStats>,
    /// The figures on Windows.
    pub windows: Option<WindowsPodSandboxStats>,
    unknown_fields: UnknownFields,
}

impl PodSandboxStats {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            attributes: None,
            linux: None,
            windows: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`attributes`](#structfield.attributes).
    #[must_use]
    pub fn with_attributes(mut self, value: impl Into<PodSandboxAttributes>) -> Self {
        self.attributes = Some(value.into());
        self
    }

    /// Reads [`attributes`](#structfield.attributes), or an empty message if it is absent.
    pub fn attributes(&self) -> &PodSandboxAttributes {
        static EMPTY: PodSandboxAttributes = PodSandboxAttributes::new();
        self.attributes.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`linux`](#structfield.linux).
    #[must_use]
    pub fn with_linux(mut self, value: impl Into<LinuxPodSandboxStats>) -> Self {
        self.linux = Some(value.into());
        self
    }

    /// Reads [`linux`](#structfield.linux), or an empty message if it is absent.
    pub fn linux(&self) -> &LinuxPodSandboxStats {
        static EMPTY: LinuxPodSandboxStats = LinuxPodSandboxStats::new();
        self.linux.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`windows`](#structfield.windows).
    #[must_use]
    pub fn with_windows(mut self, value: impl Into<WindowsPodSandboxStats>) -> Self {
        self.windows = Some(value.into());
        self
    }

    /// Reads [`windows`](#structfield.windows), or an empty message if it is absent.
    pub fn windows(&self) -> &WindowsPodSandboxStats {
        static EMPTY: WindowsPodSandboxStats = WindowsPodSandboxStats::new();
        self.windows.as_ref().unwrap_or(&EMPTY)
    }
}

message!(PodSandboxStats {
    1 attributes "attributes" if_set,
    2 linux "linux" if_set,
    3 windows "windows" if_set,
});

/// What a Linux sandbox and its containers use.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct LinuxPodSandboxStats {
    /// CPU use of the whole pod.
    pub cpu: Option<CpuUsage>,
    /// Memory use of the whole pod.
    pub memory: Option<MemoryUsage>,
    /// Traffic of the pod.
    pub network: Option<NetworkUsage>,
    /// Processes in the pod.
    pub process: Option<ProcessUsage>,
    /// The figures of each running container.
    pub containers: Vec<ContainerStats>,
    /// Block I/O of the whole pod.
    pub io: Option<IoUsage>,
    unknown_fields: UnknownFields,
}

impl LinuxPodSandboxStats {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            cpu: None,
            memory: None,
            network: None,
            process: None,
            containers: Vec::new(),
            io: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`cpu`](#structfield.cpu).
    #[must_use]
    pub fn with_cpu(mut self, value: impl Into<CpuUsage>) -> Self {
        self.cpu = Some(value.into());
        self
    }

    /// Reads [`cpu`](#structfield.cpu), or an empty message if it is absent.
    pub fn cpu(&self) -> &CpuUsage {
        static EMPTY: CpuUsage = CpuUsage::new();
        self.cpu.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`memory`](#structfield.memory).
    #[must_use]
    pub fn with_memory(mut self, value: impl Into<MemoryUsage>) -> Self {
        self.memory = Some(value.into());
        self
    }

    /// Reads [`memory`](#structfield.memory), or an empty message if it is absent.
    pub fn memory(&self) -> &MemoryUsage {
        static EMPTY: MemoryUsage = MemoryUsage::new();
        self.memory.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`network`](#structfield.network).
    #[must_use]
    pub fn with_network(mut self, value: impl Into<NetworkUsage>) -> Self {
        self.network = Some(value.into());
        self
    }

    /// Reads [`network`](#structfield.network), or an empty message if it is absent.
    pub fn network(&self) -> &NetworkUsage {
        static EMPTY: NetworkUsage = NetworkUsage::new();
        self.network.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`process`](#structfield.process).
    #[must_use]
    pub fn with_process(mut self, value: impl Into<ProcessUsage>) -> Self {
        self.process = Some(value.into());
        self
    }

    /// Reads [`process`](#structfield.process), or an empty message if it is absent.
    pub fn process(&self) -> &ProcessUsage {
        static EMPTY: ProcessUsage = ProcessUsage::new();
        self.process.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`containers`](#structfield.containers).
    #[must_use]
    pub fn with_containers(mut self, value: impl IntoIterator<Item = impl Into<ContainerStats>>) -> Self {
        self.containers = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`io`](#structfield.io).
    #[must_use]
    pub fn with_io(mut self, value: impl Into<IoUsage>) -> Self {
        self.io = Some(value.into());
        self
    }

    /// Reads [`io`](#structfield.io), or an empty message if it is absent.
    pub fn io(&self) -> &IoUsage {
        static EMPTY: IoUsage = IoUsage::new();
        self.io.as_ref().unwrap_or(&EMPTY)
    }
}

message!(LinuxPodSandboxStats {
    1 cpu "cpu" if_set,
    2 memory "memory" if_set,
    3 network "network" if_set,
    4 process "process" if_set,
    5 containers "containers" if_set,
    6 io "io" if_set,
});

/// Asks for the figures of one pod.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PodSandboxStatsRequest {
    /// The sandbox's id, or a prefix that fits no other.
    pub pod_sandbox_id: String,
    unknown_fields: UnknownFields,
}

impl PodSandboxStatsRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            pod_sandbox_id: <String>::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`pod_sandbox_id`](#structfield.pod_sandbox_id).
    #[must_use]
    pub fn with_pod_sandbox_id(mut self, value: impl Into<String>) -> Self {
        self.pod_sandbox_id = value.into();
        self
    }
}

message!(PodSandboxStatsRequest {
    1 pod_sandbox_id "pod_sandbox_id" if_set,
});

/// The figures of one pod.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PodSandboxStatsResponse {
    /// The figures.
    pub stats: Option<PodSandboxStats>,
    unknown_fields: UnknownFields,
}

impl PodSandboxStatsResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            stats: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`stats`](#structfield.stats).
    #[must_use]
    pub fn with_stats(mut self, value: impl Into<PodSandboxStats>) -> Self {
        self.stats = Some(value.into());
        self
    }

    /// Reads [`stats`](#structfield.stats), or an empty message if it is absent.
    pub fn stats(&self) -> &PodSandboxStats {
        static EMPTY: PodSandboxStats = PodSandboxStats::new();
        self.stats.as_ref().unwrap_or(&EMPTY)
    }
}

message!(PodSandboxStatsResponse {
    1 stats "stats" if_set,
});

/// Selects the ready sandboxes that match every field that is set.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PodSandboxStatsFilter {
    /// The sandbox's id, or a prefix that fits no other.
    pub id: String,
    /// Labels that must all be present with exactly these values.
    pub label_selector: BTreeMap<String, String>,
    unknown_fields: UnknownFields,
}

impl PodSandboxStatsFilter {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            id: <String>::new(),
            label_selector: BTreeMap::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`id`](#structfield.id).
    #[must_use]
    pub fn with_id(mut self, value: impl Into<String>) -> Self {
        self.id = value.into();
        self
    }

    /// Sets [`label_selector`](#structfield.label_selector).
    #[must_use]
    pub fn with_label_selector(mut self, value: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.label_selector = value.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self
    }
}

message!(PodSandboxStatsFilter {
    1 id "id" if_set,
    2 label_selector "label_selector" if_set,
});

/// Asks for pod figures in one reply.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ListPodSandboxStatsRequest {
    /// Which ones. Absent means all.
    pub filter: Option<PodSandboxStatsFilter>,
    unknown_fields: UnknownFields,
}

impl ListPodSandboxStatsRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            filter: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`filter`](#structfield.filter).
    #[must_use]
    pub fn with_filter(mut self, value: impl Into<PodSandboxStatsFilter>) -> Self {
        self.filter = Some(value.into());
        self
    }

    /// Reads [`filter`](#structfield.filter), or an empty message if it is absent.
    pub fn filter(&self) -> &PodSandboxStatsFilter {
        static EMPTY: PodSandboxStatsFilter = PodSandboxStatsFilter::new();
        self.filter.as_ref().unwrap_or(&EMPTY)
    }
}

message!(ListPodSandboxStatsRequest {
    1 filter "filter" if_set,
});

/// The figures of the ready sandboxes that matched.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ListPodSandboxStatsResponse {
    /// In no set order.
    pub stats: Vec<PodSandboxStats>,
    unknown_fields: UnknownFields,
}

impl ListPodSandboxStatsResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            stats: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`stats`](#structfield.stats).
    #[must_use]
    pub fn with_stats(mut self, value: impl IntoIterator<Item = impl Into<PodSandboxStats>>) -> Self {
        self.stats = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(ListPodSandboxStatsResponse {
    1 stats "stats" if_set,
});

/// Asks for pod figures in batches.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StreamPodSandboxStatsRequest {
    /// Which ones. Absent means all.
    pub filter: Option<PodSandboxStatsFilter>,
    unknown_fields: UnknownFields,
}

impl StreamPodSandboxStatsRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            filter: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`filter`](#structfield.filter).
    #[must_use]
    pub fn with_filter(mut self, value: impl Into<PodSandboxStatsFilter>) -> Self {
        self.filter = Some(value.into());
        self
    }

    /// Reads [`filter`](#structfield.filter), or an empty message if it is absent.
    pub fn filter(&self) -> &PodSandboxStatsFilter {
        static EMPTY: PodSandboxStatsFilter = PodSandboxStatsFilter::new();
        self.filter.as_ref().unwrap_or(&EMPTY)
    }
}

message!(StreamPodSandboxStatsRequest {
    1 filter "filter" if_set,
});

/// One batch of pod figures.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StreamPodSandboxStatsResponse {
    /// At least one, and none that another batch holds.
    pub pod_sandbox_stats: Vec<PodSandboxStats>,
    unknown_fields: UnknownFields,
}

impl StreamPodSandboxStatsResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            pod_sandbox_stats: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`pod_sandbox_stats`](#structfield.pod_sandbox_stats).
    #[must_use]
    pub fn with_pod_sandbox_stats(mut self, value: impl IntoIterator<Item = impl Into<PodSandboxStats>>) -> Self {
        self.pod_sandbox_stats = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(StreamPodSandboxStatsResponse {
    1 pod_sandbox_stats "pod_sandbox_stats" if_set,
});

/// What a Windows sandbox and its containers use.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct WindowsPodSandboxStats {
    /// CPU use of the whole pod.
    pub cpu: Option<WindowsCpuUsage>,
    /// Memory use of the whole pod.
    pub memory: Option<WindowsMemoryUsage>,
    /// Traffic of the pod.
    pub network: Option<WindowsNetworkUsage>,
    /// Processes in the pod.
    pub process: Option<WindowsProcessUsage>,
    /// The figures of each running container.
    pub containers: Vec<WindowsContainerStats>,
    unknown_fields: UnknownFields,
}

impl WindowsPodSandboxStats {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            cpu: None,
            memory: None,
            network: None,
            process: None,
            containers: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`cpu`](#structfield.cpu).
    #[must_use]
    pub fn with_cpu(mut self, value: impl Into<WindowsCpuUsage>) -> Self {
        self.cpu = Some(value.into());
        self
    }

    /// Reads [`cpu`](#structfield.cpu), or an empty message if it is absent.
    pub fn cpu(&self) -> &WindowsCpuUsage {
        static EMPTY: WindowsCpuUsage = WindowsCpuUsage::new();
        self.cpu.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`memory`](#structfield.memory).
    #[must_use]
    pub fn with_memory(mut self, value: impl Into<WindowsMemoryUsage>) -> Self {
        self.memory = Some(value.into());
        self
    }

    /// Reads [`memory`](#structfield.memory), or an empty message if it is absent.
    pub fn memory(&self) -> &WindowsMemoryUsage {
        static EMPTY: WindowsMemoryUsage = WindowsMemoryUsage::new();
        self.memory.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`network`](#structfield.network).
    #[must_use]
    pub fn with_network(mut self, value: impl Into<WindowsNetworkUsage>) -> Self {
        self.network = Some(value.into());
        self
    }

    /// Reads [`network`](#structfield.network), or an empty message if it is absent.
    pub fn network(&self) -> &WindowsNetworkUsage {
        static EMPTY: WindowsNetworkUsage = WindowsNetworkUsage::new();
        self.network.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`process`](#structfield.process).
    #[must_use]
    pub fn with_process(mut self, value: impl Into<WindowsProcessUsage>) -> Self {
        self.process = Some(value.into());
        self
    }

    /// Reads [`process`](#structfield.process), or an empty message if it is absent.
    pub fn process(&self) -> &WindowsProcessUsage {
        static EMPTY: WindowsProcessUsage = WindowsProcessUsage::new();
        self.process.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`containers`](#structfield.containers).
    #[must_use]
    pub fn with_containers(mut self, value: impl IntoIterator<Item = impl Into<WindowsContainerStats>>) -> Self {
        self.containers = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(WindowsPodSandboxStats {
    1 cpu "cpu" if_set,
    2 memory "memory" if_set,
    3 network "network" if_set,
    4 process "process" if_set,
    5 containers "containers" if_set,
});

/// What a Windows container uses.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct WindowsContainerStats {
    /// Which container this is.
    pub attributes: Option<ContainerAttributes>,
    /// Its CPU use.
    pub cpu: Option<WindowsCpuUsage>,
    /// Its memory use.
    pub memory: Option<WindowsMemoryUsage>,
    /// Its use of scratch space.
    pub writable_layer: Option<WindowsFilesystemUsage>,
    unknown_fields: UnknownFields,
}

impl WindowsContainerStats {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            attributes: None,
            cpu: None,
            memory: None,
            writable_layer: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`attributes`](#structfield.attributes).
    #[must_use]
    pub fn with_attributes(mut self, value: impl Into<ContainerAttributes>) -> Self {
        self.attributes = Some(value.into());
        self
    }

    /// Reads [`attributes`](#structfield.attributes), or an empty message if it is absent.
    pub fn attributes(&self) -> &ContainerAttributes {
        static EMPTY: ContainerAttributes = ContainerAttributes::new();
        self.attributes.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`cpu`](#structfield.cpu).
    #[must_use]
    pub fn with_cpu(mut self, value: impl Into<WindowsCpuUsage>) -> Self {
        self.cpu = Some(value.into());
        self
    }

    /// Reads [`cpu`](#structfield.cpu), or an empty message if it is absent.
    pub fn cpu(&self) -> &WindowsCpuUsage {
        static EMPTY: WindowsCpuUsage = WindowsCpuUsage::new();
        self.cpu.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`memory`](#structfield.memory).
    #[must_use]
    pub fn with_memory(mut self, value: impl Into<WindowsMemoryUsage>) -> Self {
        self.memory = Some(value.into());
        self
    }

    /// Reads [`memory`](#structfield.memory), or an empty message if it is absent.
    pub fn memory(&self) -> &WindowsMemoryUsage {
        static EMPTY: WindowsMemoryUsage = WindowsMemoryUsage::new();
        self.memory.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`writable_layer`](#structfield.writable_layer).
    #[must_use]
    pub fn with_writable_layer(mut self, value: impl Into<WindowsFilesystemUsage>) -> Self {
        self.writable_layer = Some(value.into());
        self
    }

    /// Reads [`writable_layer`](#structfield.writable_layer), or an empty message if it is absent.
    pub fn writable_layer(&self) -> &WindowsFilesystemUsage {
        static EMPTY: WindowsFilesystemUsage = WindowsFilesystemUsage::new();
        self.writable_layer.as_ref().unwrap_or(&EMPTY)
    }
}

message!(WindowsContainerStats {
    1 attributes "attributes" if_set,
    2 cpu "cpu" if_set,
    3 memory "memory" if_set,
    4 writable_layer "writable_layer" if_set,
});

/// A CPU reading on Windows.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct WindowsCpuUsage {
    /// When it was taken, in Unix nanoseconds; above zero.
    pub timestamp: i64,
    /// CPU time since creation, summed over cores, in nanoseconds.
    pub usage_core_nano_seconds: Option<UInt64Value>,
    /// The recent rate, in CPU nanoseconds per second.
    pub usage_nano_cores: Option<UInt64Value>,
    unknown_fields: UnknownFields,
}

impl WindowsCpuUsage {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            timestamp: 0,
            usage_core_nano_seconds: None,
            usage_nano_cores: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`timestamp`](#structfield.timestamp).
    #[must_use]
    pub fn with_timestamp(mut self, value: i64) -> Self {
        self.timestamp = value;
        self
    }

    /// Sets [`usage_core_nano_seconds`](#structfield.usage_core_nano_seconds).
    #[must_use]
    pub fn with_usage_core_nano_seconds(mut self, value: impl Into<UInt64Value>) -> Self {
        self.usage_core_nano_seconds = Some(value.into());
        self
    }

    /// Reads [`usage_core_nano_seconds`](#structfield.usage_core_nano_seconds), or an empty message if it is absent.
    pub fn usage_core_nano_seconds(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.usage_core_nano_seconds.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`usage_nano_cores`](#structfield.usage_nano_cores).
    #[must_use]
    pub fn with_usage_nano_cores(mut self, value: impl Into<UInt64Value>) -> Self {
        self.usage_nano_cores = Some(value.into());
        self
    }

    /// Reads [`usage_nano_cores`](#structfield.usage_nano_cores), or an empty message if it is absent.
    pub fn usage_nano_cores(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.usage_nano_cores.as_ref().unwrap_or(&EMPTY)
    }
}

message!(WindowsCpuUsage {
    1 timestamp "timestamp" if_set,
    2 usage_core_nano_seconds "usage_core_nano_seconds" if_set,
    3 usage_nano_cores "usage_nano_cores" if_set,
});

/// A memory reading on Windows.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct WindowsMemoryUsage {
    /// When it was taken, in Unix nanoseconds; above zero.
    pub timestamp: i64,
    /// The private working set.
    pub working_set_bytes: Option<UInt64Value>,
    /// The limit less the working set.
    pub available_bytes: Option<UInt64Value>,
    /// Page faults since creation.
    pub page_faults: Option<UInt64Value>,
    /// Memory committed.
    pub commit_memory_bytes: Option<UInt64Value>,
    unknown_fields: UnknownFields,
}

impl WindowsMemoryUsage {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            timestamp: 0,
            working_set_bytes: None,
            available_bytes: None,
            page_faults: None,
            commit_memory_bytes: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`timestamp`](#structfield.timestamp).
    #[must_use]
    pub fn with_timestamp(mut self, value: i64) -> Self {
        self.timestamp = value;
        self
    }

    /// Sets [`working_set_bytes`](#structfield.working_set_bytes).
    #[must_use]
    pub fn with_working_set_bytes(mut self, value: impl Into<UInt64Value>) -> Self {
        self.working_set_bytes = Some(value.into());
        self
    }

    /// Reads [`working_set_bytes`](#structfield.working_set_bytes), or an empty message if it is absent.
    pub fn working_set_bytes(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.working_set_bytes.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`available_bytes`](#structfield.available_bytes).
    #[must_use]
    pub fn with_available_bytes(mut self, value: impl Into<UInt64Value>) -> Self {
        self.available_bytes = Some(value.into());
        self
    }

    /// Reads [`available_bytes`](#structfield.available_bytes), or an empty message if it is absent.
    pub fn available_bytes(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.available_bytes.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`page_faults`](#structfield.page_faults).
    #[must_use]
    pub fn with_page_faults(mut self, value: impl Into<UInt64Value>) -> Self {
        self.page_faults = Some(value.into());
        self
    }

    /// Reads [`page_faults`](#structfield.page_faults), or an empty message if it is absent.
    pub fn page_faults(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.page_faults.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`commit_memory_bytes`](#structfield.commit_memory_bytes).
    #[must_use]
    pub fn with_commit_memory_bytes(mut self, value: impl Into<UInt64Value>) -> Self {
        self.commit_memory_bytes = Some(value.into());
        self
    }

    /// Reads [`commit_memory_bytes`](#structfield.commit_memory_bytes), or an empty message if it is absent.
    pub fn commit_memory_bytes(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.commit_memory_bytes.as_ref().unwrap_or(&EMPTY)
    }
}

message!(WindowsMemoryUsage {
    1 timestamp "timestamp" if_set,
    2 working_set_bytes "working_set_bytes" if_set,
    3 available_bytes "available_bytes" if_set,
    4 page_faults "page_faults" if_set,
    5 commit_memory_bytes "commit_memory_bytes" if_set,
});

/// A disk reading on Windows.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct WindowsFilesystemUsage {
    /// When it was taken, in Unix nanoseconds; above zero.
    pub timestamp: i64,
    /// The filesystem that was read.
    pub fs_id: Option<FilesystemIdentifier>,
    /// The space taken on it.
    pub used_bytes: Option<UInt64Value>,
    unknown_fields: UnknownFields,
}

impl WindowsFilesystemUsage {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            timestamp: 0,
            fs_id: None,
            used_bytes: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`timestamp`](#structfield.timestamp).
    #[must_use]
    pub fn with_timestamp(mut self, value: i64) -> Self {
        self.timestamp = value;
        self
    }

    /// Sets [`fs_id`](#structfield.fs_id).
    #[must_use]
    pub fn with_fs_id(mut self, value: impl Into<FilesystemIdentifier>) -> Self {
        self.fs_id = Some(value.into());
        self
    }

    /// Reads [`fs_id`](#structfield.fs_id), or an empty message if it is absent.
    pub fn fs_id(&self) -> &FilesystemIdentifier {
        static EMPTY: FilesystemIdentifier = FilesystemIdentifier::new();
        self.fs_id.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`used_bytes`](#structfield.used_bytes).
    #[must_use]
    pub fn with_used_bytes(mut self, value: impl Into<UInt64Value>) -> Self {
        self.used_bytes = Some(value.into());
        self
    }

    /// Reads [`used_bytes`](#structfield.used_bytes), or an empty message if it is absent.
    pub fn used_bytes(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.used_bytes.as_ref().unwrap_or(&EMPTY)
    }
}

message!(WindowsFilesystemUsage {
    1 timestamp "timestamp" if_set,
    2 fs_id "fs_id" if_set,
    3 used_bytes "used_bytes" if_set,
});

/// A traffic reading on Windows.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct WindowsNetworkUsage {
    /// When it was taken, in Unix nanoseconds; above zero.
    pub timestamp: i64,
    /// The pod's main interface.
    pub default_interface: Option<WindowsNetworkInterfaceUsage>,
    /// Its other interfaces.
    pub interfaces: Vec<WindowsNetworkInterfaceUsage>,
    unknown_fields: UnknownFields,
}

impl WindowsNetworkUsage {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            timestamp: 0,
            default_interface: None,
            interfaces: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`timestamp`](#structfield.timestamp).
    #[must_use]
    pub fn with_timestamp(mut self, value: i64) -> Self {
        self.timestamp = value;
        self
    }

    /// Sets [`default_interface`](#structfield.default_interface).
    #[must_use]
    pub fn with_default_interface(mut self, value: impl Into<WindowsNetworkInterfaceUsage>) -> Self {
        self.default_interface = Some(value.into());
        self
    }

    /// Reads [`default_interface`](#structfield.default_interface), or an empty message if it is absent.
    pub fn default_interface(&self) -> &WindowsNetworkInterfaceUsage {
        static EMPTY: WindowsNetworkInterfaceUsage = WindowsNetworkInterfaceUsage::new();
        self.default_interface.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`interfaces`](#structfield.interfaces).
    #[must_use]
    pub fn with_interfaces(mut self, value: impl IntoIterator<Item = impl Into<WindowsNetworkInterfaceUsage>>) -> Self {
        self.interfaces = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(WindowsNetworkUsage {
    1 timestamp "timestamp" if_set,
    2 default_interface "default_interface" if_set,
    3 interfaces "interfaces" if_set,
});

/// The counters of one interface on Windows, since its creation.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct WindowsNetworkInterfaceUsage {
    /// The name of the interface.
    pub name: String,
    /// Bytes received.
    pub rx_bytes: Option<UInt64Value>,
    /// Incoming packets dropped.
    pub rx_packets_dropped: Option<UInt64Value>,
    /// Bytes sent.
    pub tx_bytes: Option<UInt64Value>,
    /// Outgoing packets dropped.
    pub tx_packets_dropped: Option<UInt64Value>,
    unknown_fields: UnknownFields,
}

impl WindowsNetworkInterfaceUsage {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            name: <String>::new(),
            rx_bytes: None,
            rx_packets_dropped: None,
            tx_bytes: None,
            tx_packets_dropped: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`name`](#structfield.name).
    #[must_use]
    pub fn with_name(mut self, value: impl Into<String>) -> Self {
        self.name = value.into();
        self
    }

    /// Sets [`rx_bytes`](#structfield.rx_bytes).
    #[must_use]
    pub fn with_rx_bytes(mut self, value: impl Into<UInt64Value>) -> Self {
        self.rx_bytes = Some(value.into());
        self
    }

    /// Reads [`rx_bytes`](#structfield.rx_bytes), or an empty message if it is absent.
    pub fn rx_bytes(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.rx_bytes.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`rx_packets_dropped`](#structfield.rx_packets_dropped).
    #[must_use]
    pub fn with_rx_packets_dropped(mut self, value: impl Into<UInt64Value>) -> Self {
        self.rx_packets_dropped = Some(value.into());
        self
    }

    /// Reads [`rx_packets_dropped`](#structfield.rx_packets_dropped), or an empty message if it is absent.
    pub fn rx_packets_dropped(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.rx_packets_dropped.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`tx_bytes`](#structfield.tx_bytes).
    #[must_use]
    pub fn with_tx_bytes(mut self, value: impl Into<UInt64Value>) -> Self {
        self.tx_bytes = Some(value.into());
        self
    }

    /// Reads [`tx_bytes`](#structfield.tx_bytes), or an empty message if it is absent.
    pub fn tx_bytes(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.tx_bytes.as_ref().unwrap_or(&EMPTY)
    }

    /// Sets [`tx_packets_dropped`](#structfield.tx_packets_dropped).
    #[must_use]
    pub fn with_tx_packets_dropped(mut self, value: impl Into<UInt64Value>) -> Self {
        self.tx_packets_dropped = Some(value.into());
        self
    }

    /// Reads [`tx_packets_dropped`](#structfield.tx_packets_dropped), or an empty message if it is absent.
    pub fn tx_packets_dropped(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.tx_packets_dropped.as_ref().unwrap_or(&EMPTY)
    }
}

message!(WindowsNetworkInterfaceUsage {
    1 name "name" if_set,
    2 rx_bytes "rx_bytes" if_set,
    3 rx_packets_dropped "rx_packets_dropped" if_set,
    4 tx_bytes "tx_bytes" if_set,
    5 tx_packets_dropped "tx_packets_dropped" if_set,
});

/// A process count on Windows.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct WindowsProcessUsage {
    /// When it was taken, in Unix nanoseconds; above zero.
    pub timestamp: i64,
    /// How many processes exist.
    pub process_count: Option<UInt64Value>,
    unknown_fields: UnknownFields,
}

impl WindowsProcessUsage {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            timestamp: 0,
            process_count: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`timestamp`](#structfield.timestamp).
    #[must_use]
    pub fn with_timestamp(mut self, value: i64) -> Self {
        self.timestamp = value;
        self
    }

    /// Sets [`process_count`](#structfield.process_count).
    #[must_use]
    pub fn with_process_count(mut self, value: impl Into<UInt64Value>) -> Self {
        self.process_count = Some(value.into());
        self
    }

    /// Reads [`process_count`](#structfield.process_count), or an empty message if it is absent.
    pub fn process_count(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.process_count.as_ref().unwrap_or(&EMPTY)
    }
}

message!(WindowsProcessUsage {
    1 timestamp "timestamp" if_set,
    2 process_count "process_count" if_set,
});
