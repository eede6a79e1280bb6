//! The loop's metrics, which cost nothing without the feature `metrics`.

use crate::status::Phase;

#[cfg(not(feature = "metrics"))]
pub(super) use self::disabled::Metrics;
#[cfg(feature = "metrics")]
pub(super) use self::enabled::Metrics;

const STEPS: [&str; 4] = ["admit", "sync", "terminate", "clean_up"];

pub(super) fn step_name(phase: Phase) -> &'static str {
    STEPS[phase as usize]
}

#[cfg(feature = "metrics")]
mod enabled {
    use std::sync::Arc;
    use std::time::Duration;

    use metrics::{Counter, Gauge, Histogram, Label, counter, gauge, histogram};

    use crate::driver::telemetry::STEPS;
    use crate::machine::Report;
    use crate::status::{Component, Phase};

    const PHASES: [&str; 5] = ["waiting", "syncing", "terminating", "cleaning_up", "finished"];
    const RESULTS: [&str; 4] = ["ok", "error", "cancelled", "rejected"];

    /// Empty until the loop starts: only then is the loop's name final and the program's recorder
    /// installed.
    #[derive(Default)]
    pub(crate) struct Metrics(Option<Box<Series>>);

    struct Series {
        name: Label,
        steps: [[Counter; 4]; 4],
        durations: [Histogram; 4],
        workers: [Gauge; 5],
        queued: Gauge,
        by_phase: [usize; 5],
    }

    impl Series {
        fn labels_of(&self, component: &Component) -> Vec<Label> {
            let kind = Label::new("kind", component.kind.name());
            vec![self.name.clone(), kind, Label::new("name", component.name.clone())]
        }
    }

    impl Metrics {
        pub fn register(name: &Arc<str>) -> Self {
            let name = Label::new("loop", name.clone());
            let labels = |more: &[(&'static str, &'static str)]| -> Vec<Label> {
                [name.clone()].into_iter().chain(more.iter().map(Label::from)).collect()
            };
            let steps = |step| {
                let labels = |result| labels(&[("step", step), ("result", result)]);
                RESULTS.map(|result| counter!("syncloop_steps_total", labels(result)))
            };
            let duration =
                |step| histogram!("syncloop_step_duration_seconds", labels(&[("step", step)]));
            Self(Some(Box::new(Series {
                steps: STEPS.map(steps),
                durations: STEPS.map(duration),
                workers: PHASES.map(|it| gauge!("syncloop_workers", labels(&[("phase", it)]))),
                queued: gauge!("syncloop_queued_steps", labels(&[])),
                by_phase: [0; 5],
                name,
            })))
        }

        pub fn record_step(&self, phase: Phase, report: &Report, took: Duration) {
            let Some(series) = &self.0 else { return };
            let result = match report {
                Report::Passed | Report::Synced(_) => 0,
                Report::Failed(_) => 1,
                Report::Cancelled => 2,
                Report::Rejected(_) => 3,
            };
            series.steps[phase as usize][result].increment(1);
            series.durations[phase as usize].record(took);
        }

        pub fn record_counts(&mut self, (by_phase, queued): ([usize; 5], usize)) {
            let Some(series) = &mut self.0 else { return };
            series.queued.set(queued as f64);
            if std::mem::replace(&mut series.by_phase, by_phase) != by_phase {
                series.workers.iter().zip(by_phase).for_each(|(gauge, n)| gauge.set(n as f64));
            }
        }

        pub fn record_health(&self, component: &Component) {
            let Some(series) = &self.0 else { return };
            let healthy = u8::from(component.healthy);
            gauge!("syncloop_component_healthy", series.labels_of(component)).set(healthy);
        }

        pub fn record_failure(&self, component: &Component) {
            let Some(series) = &self.0 else { return };
            counter!("syncloop_component_failures_total", series.labels_of(component)).increment(1);
        }
    }
}

#[cfg(not(feature = "metrics"))]
mod disabled {
    use std::sync::Arc;
    use std::time::Duration;

    use crate::machine::Report;
    use crate::status::{Component, Phase};

    #[derive(Default)]
    pub(crate) struct Metrics {}

    impl Metrics {
        pub fn register(_: &Arc<str>) -> Self {
            Self {}
        }

        pub fn record_step(&self, _: Phase, _: &Report, _: Duration) {}

        pub fn record_counts(&mut self, _: ([usize; 5], usize)) {}

        pub fn record_health(&self, _: &Component) {}

        pub fn record_failure(&self, _: &Component) {}
    }
}
