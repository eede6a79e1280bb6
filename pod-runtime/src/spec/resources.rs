//! Amounts of named resources, and the QoS class that follows from them.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity as Text;

use super::quantity::Quantity;

/// The longest list that is parsed. Validation refuses a longer one.
pub(super) const MAX_RESOURCES: usize = 32;

/// Amounts by resource name. One that is not listed is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources(Vec<(String, Quantity)>);

impl Resources {
    pub(super) fn parse(list: &Option<BTreeMap<String, Text>>) -> Self {
        let entries = list.iter().flatten().take(MAX_RESOURCES);
        Self(
            entries.filter_map(|(name, text)| Some((name.clone(), text.0.parse().ok()?))).collect(),
        )
    }

    /// The amount of one resource.
    pub fn get(&self, name: &str) -> Quantity {
        self.iter().find(|(listed, _)| *listed == name).map_or(Quantity::ZERO, |(_, amount)| amount)
    }

    /// Sets the amount of one resource.
    pub fn set(&mut self, name: &str, amount: Quantity) {
        match self.0.binary_search_by(|(listed, _)| listed.as_str().cmp(name)) {
            Ok(index) => self.0[index].1 = amount,
            Err(index) => self.0.insert(index, (name.into(), amount)),
        }
    }

    /// Thousandths of a core.
    pub fn cpu_millis(&self) -> i64 {
        self.get("cpu").millis()
    }

    /// Bytes of memory.
    pub fn memory(&self) -> i64 {
        self.get("memory").units()
    }

    /// Whether nothing is listed.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each resource, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Quantity)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    /// Adds each amount.
    pub fn add(&mut self, other: &Self) {
        self.combine(other, Quantity::saturating_add);
    }

    /// Takes each amount away, down to zero.
    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, Quantity::saturating_sub);
    }

    pub(super) fn raise_to(&mut self, other: &Self) {
        self.combine(other, Quantity::max);
    }

    fn combine(&mut self, other: &Self, combine: fn(Quantity, Quantity) -> Quantity) {
        other.iter().for_each(|(name, amount)| self.set(name, combine(self.get(name), amount)));
    }
}

/// What a container asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Requirements {
    /// Its requests. One that the spec leaves out equals the limit.
    pub requests: Resources,
    /// Its limits. Zero means no limit.
    pub limits: Resources,
}

impl Requirements {
    pub(super) fn parse(spec: &Option<ResourceRequirements>) -> Self {
        let Some(spec) = spec else { return Self::default() };
        let limits = Resources::parse(&spec.limits);
        let mut requests = limits.clone();
        requests.combine(&Resources::parse(&spec.requests), |_, request| request);
        Self { requests, limits }
    }
}

/// A pod's quality of service class, as Kubernetes' `ComputePodQOS` gives it. The lowest is the
/// first to be preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QosClass {
    /// It asks for no CPU or memory.
    BestEffort,
    /// It may use more than it requests.
    Burstable,
    /// Every container requests exactly its limits of CPU and memory.
    Guaranteed,
}

impl QosClass {
    pub(super) fn of(containers: &[Requirements]) -> Self {
        let mut pairs = containers.iter().flat_map(|container| {
            ["cpu", "memory"].map(|name| (container.requests.get(name), container.limits.get(name)))
        });
        if pairs.clone().all(|pair| pair == (Quantity::ZERO, Quantity::ZERO)) {
            Self::BestEffort
        } else if pairs.all(|(request, limit)| limit > Quantity::ZERO && request == limit) {
            Self::Guaranteed
        } else {
            Self::Burstable
        }
    }
}

impl fmt::Display for QosClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
