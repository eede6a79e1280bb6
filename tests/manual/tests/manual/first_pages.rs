//! The program on each reader's first page prints what the page says.

use std::fs;
use std::path::Path;

use cri_server_kit::Server;
use tokio::process::Command;

use crate::page::{Page, root};

/// Runs a page's program in `dir`, with a `process-shim` for it to find.
async fn assert_output(page: &Page, command: &mut Command, dir: &Path) {
    let socket = dir.join("process-shim.sock");
    let shim = process_shim::open(dir.join("process-shim")).await.unwrap();
    let server = Server::new(shim).bind(socket.as_path()).await.unwrap();
    command.current_dir(dir).env("CONTAINER_RUNTIME_ENDPOINT", &socket);
    let output = tokio::select! {
        output = command.output() => output.unwrap(),
        served = server.serve(std::future::pending()) => panic!("the server ended: {served:?}"),
    };
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{:?} failed:\n{stdout}{stderr}", page.path);

    // A page may leave lines out, and may cut one short with "...".
    let mut printed = stdout.lines();
    for expected in page.block("text").lines() {
        let is_printed = match expected.strip_suffix("...") {
            Some(start) => printed.any(|line| line.starts_with(start)),
            None => printed.any(|line| line == expected),
        };
        assert!(is_printed, "{:?} promises {expected:?}, but got:\n{stdout}", page.path);
    }
}

/// Each page, the workspace's build of its program, and the arguments that the page gives it.
const PROGRAMS: [(&str, &str, &[&str]); 3] = [
    ("docs/agents/README.md", env!("CARGO_BIN_EXE_my-agent"), &[]),
    ("docs/runtimes/README.md", env!("CARGO_BIN_EXE_my-shim"), &["check"]),
    ("docs/tools/README.md", env!("CARGO_BIN_EXE_my-tool"), &[]),
];

#[tokio::test]
async fn each_program_prints_what_its_page_says() {
    for (page, program, args) in PROGRAMS {
        let dir = tempfile::tempdir().unwrap();
        assert_output(&Page::read(page), Command::new(program).args(args), dir.path()).await;
    }
}

/// The workspace turns on more features than a page's `Cargo.toml` does, so only this proves that file.
#[tokio::test]
#[ignore = "builds every dependency again"]
async fn each_program_builds_in_a_new_directory() {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("first-pages");
    for (page, _, args) in PROGRAMS {
        let page = Page::read(page);
        let dir = tempfile::tempdir().unwrap();
        let manifest = page.block("toml").replace("/path/to/checkout", root().to_str().unwrap());
        fs::write(dir.path().join("Cargo.toml"), manifest).unwrap();
        fs::create_dir(dir.path().join("src")).unwrap();
        fs::write(dir.path().join("src/main.rs"), page.block("rust")).unwrap();

        let mut cargo = Command::new(env!("CARGO"));
        cargo.env("CARGO_TARGET_DIR", &target).env("CARGO_PROFILE_DEV_DEBUG", "false");
        assert_output(&page, cargo.args(["run", "--"]).args(args), dir.path()).await;
    }
}
