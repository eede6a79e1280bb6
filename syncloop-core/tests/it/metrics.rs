use metrics_exporter_prometheus::PrometheusBuilder;
use syncloop_core::Update;

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn steps_workers_and_health_are_measured() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let rig = Rig::start(Loop::new().name("pods").max_syncs(1));
    let pods = [("a", Does::Fail(9)), ("b", Does::Finish), ("c", Does::Hang), ("d", Does::Hang)];
    rig.send(Update::set(pods.map(|(key, does)| (key, syncs(does))))).await;
    rig.send(Update::failed("disk error")).await;
    let text = recorder.handle().render();
    for line in [
        r#"syncloop_steps_total{loop="pods",step="admit",result="ok"} 4"#,
        r#"syncloop_steps_total{loop="pods",step="sync",result="error"} 1"#,
        r#"syncloop_step_duration_seconds_count{loop="pods",step="clean_up"} 1"#,
        r#"syncloop_workers{loop="pods",phase="syncing"} 3"#,
        r#"syncloop_workers{loop="pods",phase="finished"} 1"#,
        r#"syncloop_queued_steps{loop="pods"} 1"#,
        r#"syncloop_component_healthy{loop="pods",kind="manager",name="housekeeping"} 1"#,
        r#"syncloop_component_healthy{loop="pods",kind="source",name="test"} 0"#,
        r#"syncloop_component_failures_total{loop="pods",kind="source",name="test"} 1"#,
    ] {
        assert!(text.lines().any(|it| it == line), "no {line} in\n{text}");
    }
}
