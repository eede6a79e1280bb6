//! Rates from two samples of a runtime's counters.
//!
//! ```no_run
//! # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
//! use cri_client::rates::Sample;
//!
//! let before = Sample::from(&cri.container_stats("4f2a").await?);
//! tokio::time::sleep(std::time::Duration::from_secs(1)).await;
//! let after = Sample::from(&cri.container_stats("4f2a").await?);
//! if let Some(cores) = after.rates_since(&before).cpu_cores {
//!     println!("{:.0} % of a core", cores * 100.0);
//! }
//! # Ok(()) }
//! ```

use cri_api::v1;

/// The counters of one container or sandbox at one time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sample {
    id: String,
    cpu_nanos: Option<Counter>,
    page_faults: Option<Counter>,
    major_page_faults: Option<Counter>,
    received_bytes: Option<Counter>,
    sent_bytes: Option<Counter>,
}

/// What changed between two samples, for each second by the runtime's own timestamps.
///
/// A rate is `None` if either sample lacks the counter, if it has gone down, if no time has passed,
/// as when a runtime answers from a cache, or if the samples are of different things.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Rates {
    /// CPU time: 1.0 is one core, fully used.
    pub cpu_cores: Option<f64>,
    /// Page faults of any kind.
    pub page_faults: Option<f64>,
    /// Page faults that needed the disk.
    pub major_page_faults: Option<f64>,
    /// Bytes received on a sandbox's default interface. Containers have no such counter.
    pub received_bytes: Option<f64>,
    /// Bytes sent there.
    pub sent_bytes: Option<f64>,
}

impl Sample {
    fn new(id: &str, cpu: &v1::CpuUsage, memory: &v1::MemoryUsage) -> Self {
        Self {
            id: id.into(),
            cpu_nanos: Counter::new(cpu.timestamp, &cpu.usage_core_nano_seconds),
            page_faults: Counter::new(memory.timestamp, &memory.page_faults),
            major_page_faults: Counter::new(memory.timestamp, &memory.major_page_faults),
            received_bytes: None,
            sent_bytes: None,
        }
    }

    /// The id of the container or sandbox.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The rates from an earlier sample to this one.
    pub fn rates_since(&self, earlier: &Self) -> Rates {
        if self.id != earlier.id {
            return Rates::default();
        }
        Rates {
            cpu_cores: rate(earlier.cpu_nanos, self.cpu_nanos).map(|nanos| nanos / 1e9),
            page_faults: rate(earlier.page_faults, self.page_faults),
            major_page_faults: rate(earlier.major_page_faults, self.major_page_faults),
            received_bytes: rate(earlier.received_bytes, self.received_bytes),
            sent_bytes: rate(earlier.sent_bytes, self.sent_bytes),
        }
    }
}

impl From<&v1::ContainerStats> for Sample {
    fn from(stats: &v1::ContainerStats) -> Self {
        Self::new(&stats.attributes().id, stats.cpu(), stats.memory())
    }
}

impl From<&v1::PodSandboxStats> for Sample {
    fn from(stats: &v1::PodSandboxStats) -> Self {
        let linux = stats.linux();
        let network = linux.network();
        Self {
            received_bytes: Counter::new(network.timestamp, &network.default_interface().rx_bytes),
            sent_bytes: Counter::new(network.timestamp, &network.default_interface().tx_bytes),
            ..Self::new(&stats.attributes().id, linux.cpu(), linux.memory())
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Counter {
    timestamp: i64,
    value: u64,
}

impl Counter {
    fn new(timestamp: i64, value: &Option<v1::UInt64Value>) -> Option<Self> {
        value.as_ref().filter(|_| timestamp > 0).map(|value| Self { timestamp, value: value.value })
    }
}

fn rate(earlier: Option<Counter>, later: Option<Counter>) -> Option<f64> {
    let (earlier, later) = earlier.zip(later)?;
    let nanos = Some(later.timestamp - earlier.timestamp).filter(|&nanos| nanos > 0)?;
    Some(later.value.checked_sub(earlier.value)? as f64 * 1e9 / nanos as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;

    fn container(id: &str, timestamp: i64, cpu_nanos: u64) -> Sample {
        let cpu =
            v1::CpuUsage::new().with_timestamp(timestamp).with_usage_core_nano_seconds(cpu_nanos);
        let attributes = v1::ContainerAttributes::new().with_id(id);
        Sample::from(&v1::ContainerStats::new().with_attributes(attributes).with_cpu(cpu))
    }

    #[test]
    fn a_rate_needs_the_same_counter_later() {
        let earlier = container("a", SECOND, 1_000_000_000);
        let rates = container("a", 3 * SECOND, 4_000_000_000).rates_since(&earlier);
        assert_eq!(rates, Rates { cpu_cores: Some(1.5), ..Rates::default() });
        for unusable in [
            container("b", 3 * SECOND, 4_000_000_000),
            container("a", 3 * SECOND, 5),
            container("a", SECOND, 4_000_000_000),
            container("a", i64::MIN, 4_000_000_000),
        ] {
            assert_eq!(unusable.rates_since(&earlier), Rates::default());
        }
    }

    #[test]
    fn a_sandbox_has_network_rates() {
        let sample = |timestamp, bytes: u64| {
            let interface =
                v1::NetworkInterfaceUsage::new().with_rx_bytes(bytes).with_tx_bytes(2 * bytes);
            let network =
                v1::NetworkUsage::new().with_timestamp(timestamp).with_default_interface(interface);
            let linux = v1::LinuxPodSandboxStats::new().with_network(network);
            Sample::from(&v1::PodSandboxStats::new().with_linux(linux))
        };
        let rates = sample(3 * SECOND, 300).rates_since(&sample(SECOND, 100));
        assert_eq!((rates.received_bytes, rates.sent_bytes), (Some(100.0), Some(200.0)));
    }
}
