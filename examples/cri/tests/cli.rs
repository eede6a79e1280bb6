//! The program against the kit's fake runtime, on a socket of its own.

use std::process::Stdio;
use std::time::Duration;

use cri_client::ContainerId;
use cri_server_kit::fake::{FakeRuntime, FakeServer};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

const CRI: &str = env!("CARGO_BIN_EXE_cri");
/// A name that would clear the screen.
const HOSTILE: &str = "db\x1b[2J";

struct Node {
    fake: FakeRuntime,
    server: FakeServer,
    app: ContainerId,
}

impl Node {
    async fn start() -> Self {
        let fake = FakeRuntime::with_logs();
        let web = fake.add_pod("web").await;
        let crashed = fake.add_container(&web, "app").await;
        fake.write_stderr(&crashed, "panic\n").await;
        fake.exit(&crashed, 2).await;
        let app = fake.add_container(&web, "app").await;
        fake.write_stdout(&app, "one\n\x1b[31mtwo\n").await;
        fake.add_container(&web, "proxy").await;
        let db = fake.add_container(&fake.add_pod(HOSTILE).await, "sql").await;
        fake.write_stdout(&db, "ready\n").await;
        Self { server: fake.serve().await, fake, app }
    }

    fn endpoint(&self) -> String {
        format!("--endpoint={}", self.server.endpoint())
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(CRI);
        command.arg(self.endpoint()).args(args).env_remove("RUST_LOG").kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    async fn ok(&self, args: &[&str]) -> String {
        let output = soon(self.command(args).output()).await.unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    async fn json(&self, args: &[&str]) -> Vec<Value> {
        let text = self.ok(&[args, &["--json"]].concat()).await;
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

async fn soon<F: Future>(future: F) -> F::Output {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("it never happened")
}

/// The exit status and the one line on standard error.
async fn failure(mut command: Command) -> (i32, String) {
    let output = soon(command.output()).await.unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(message.starts_with("cri: ") && message.lines().count() == 1, "{message}");
    (output.status.code().unwrap(), message)
}

#[tokio::test]
async fn ps_filters_and_shows_control_characters_as_text() {
    let node = Node::start().await;
    let table = node.ok(&["ps"]).await;
    assert!(table.contains(r"default/db\u{1b}[2J") && !table.contains('\x1b'), "{table}");
    assert_eq!(table.lines().count(), 4);
    let rows = node.json(&["ps", "-a", "-l", "io.kubernetes.pod.name=web"]).await;
    let states: Vec<_> = rows.iter().map(|row| [&row["name"], &row["state"]]).collect();
    assert_eq!(states, [["app", "exited"], ["app", "running"], ["proxy", "running"]]);
    assert_eq!(node.ok(&["ps", "-q", "-n", "other"]).await, "");
}

#[tokio::test]
async fn logs_come_by_container_pod_or_node() {
    let node = Node::start().await;
    assert_eq!(node.ok(&["logs", node.app.short()]).await, "one\n\x1b[31mtwo\n");
    assert_eq!(node.ok(&["logs", "default/web", "--raw"]).await, "panic\none\n\x1b[31mtwo\n");
    let last = node.ok(&["logs", "--tail", "1", "-c", "sql"]).await;
    assert_eq!(last, "default/db\\u{1b}[2J/sql ready\n");
    assert_eq!(node.ok(&["logs", "--since", "9999-01-01T00:00:00Z"]).await, "");
    let lines = node.json(&["logs", "--since", "1d"]).await;
    assert_eq!(lines.len(), 4);
    assert_eq!(
        [&lines[1]["pod"], &lines[1]["stream"], &lines[1]["line"]],
        ["web", "stderr", "panic"]
    );
}

#[tokio::test]
async fn followers_see_what_comes_later_and_end_with_their_reader() {
    for (args, awaited) in [
        (["logs", "-f", "web"], "default/web/job hello"),
        (["events", "--all", "--json"], r#""code":7"#),
    ] {
        let node = Node::start().await;
        let mut child = node.command(&args).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        soon(lines.next_line()).await.unwrap();
        let web = cri_client::Client::from_service(node.fake.clone()).sandboxes().pod_name("web");
        let job = node.fake.add_container(&web.await.unwrap()[0].id, "job").await;
        node.fake.write_stdout(&job, "hello\n").await;
        node.fake.exit(&job, 7).await;
        while !soon(lines.next_line()).await.unwrap().unwrap().contains(awaited) {}

        drop(lines);
        let output = soon(child.wait_with_output()).await.unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[tokio::test]
async fn a_closed_pipe_ends_each_command_quietly() {
    let node = Node::start().await;
    for args in
        [&["ps"][..], &["logs"], &["top", "-i", "100ms"], &["pull", "app"], &["completions", "zsh"]]
    {
        let (_, closed) = std::io::pipe().unwrap();
        let child = node.command(args).stdout(closed).spawn().unwrap();
        let output = soon(child.wait_with_output()).await.unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{args:?}: {output:?}");
    }
}

#[tokio::test]
async fn each_mistake_gets_one_line() {
    let mut node = Node::start().await;
    for (args, status, expected) in [
        (&["logs", "nobody"][..], 1, "no pod is named \"nobody\""),
        (&["logs", "web", "-c", "x"], 1, "it has app, proxy"),
        (&["exec", "web", "true"], 1, "choose one with -c: app, proxy"),
        (&["whois", "4294967295"], 1, "there is no process"),
        (&["ps", "-l", "app!=web"], 2, "KEY=VALUE"),
        (&["logs", "--since", "yesterday"], 2, "such as 5m"),
        (&["top", "--interval=-1s"], 2, "like 30s"),
        (&["exec", "web"], 2, "<COMMAND>"),
    ] {
        let (code, message) = failure(node.command(args)).await;
        assert!(code == status && message.contains(expected), "{args:?}: {code} {message}");
    }
    node.server.stop().await;
    let (code, message) = failure(node.command(&["ps"])).await;
    assert!(
        code == 1 && message.contains(node.server.endpoint().path().to_str().unwrap()),
        "{message}"
    );
}

#[tokio::test]
async fn check_reports_and_fails_with_the_runtime() {
    let node = Node::start().await;
    let findings = node.json(&["check", "--no-shell"]).await;
    assert!(findings.iter().filter(|finding| finding["outcome"] == "passed").count() > 10);

    let fault = cri_client::Error::internal("broken");
    node.fake
        .inject(cri_server_kit::fake::Fault::error(cri_client::cri_api::rpc::Rpc::Status, fault));
    let output = soon(node.command(&["check", "--no-shell"]).output()).await.unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stdout).unwrap().contains("FAIL"));
}

#[tokio::test]
async fn top_draws_on_a_terminal_and_puts_it_back() {
    let node = Node::start().await;
    let (mut terminal, end) = pty_process::open().unwrap();
    terminal.resize(pty_process::Size::new(10, 100)).unwrap();
    let modes =
        |terminal: &pty_process::Pty| rustix::termios::tcgetattr(terminal).unwrap().local_modes;
    let before = modes(&terminal);
    let top = pty_process::Command::new(CRI).args([&node.endpoint(), "top"]).kill_on_drop(true);
    let mut child = top.spawn(end).unwrap();

    let mut screen = Vec::new();
    for (keys, awaited) in [("", "[c cpu]"), ("\x1b[Bm", "[m memory]"), ("q", "\x1b[?1049l")] {
        terminal.write_all(keys.as_bytes()).await.unwrap();
        while !String::from_utf8_lossy(&screen).contains(awaited) {
            assert_ne!(soon(terminal.read_buf(&mut screen)).await.unwrap(), 0);
        }
    }
    assert!(soon(child.wait()).await.unwrap().success());
    assert_eq!(modes(&terminal), before);
    let screen = String::from_utf8(screen).unwrap();
    assert!(screen.contains("pods 2   containers 3"), "{screen:?}");
    assert!(screen.contains(r"db\u{1b}[2J") && !screen.contains(HOSTILE), "{screen:?}");
}
