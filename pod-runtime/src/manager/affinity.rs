//! Repeats the scheduler's checks of the Node's labels and taints. A pod may have been bound
//! without a scheduler, or before the Node changed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::{Node, Pod, Taint, Toleration};

use super::resource_manager::{Candidate, ResourceManager, Verdict};
use crate::reason::{Failure, Reason};
use crate::spec::{PodExt, list, node_selector, non_empty, text};
use crate::static_pods::SOURCE_ANNOTATION;
use crate::util::lock;

/// Refuses a new pod whose node selector or required node affinity the Node does not match, or that
/// does not tolerate one of its `NoExecute` taints. Clones share the Node.
///
/// A [static pod](crate::static_pods) waits for the labels instead. Other pods from files are not
/// checked.
#[derive(Clone, Debug, Default)]
pub struct NodeAffinity(Arc<Mutex<NodeInfo>>);

#[derive(Debug, Default)]
struct NodeInfo {
    name: String,
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
}

impl NodeAffinity {
    /// For a Node with no labels and no taints.
    pub fn new() -> Self {
        Self::default()
    }

    /// Checks new pods against this Node from now on.
    pub fn set_node(&self, node: &Node) {
        *lock(&self.0) = NodeInfo {
            name: text(&node.metadata.name).into(),
            labels: node.metadata.labels.clone().unwrap_or_default(),
            taints: node.spec.as_ref().and_then(|spec| spec.taints.clone()).unwrap_or_default(),
        };
    }

    /// Why the pod would be rejected, if it would. A source can call this first, and fetch the Node
    /// again before it hands over such a pod.
    pub fn rejection(&self, pod: &Pod) -> Option<Failure> {
        let node = lock(&self.0);
        let spec = pod.spec();
        let mut selector = spec.node_selector.iter().flatten();
        if let Some((key, value)) = selector.find(|(k, v)| node.labels.get(*k) != Some(v)) {
            let message = format!("the node lacks the label {key}={value}");
            return Some(Failure::new(Reason::NodeAffinity, message));
        }
        let affinity = spec.affinity.as_ref().and_then(|it| it.node_affinity.as_ref());
        let required =
            affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
        if required.is_some_and(|it| !node_selector::selects(it, &node.name, &node.labels)) {
            let message = "the node does not match the pod's node affinity";
            return Some(Failure::new(Reason::NodeAffinity, message));
        }
        let taint = node.taints.iter().find(|taint| {
            taint.effect == "NoExecute"
                && !list(&spec.tolerations).iter().any(|toleration| tolerates(toleration, taint))
        })?;
        let message = format!("the pod does not tolerate the node's taint {}", taint.key);
        Some(Failure::new(Reason::TaintToleration, message))
    }
}

impl ResourceManager for NodeAffinity {
    fn name(&self) -> &str {
        "node-affinity"
    }

    fn admit(&self, &Candidate { pod, allocated, .. }: &Candidate<'_>) -> Verdict {
        let has_source =
            pod.metadata.annotations.iter().any(|it| it.contains_key(SOURCE_ANNOTATION));
        match self.rejection(pod).filter(|_| allocated.is_none()) {
            Some(why) if !pod.is_static() => Verdict::Reject(why),
            Some(why) if has_source => Verdict::Wait(why),
            _ => Verdict::Admit,
        }
    }
}

/// Kubernetes' `ToleratesTaint`.
fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    non_empty(&toleration.effect).is_none_or(|effect| effect == taint.effect)
        && non_empty(&toleration.key).is_none_or(|key| key == taint.key)
        && (text(&toleration.operator) == "Exists" || text(&toleration.value) == text(&taint.value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_affinity_and_no_execute_taints_are_checked() {
        let node = "{metadata: {name: n1, labels: {rack: r7, cores: '8'}}, spec: {taints: [
            {key: soft, effect: NoSchedule}, {key: hard, value: x, effect: NoExecute}]}}";
        let affinity = NodeAffinity::new();
        affinity.set_node(&serde_saphyr::from_str(node).unwrap());
        let reason = |spec: &str| {
            let pod = serde_saphyr::from_str(&format!("spec: {{containers: [], {spec}}}")).unwrap();
            affinity.rejection(&pod).map(|why| why.reason.to_string()).unwrap_or_default()
        };
        assert_eq!(reason("nodeSelector: {rack: r8}"), "NodeAffinity");
        assert_eq!(reason("nodeSelector: {rack: r7}"), "TaintToleration");
        assert_eq!(reason("tolerations: [{key: hard, value: other}]"), "TaintToleration");
        assert_eq!(reason("tolerations: [{key: hard, value: x, effect: NoExecute}]"), "");
        for (terms, expected) in [
            ("{}", "NodeAffinity"),
            ("{}, {matchExpressions: [{key: cores, operator: Gt, values: ['7']}]}", ""),
            ("{matchExpressions: [{key: cores, operator: Lt, values: ['8']}]}", "NodeAffinity"),
            ("{matchExpressions: [{key: gpu, operator: NotIn, values: [a]}]}", ""),
            ("{matchExpressions: [{key: rack, operator: DoesNotExist}]}", "NodeAffinity"),
            ("{matchFields: [{key: metadata.name, operator: In, values: [n1]}]}", ""),
            ("{matchFields: [{key: metadata.name, operator: In, values: [n2]}]}", "NodeAffinity"),
        ] {
            let spec = format!(
                "tolerations: [{{operator: Exists}}], affinity: {{nodeAffinity: {{
                  requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{terms}]}}}}}}"
            );
            assert_eq!(reason(&spec), expected, "{terms}");
        }
    }
}
