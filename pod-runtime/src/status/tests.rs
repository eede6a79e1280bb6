use super::*;
use crate::observe::{Enforced, scene};
use crate::spec::test_pod;

const APP: &str = "containers: [{name: app, image: i}]";
const PROBED: &str = "containers: [{name: app, image: i, startupProbe: {}, readinessProbe: {}}]";
const INIT: &str =
    "{containers: [{name: app, image: i}], initContainers: [{name: init, image: i}]}";

fn status_at(second: i64, spec: &str, row: &str, notes: &Notes, previous: &PodStatus) -> PodStatus {
    let now = second * 1_000_000_000;
    let inputs = StatusInputs { runtime: "fake", host_ips: &["192.0.2.1".into()], now, previous };
    compute(&test_pod(spec), &scene(row), notes, inputs)
}

/// The phase, `ready` if the pod is, and each container as `state<last state`.
fn summary(spec: &str, row: &str, notes: &Notes) -> String {
    let status = status_at(1, spec, row, notes, &PodStatus::default());
    let state = |state: &Option<ContainerState>| match state.clone().unwrap() {
        ContainerState { running: Some(_), .. } => "running".into(),
        ContainerState { terminated: Some(end), .. } => format!("exit{}", end.exit_code),
        ContainerState { waiting, .. } => waiting.and_then(|w| w.reason).unwrap_or_default(),
    };
    let mut words = vec![text(&status.phase).to_owned()];
    if condition(&status, "Ready").status == "True" {
        words.push("ready".into());
    }
    let both = |c: &ContainerStatus| format!("{}<{}", state(&c.state), state(&c.last_state));
    words.extend(
        crate::spec::container_statuses(&status).map(|c| both(c).trim_end_matches('<').to_owned()),
    );
    words.join(" ")
}

fn condition<'a>(status: &'a PodStatus, kind: &str) -> &'a PodCondition {
    list(&status.conditions).iter().find(|condition| condition.type_ == kind).unwrap()
}

fn stopped() -> Notes {
    Notes { stopped: true, ..Notes::default() }
}

#[test]
fn live_pods() {
    for (spec, row, expected) in [
        (APP, "", "Pending ContainerCreating"),
        (APP, "S0 app:created", "Pending ContainerCreating"),
        (APP, "S0 app:running", "Running ready running"),
        (APP, "S0 app:exit1", "Running exit1"),
        (APP, "S0 app:exit1 app#1:created", "Running ContainerCreating<exit1"),
        (APP, "S0 app:exit1 app#1:running", "Running ready running<exit1"),
        (PROBED, "S0 app:running,ready", "Running running"),
        (PROBED, "S0 app:running,started", "Running running"),
        (PROBED, "S0 app:running,started,ready", "Running ready running"),
        (INIT, "S0 init:running", "Pending running PodInitializing"),
        (INIT, "S0 init:exit0 app:running", "Running ready exit0 running"),
        (INIT, "S0:dead init:exit0 app:exit255 S1", "Pending exit0 PodInitializing<exit255"),
    ] {
        assert_eq!(summary(spec, row, &Notes::default()), expected, "{row}");
    }
}

#[test]
fn stopped_pods() {
    for (spec, row, expected) in [
        (APP, "S0:dead app:exit0", "Succeeded exit0"),
        (APP, "S0:dead app:exit3", "Failed exit3"),
        (APP, "S0:dead", "Failed exit137"),
        (INIT, "S0:dead init:exit2", "Failed exit2 PodInitializing"),
    ] {
        assert_eq!(summary(spec, row, &stopped()), expected, "{row}");
    }
}

#[test]
fn a_crash_loop_shows_the_crash_as_the_last_state() {
    let waiting = [("app".into(), Failure::new(Reason::CrashLoopBackOff, ""))].into();
    let notes = Notes { waiting, ..Notes::default() };
    assert_eq!(summary(APP, "S0 app:exit1 app#1:exit2", &notes), "Running CrashLoopBackOff<exit2");
}

#[test]
fn a_terminal_status_never_changes() {
    let failed = status_at(1, APP, "S0:dead app:exit1", &stopped(), &PodStatus::default());
    assert_eq!(status_at(2, APP, "", &Notes::default(), &failed), failed);
}

#[test]
fn transition_times_move_only_with_their_condition() {
    let notes = Notes::default();
    let first = status_at(1, APP, "S0", &notes, &PodStatus::default());
    let second = status_at(5, APP, "S0 app:running", &notes, &first);
    let since = |kind| condition(&second, kind).last_transition_time.clone().unwrap().0.as_second();
    assert_eq!((since("Initialized"), since("Ready")), (1, 5));
    assert_eq!(second.start_time, first.start_time);
}

#[test]
fn a_closed_gate_holds_back_readiness() {
    let spec = format!("{{{APP}, readinessGates: [{{conditionType: lb}}]}}");
    let status = status_at(1, &spec, "S0 app:running", &Notes::default(), &PodStatus::default());
    assert_eq!(condition(&status, "ContainersReady").status, "True");
    assert_eq!(text(&condition(&status, "Ready").reason), "ReadinessGatesNotReady");
}

#[test]
fn containers_share_the_room_for_termination_messages() {
    let pod = test_pod(&format!("containers: [{}]", "{name: app},".repeat(4)));
    let mut observed = scene("S0 app:exit1");
    observed.instances[0].message = "x".repeat(4096);
    let inputs =
        StatusInputs { runtime: "fake", host_ips: &[], now: 1, previous: &PodStatus::default() };
    let status = compute(&pod, &observed, &stopped(), inputs);
    let end = status.container_statuses.unwrap().remove(0).state.unwrap().terminated.unwrap();
    assert_eq!(text(&end.message).len(), 3072);
}

#[test]
fn resources_are_those_that_the_container_runs_with() {
    let pod = test_pod("containers: [{name: app, resources: {limits: {cpu: 100m, memory: 1Gi}}}]");
    let shown = |cpu_shares, cpu_quota, memory_limit| {
        let mut observed = scene("S0 app:running");
        observed.instances[0].enforced =
            Some(Enforced { cpu_shares, cpu_quota, cpu_period: 100_000, memory_limit });
        let inputs =
            StatusInputs { runtime: "", host_ips: &[], now: 1, previous: &PodStatus::default() };
        let status = compute(&pod, &observed, &Notes::default(), inputs);
        let container = status.container_statuses.unwrap().remove(0);
        assert_eq!(container.allocated_resources.unwrap()["cpu"].0, "100m");
        let resources = container.resources.unwrap();
        let amounts = [resources.requests, resources.limits].into_iter().flatten().flatten();
        amounts.map(|(_, amount)| amount.0).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(shown(102, 10_000, 1 << 30), "100m 1Gi 100m 1Gi");
    assert_eq!(shown(0, -1, 0), "100m 1Gi 100m 1Gi");
    assert_eq!(shown(51, 5_000, 1 << 10), "50m 1Gi 50m 1Ki");
}
