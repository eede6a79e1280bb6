use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn a_failure_is_logged_in_its_keys_span_without_the_spec() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(log.reopen().unwrap());
    let _default = tracing::subscriber::set_default(subscriber.finish());
    // With one subscriber, a callsite first reached by another test's thread would be cached as off.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let rig = Rig::start(Loop::new().name("pods"));
    rig.put("web", Spec { name: Some("hunter2"), ..syncs(Does::Fail(1)) }).await;
    let log = std::fs::read_to_string(log.path()).unwrap();
    for part in [r#"step{of="pods" key="web" step="sync"}"#, "failure 1"] {
        assert!(log.contains(part), "{log}");
    }
    assert!(!log.contains("hunter2"), "{log}");
}
