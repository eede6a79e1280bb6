use cri_server_kit::backend::Exit;
use cri_server_kit::fake::FakeRuntime;

use crate::program::Program;

#[tokio::test]
async fn prints_the_pod_the_exit_code_and_the_last_lines() {
    let fake = FakeRuntime::with_logs();
    let server = fake.serve().await;
    let pod = fake.add_pod("web").await;
    let (init, app) =
        (fake.add_container(&pod, "init").await, fake.add_container(&pod, "app").await);
    fake.write_stdout(&init, "ready\n").await;
    fake.exit(&init, 0).await;

    let mut deaths =
        Program::start(env!("CARGO_BIN_EXE_deaths"), &[&server.endpoint().to_string()]);
    for expected in ["default/web init: exit 0 (Completed)", "  ready"] {
        assert_eq!(deaths.line().await.unwrap(), expected);
    }

    fake.write_stdout(&app, "one\ntwo\nthree\n").await;
    fake.write_stderr(&app, "out of memory\n").await;
    fake.exit_with(&app, Exit::code(137).with_oom_killed(true)).await;
    for expected in ["default/web app: exit 137 (OOMKilled)", "  two", "  three", "  out of memory"]
    {
        assert_eq!(deaths.line().await.unwrap(), expected);
    }
}
