//! Whether a pod is admitted now, later or never. Nothing here does I/O.

use cri_api::PodUid;

use crate::manager::Verdict;
use crate::reason::Failure;
use crate::spec::{ParsedPod, PodExt};

/// A pod that has been admitted, or promised the resources that are being freed for it.
pub(super) struct Holder<'a> {
    pub pod: &'a ParsedPod,
    /// Whether it is being stopped.
    pub is_leaving: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    Admit,
    /// It will fit once the pods that are being stopped, and these victims of preemption, have
    /// gone.
    Promise(Failure, Vec<PodUid>),
    /// A manager cannot tell yet.
    Wait(Failure),
    /// It would fit if other pods went.
    Full(Failure),
    /// It would not fit on the empty node.
    Never(Failure),
}

/// `verdict` is the managers' answer for `pod` beside the given others.
pub(super) fn decide(
    pod: &ParsedPod,
    holders: &[Holder<'_>],
    verdict: impl Fn(&[&ParsedPod]) -> Verdict,
) -> Decision {
    let all: Vec<_> = holders.iter().map(|holder| holder.pod).collect();
    let why = match verdict(&all) {
        Verdict::Admit => return Decision::Admit,
        Verdict::Wait(why) => return Decision::Wait(why),
        Verdict::Insufficient(why) | Verdict::Reject(why) => why,
    };
    let staying: Vec<_> = holders.iter().filter(|it| !it.is_leaving).map(|it| it.pod).collect();
    let fits = |others: &[&ParsedPod]| verdict(others) == Verdict::Admit;
    let victims = match verdict(&staying) {
        Verdict::Admit => Some(Vec::new()),
        Verdict::Insufficient(_) if pod.is_critical() => victims(pod, &staying, fits),
        _ => None,
    };
    match victims {
        Some(victims) => Decision::Promise(why, victims),
        None if fits(&[]) => Decision::Full(why),
        None => Decision::Never(why),
    }
}

/// Chooses the pods to preempt, like the kubelet's `getPodsToPreempt`.
///
/// It starts with every preemptable pod as a victim, and then spares each that still fits, highest
/// QoS class and largest first. So no victim is needless, and lower classes and smaller pods go
/// first.
fn victims<'a>(
    pod: &ParsedPod,
    staying: &[&'a ParsedPod],
    fits: impl Fn(&[&ParsedPod]) -> bool,
) -> Option<Vec<PodUid>> {
    // The kubelet's `Preemptable`.
    let is_preemptable =
        |other: &&ParsedPod| !other.is_critical() || other.priority() < pod.priority();
    let (mut preemptable, safe): (Vec<_>, Vec<_>) =
        staying.iter().copied().partition(is_preemptable);
    if !fits(&safe) {
        return None;
    }
    let class = |it: &ParsedPod| (it.is_critical(), it.qos_class());
    preemptable.sort_by_key(|it| (class(it), it.requests().memory(), it.requests().cpu_millis()));
    let spare_all_that_fit = |preemptable: &[&'a ParsedPod]| {
        let mut spared = safe.clone();
        let mut victims = Vec::new();
        for other in preemptable.iter().copied().rev() {
            spared.push(other);
            if !fits(&spared) {
                victims.extend(spared.pop());
            }
        }
        (spared, victims)
    };
    let (mut spared, mut victims) = spare_all_that_fit(&preemptable);
    // If the choice takes several pods of one class, and one larger pod of that class would do, the
    // kubelet takes the one.
    if let [first, second, ..] = victims[..]
        && class(first) == class(second)
    {
        spared.extend(victims.iter().copied().filter(|it| class(it) == class(first)));
        let suffices = |one: &&ParsedPod| {
            let rest = spared.iter().copied().filter(|it| !std::ptr::eq(*it, *one));
            class(one) == class(first) && fits(&Vec::from_iter(rest))
        };
        if let Some(place) = preemptable.iter().position(suffices) {
            let one = preemptable.remove(place);
            victims = spare_all_that_fit(&preemptable).1;
            victims.insert(0, one);
        }
    }
    Some(victims.iter().map(|it| it.uid().into()).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manager::{Candidate, Fit, ResourceManager};
    use crate::spec::{Quantity, Resources};

    /// `word` is the pod's UID, and lists its properties, such as `cpu2,static`.
    fn pod(word: &str) -> ParsedPod {
        let mut pod = json!({"metadata": {"uid": word, "creationTimestamp": "2026-01-01T00:00:00Z"},
            "spec": {"containers": [{"name": "a"}]}});
        for property in word.split(',') {
            let container = &mut pod["spec"]["containers"][0];
            match property {
                "static" => pod["metadata"]["creationTimestamp"] = json!(null),
                "vital" => pod["spec"]["priorityClassName"] = json!("system-node-critical"),
                "TCP" | "UDP" => {
                    container["ports"] =
                        json!([{"containerPort": 1, "hostPort": 1, "protocol": property}])
                }
                "gpu" => container["resources"]["limits"]["example.com/gpu"] = json!("1"),
                "leaving" | "idle" => {}
                _ => container["resources"]["requests"]["cpu"] = json!(property[3..]),
            }
        }
        ParsedPod::new(serde_json::from_value::<k8s_openapi::api::core::v1::Pod>(pod).unwrap())
    }

    #[test]
    fn a_node_with_four_cores_and_room_for_three_pods() {
        let mut allocatable = Resources::default();
        allocatable.set("cpu", Quantity::from_units(4));
        allocatable.set("pods", Quantity::from_units(3));
        for (candidate, others, expected) in [
            ("cpu3", "cpu1 TCP", "admit"),
            ("cpu3", "cpu2", "full OutOfcpu"),
            ("cpu5,static", "cpu2", "never OutOfcpu"),
            ("gpu", "", "admit"),
            ("gpu,static", "", "never OutOfexample.com/gpu"),
            ("idle", "idle idle idle", "full OutOfpods"),
            ("TCP", "UDP", "admit"),
            ("TCP,static", "TCP", "full NodePorts"),
            ("TCP", "TCP,leaving", "after "),
            ("cpu1,static", "idle cpu3 cpu1", "after cpu1"),
            ("cpu2,vital", "cpu3 cpu1", "after cpu3"),
            ("cpu2,vital", "cpu1 cpu1.1 cpu1.9", "after cpu1.1cpu1"),
            ("cpu1.5,vital", "cpu1 cpu1.1 cpu1.9", "after cpu1.9"),
            ("cpu4,static", "cpu3 cpu1,leaving", "after cpu3"),
            ("cpu2,static", "cpu3,static cpu1", "full OutOfcpu"),
            ("cpu2,static,vital", "cpu2,static cpu2", "after cpu2"),
        ] {
            let new = pod(candidate);
            let pods: Vec<_> = others.split_whitespace().map(pod).collect();
            let holders =
                pods.iter().map(|pod| Holder { pod, is_leaving: pod.uid().contains("leaving") });
            let verdict =
                |others: &[&ParsedPod]| Fit.admit(&Candidate::new(&new, others, &allocatable));
            let decision = match decide(&new, &Vec::from_iter(holders), verdict) {
                Decision::Admit => "admit".into(),
                Decision::Promise(_, victims) => {
                    format!("after {}", String::from_iter(victims.iter().map(PodUid::as_str)))
                }
                Decision::Wait(why) => format!("wait {}", why.reason),
                Decision::Full(why) => format!("full {}", why.reason),
                Decision::Never(why) => format!("never {}", why.reason),
            };
            assert_eq!(decision, expected, "{candidate} beside {others}");
        }
    }
}
