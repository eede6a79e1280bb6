//! The statistics, as a struct and through the `metrics` facade.

use metrics_exporter_prometheus::PrometheusBuilder;
use pleg::Options;

use crate::support::*;
use crate::world::{Fate, World};

#[tokio::test(start_paused = true)]
async fn relists_lag_and_health_are_measured() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let world = with_app(World::streaming());
    let (pleg, _events) = settled(&world).await;
    let _slow = pleg.subscribe(Options::new().buffer(1));
    world.script(|_, id| if id == "app" { Fate::Delay(ms(250), ms(0)) } else { Fate::Answer });
    world.exit("app", 1);
    pass(300).await;
    world.stop_sandbox("p");
    pass(1).await;

    let stats = pleg.stats();
    assert_eq!((stats.events, stats.max_lag, stats.last_lag), (4, ms(250), ms(0)));
    let text = recorder.handle().render();
    for line in [
        &*format!(r#"pleg_relist_duration_seconds_count{{result="ok"}} {}"#, stats.relists),
        r#"pleg_inspection_duration_seconds_count{result="ok"} 3"#,
        "pleg_event_lag_seconds_sum 0.25",
        "pleg_events_total 4",
        "pleg_hints_total 2",
        "pleg_overflows_total 1",
        "pleg_runtime_reachable 1",
        "pleg_stream_open 1",
        "pleg_stale_pods 0",
    ] {
        assert!(text.lines().any(|it| it == line), "no {line} in\n{text}");
    }
}
