//! The limits of a pod as a whole.

use super::container::Role;
use super::fields::PodExt;
use super::parsed::ParsedPod;
use super::quantity::Quantity;
use super::resources::{Requirements, Resources};

impl ParsedPod {
    /// `spec.resources`.
    pub(crate) fn pod_level(&self) -> Requirements {
        Requirements::parse(&self.spec().resources)
    }

    pub(crate) fn overhead(&self) -> Resources {
        Resources::parse(&self.spec().overhead)
    }

    /// The pod's own limit or else the highest sum of its containers' at any stage of its life,
    /// without overhead. Zero if there is none.
    pub(crate) fn limit(&self, resource: &str) -> Quantity {
        let own = self.pod_level().limits.get(resource);
        if own > Quantity::ZERO {
            return own;
        }
        let mut lasting = Quantity::ZERO;
        let mut peak = Quantity::ZERO;
        for container in self.containers() {
            let total = lasting.saturating_add(container.resources.limits.get(resource));
            peak = peak.max(total);
            if container.role != Role::Init {
                lasting = total;
            }
        }
        peak
    }

    /// The limit of the pod's cgroup, overhead included. Zero if a container has no limit.
    pub(crate) fn cgroup_limit(&self, resource: &str) -> Quantity {
        match self.is_limited(resource) {
            true => self.limit(resource).saturating_add(self.overhead().get(resource)),
            false => Quantity::ZERO,
        }
    }

    /// Whether [`limit`](Self::limit) covers every container.
    pub(crate) fn is_limited(&self, resource: &str) -> bool {
        let mut declared = self.containers().into_iter().filter(|it| it.role != Role::Ephemeral);
        self.pod_level().limits.get(resource) > Quantity::ZERO
            || declared.all(|container| container.resources.limits.get(resource) > Quantity::ZERO)
    }
}
