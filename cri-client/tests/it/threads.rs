//! One client on several threads and tokio runtimes.

use std::time::Duration;

use cri_client::{Client, ErrorKind, blocking};
use cri_server_kit::fake::{FakeRuntime, Fault};
use tokio::runtime::{Builder, Runtime};

use crate::support::soon;

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

#[test]
fn a_second_runtime_does_not_wait_for_the_first() {
    let serving = Runtime::new().unwrap();
    let server = serving.block_on(async { FakeRuntime::new().serve().await });
    let idle = runtime();
    let cri = idle.block_on(Client::connect(server.endpoint())).unwrap();
    for _ in 0..3 {
        runtime().block_on(soon(cri.version())).unwrap();
    }
    idle.block_on(soon(cri.version())).unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_blocking_client_works_on_any_thread() {
    let fake = FakeRuntime::with_logs();
    let app = fake.add_container(&fake.add_pod("web").await, "app").await;
    fake.write_stdout(&app, "a\nb\n").await;
    fake.exit(&app, 3).await;
    let server = fake.serve().await;

    let cri = blocking::Client::connect(server.endpoint()).unwrap();
    let use_it = || {
        // More calls than a task's budget allows without yielding.
        for _ in 0..100 {
            assert_eq!(cri.container_status(&app).unwrap().exit_code, Some(3));
        }
        assert_eq!(cri.call(|cri| cri.containers().exited()).unwrap().len(), 1);
        let lines = cri.logs(&app, |logs| logs.tail(1)).unwrap();
        assert_eq!(lines.map(|line| line.unwrap().content).collect::<Vec<_>>(), ["b"]);
    };
    use_it();
    std::thread::scope(|scope| {
        scope.spawn(use_it);
        scope.spawn(|| runtime().block_on(async { use_it() }));
    });

    fake.inject(Fault::hang(cri_api::rpc::Rpc::Version));
    let hasty = cri.call(async |cri| cri.with_timeout(Duration::from_millis(10)).version().await);
    assert_eq!(hasty.unwrap_err().kind(), ErrorKind::TimedOut);
}
