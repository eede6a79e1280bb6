use super::*;
use crate::observe::scene;
use crate::spec::test_pod;

const APP: &str = "containers: [{name: app, image: i}]";
const TWO: &str = "containers: [{name: a, image: i}, {name: b, image: i}]";
const STAGED: &str = "containers: [{name: app, image: i}], initContainers: [
    {name: side, image: i, restartPolicy: Always, startupProbe: {}}, {name: init, image: i}]";

fn describe(plan: Plan) -> String {
    let action = |action| match action {
        Action::Stop { id, cause } => format!("stop {id} {cause:?}"),
        Action::Run(NewRun { name, attempt, crashes }) => format!("run {name}#{attempt}/{crashes}"),
        Action::Start { id, .. } => format!("start {id}"),
        Action::PostStart { id, .. } => format!("hook {id}"),
        Action::BackOff { name, delay, remaining } => format!("{name} {remaining:?} of {delay:?}"),
    };
    match plan {
        Plan::Finish => "finish".into(),
        Plan::NewSandbox { attempt } => format!("sandbox {attempt}"),
        Plan::Containers(actions) => actions.into_iter().map(action).collect::<Vec<_>>().join(", "),
    }
}

/// Each row is the pod's restart policy, what is observed, and the plan.
#[track_caller]
fn check(spec: &str, rows: &[(&str, &str, &str)]) {
    for (policy, observed, expected) in rows {
        let pod = test_pod(&format!("{{restartPolicy: {policy}, {spec}}}"));
        assert_eq!(describe(plan(&pod, &scene(observed))), *expected, "{policy}: {observed}");
    }
}

#[test]
fn sandboxes() {
    let rows = [
        ("Always", "", "sandbox 0"),
        ("Always", "S0", "run app#0/0"),
        ("Always", "S0:dead app:running", "sandbox 1"),
        ("Always", "S0:noip app:running", "sandbox 1"),
        ("Always", "S0 S1", "sandbox 2"),
        ("Always", "S3:dead S2", "sandbox 4"),
        ("Always", "S0:dead app:exit137 S1", "run app#1/1"),
        ("Always", "S0:dead app:created S1", "run app#1/0"),
        ("OnFailure", "S0:dead app:exit0", "finish"),
        ("OnFailure", "S0:dead app:exit1", "sandbox 1"),
        ("Never", "S0:dead", "sandbox 1"),
        ("Never", "S0:dead app:running", "finish"),
    ];
    check(APP, &rows);
}

#[test]
fn restart_policies() {
    let rows = [
        ("Always", "S0 app:running", ""),
        ("Always", "S0 app:running,hook", "hook app"),
        ("Always", "S0 app:exit0", "run app#1/1"),
        ("OnFailure", "S0 app:exit0", "finish"),
        ("OnFailure", "S0 app:exit2", "run app#1/1"),
        ("OnFailure", "S0 app:exit0,interrupted", "run app#1/1"),
        ("Never", "S0 app:exit2", "finish"),
        ("Never", "S0 app:created", "start app"),
        ("Always", "S0 app:unknown", "stop app UnknownState, run app#1/0"),
        ("Never", "S0 app:unknown", "stop app UnknownState"),
    ];
    check(APP, &rows);
    let rows = [
        ("Never", "S0", "run a#0/0, run b#0/0"),
        ("Never", "S0 a:exit1 b:running", ""),
        ("Never", "S0 a:exit1", "run b#0/0"),
        ("OnFailure", "S0:dead a:exit0 b:exit1 S1", "run b#1/1"),
    ];
    check(TWO, &rows);
}

#[test]
fn a_container_s_own_rules_come_first() {
    let spec = "containers: [{name: app, image: i, restartPolicy: Never,
        restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [42]}}]}]";
    check(
        spec,
        &[("Always", "S0 app:exit42", "run app#1/1"), ("Always", "S0 app:exit1", "finish")],
    );
}

#[test]
fn crash_loops() {
    let rows = [
        ("Always", "S0 app#1:exit1,crashes1,ago3", "app 7s of 10s"),
        ("Always", "S0 app#1:exit1,crashes1,ago10", "run app#2/2"),
        ("Always", "S0 app#3:exit1,crashes3", "app 40s of 40s"),
        ("Always", "S0 app#99:exit1,crashes99", "app 300s of 300s"),
        ("Always", "S0 app#9:exit1,crashes9,ran599", "app 300s of 300s"),
        ("Always", "S0 app#9:exit1,crashes9,ran600", "run app#10/1"),
        ("Always", "S0 app#9:exit1,crashes9,oldimage", "run app#10/1"),
        // Listed out of order, as after a backward step of the clock.
        ("Always", "S0 app#1:exit1 app#0:exit1", "run app#2/1"),
    ];
    check(APP, &rows);
}

#[test]
fn probes_and_new_images() {
    let rows = [
        ("Always", "S0 app:running,dead", "stop app Failed(Liveness)"),
        ("Never", "S0 app:running,nostart", "stop app Failed(Startup)"),
        ("Never", "S0 app:running,oldimage", "stop app ImageChanged, run app#1/0"),
    ];
    check(APP, &rows);
}

#[test]
#[rustfmt::skip]
fn init_containers_and_sidecars() {
    let rows = [
        ("Always", "S0", "run side#0/0"),
        ("Always", "S0 side:running", ""),
        ("Never", "S0 side:exit0", "run side#1/1"),
        ("Always", "S0 side:running,nostart", "stop side Failed(Startup)"),
        ("Always", "S0 side:running,started", "run init#0/0"),
        ("Always", "S0 side:running,started init:running,oldimage", ""),
        ("Always", "S0 side:exit1 init:running", "run side#1/1"),
        ("Always", "S0 side:running,started init:exit1", "run init#1/1"),
        ("Always", "S0 side:running,started init:exit0,oom", "run init#1/1"),
        ("Never", "S0 side:running,started init:exit1", "finish"),
        ("Always", "S0 side:running,started init:exit0", "run app#0/0"),
        ("Always", "S0 side:running,started app:running", ""),
        ("Never", "S0 side:exit1 init:exit0 app:running", "run side#1/1"),
        ("Never", "S0 side:exit1 init:exit0 app:exit0", "finish"),
        // After a reboot the whole order starts over.
        ("Always", "S0:dead side:exit255 init:exit0 app:exit255 S1", "run side#1/1"),
        ("Always", "S0:dead init:exit0 app:exit255 S1 side#1:running,started", "run init#1/0"),
        ("Always", "S0:dead app:exit255 S1 side#1:running,started init#1:exit0", "run app#1/1"),
    ];
    check(STAGED, &rows);
}

#[test]
fn ephemeral_containers_run_once_even_during_init() {
    let spec = format!("{STAGED}, ephemeralContainers: [{{name: debug, image: i}}]");
    let rows = [
        ("Always", "S0 side:running", "run debug#0/0"),
        ("Always", "S0 side:running debug:exit1", ""),
    ];
    check(&spec, &rows);
}
