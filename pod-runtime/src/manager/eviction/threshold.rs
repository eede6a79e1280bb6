//! Eviction signals and thresholds.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::spec::Quantity;

/// Something that the node can run out of. It is written as in `memory.available`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Signal {
    /// The node's memory less the working set of the root cgroup.
    MemoryAvailable,
    /// The limit of `kubepods` less its working set.
    AllocatableMemoryAvailable,
    /// Bytes on the file system of the agent's state.
    NodeFsAvailable,
    /// Inodes on that file system.
    NodeFsInodesFree,
    /// Bytes on the runtime's file system for images.
    ImageFsAvailable,
    /// Inodes on that file system.
    ImageFsInodesFree,
    /// Process IDs.
    PidAvailable,
}

const NAMES: [(Signal, &str); 7] = [
    (Signal::MemoryAvailable, "memory.available"),
    (Signal::AllocatableMemoryAvailable, "allocatableMemory.available"),
    (Signal::NodeFsAvailable, "nodefs.available"),
    (Signal::NodeFsInodesFree, "nodefs.inodesFree"),
    (Signal::ImageFsAvailable, "imagefs.available"),
    (Signal::ImageFsInodesFree, "imagefs.inodesFree"),
    (Signal::PidAvailable, "pid.available"),
];

/// The node condition that a signal raises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pressure {
    Memory,
    Disk,
    Pid,
}

/// A quantity such as `100Mi`, or a part of the capacity such as `10%`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum ThresholdValue {
    /// A number of bytes, inodes or process IDs.
    Quantity(Quantity),
    /// A percentage of the capacity, from 0 to 100.
    Percent(f64),
}

/// The text names no signal, or no amount.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not {0}")]
pub struct ParseThresholdError(&'static str);

/// Pods are evicted while less than `amount` of `signal` is left.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Threshold {
    /// What is watched.
    pub signal: Signal,
    /// How much must be left.
    pub amount: ThresholdValue,
    /// How long a soft threshold must be met before a pod goes. A hard one has none.
    pub grace_period: Option<Duration>,
    /// How much more than `amount` must be free before evictions end.
    pub minimum_reclaim: Option<ThresholdValue>,
}

impl Threshold {
    /// A hard threshold, at which a pod is killed at once.
    pub fn hard(signal: Signal, amount: ThresholdValue) -> Self {
        Self { signal, amount, grace_period: None, minimum_reclaim: None }
    }

    /// A soft threshold, at which a pod is stopped once it has been met for `grace_period`.
    pub fn soft(signal: Signal, amount: ThresholdValue, grace_period: Duration) -> Self {
        Self { grace_period: Some(grace_period), ..Self::hard(signal, amount) }
    }

    pub(super) fn is_hard(&self) -> bool {
        self.grace_period.is_none()
    }
}

impl Signal {
    pub(super) fn pressure(self) -> Pressure {
        match self {
            Self::MemoryAvailable | Self::AllocatableMemoryAvailable => Pressure::Memory,
            Self::PidAvailable => Pressure::Pid,
            _ => Pressure::Disk,
        }
    }

    /// The resource that an eviction frees: the kubelet's `signalToResource`.
    pub(super) fn resource(self) -> &'static str {
        match self {
            Self::MemoryAvailable | Self::AllocatableMemoryAvailable => "memory",
            Self::NodeFsAvailable | Self::ImageFsAvailable => "ephemeral-storage",
            Self::NodeFsInodesFree | Self::ImageFsInodesFree => "inodes",
            Self::PidAvailable => "pids",
        }
    }

    pub(super) fn is_of_images(self) -> bool {
        matches!(self, Self::ImageFsAvailable | Self::ImageFsInodesFree)
    }
}

impl Pressure {
    pub(super) const ALL: [Self; 3] = [Self::Memory, Self::Disk, Self::Pid];

    pub(super) fn condition(self) -> &'static str {
        match self {
            Self::Memory => "MemoryPressure",
            Self::Disk => "DiskPressure",
            Self::Pid => "PIDPressure",
        }
    }

    /// The kubelet's reason for the condition.
    pub(super) fn reason(self, holds: bool) -> &'static str {
        match (self, holds) {
            (Self::Memory, true) => "KubeletHasInsufficientMemory",
            (Self::Memory, false) => "KubeletHasSufficientMemory",
            (Self::Disk, true) => "KubeletHasDiskPressure",
            (Self::Disk, false) => "KubeletHasNoDiskPressure",
            (Self::Pid, true) => "KubeletHasInsufficientPID",
            (Self::Pid, false) => "KubeletHasSufficientPID",
        }
    }
}

impl ThresholdValue {
    pub(super) fn of(self, capacity: u64) -> u64 {
        match self {
            Self::Quantity(quantity) => quantity.units().unsigned_abs(),
            Self::Percent(percent) => (capacity as f64 * percent / 100.0) as u64,
        }
    }
}

impl FromStr for Signal {
    type Err = ParseThresholdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = NAMES.iter().find(|(_, name)| *name == text);
        found
            .map(|(signal, _)| *signal)
            .ok_or(ParseThresholdError("a signal such as memory.available"))
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[*self as usize].1)
    }
}

impl FromStr for ThresholdValue {
    type Err = ParseThresholdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let amount = match text.strip_suffix('%') {
            Some(number) => {
                number.parse().ok().filter(|it| (0.0..=100.0).contains(it)).map(Self::Percent)
            }
            None => text.parse().ok().map(Self::Quantity),
        };
        amount.ok_or(ParseThresholdError("an amount such as 100Mi or 10%"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_and_amounts_are_read_as_the_kubelet_writes_them() {
        for (signal, name) in NAMES {
            assert_eq!((name.parse(), signal.to_string()), (Ok(signal), name.to_owned()));
        }
        let of_2000 =
            |text: &str| text.parse::<ThresholdValue>().ok().map(|amount| amount.of(2000));
        assert_eq!(["1Ki", "7.5%", "0%"].map(of_2000), [1024, 150, 0].map(Some));
        assert_eq!(["101%", "-1%", "NaN%", "-1", "1MB"].map(of_2000), [None; 5]);
    }
}
