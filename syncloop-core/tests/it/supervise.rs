//! The example, with real processes.

use std::fs;
use std::time::Duration;

use tokio::time::{sleep, timeout};

#[expect(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/supervise.rs"]
mod example;

#[tokio::test]
async fn services_follow_the_directory() {
    let (directory, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let log = scratch.path().join("log");
    let save = |name: &str, script: &str| {
        let draft = directory.path().join(".draft");
        fs::write(&draft, format!("exec >>'{}' 2>/dev/null\r\n{script}\r\n", log.display()))
            .unwrap();
        fs::rename(draft, directory.path().join(name)).unwrap();
    };
    let daemon = |name| {
        format!("trap 'sleep 0.2; echo {name} down; exit' TERM; echo {name} up; sleep 100 & wait")
    };
    let lines = |prefix: &str| -> Vec<String> {
        let text = fs::read_to_string(&log).unwrap_or_default();
        text.lines().filter(|line| line.starts_with(prefix)).map(String::from).collect()
    };
    let until = async |prefix, count| {
        while lines(prefix).len() < count {
            sleep(Duration::from_millis(20)).await;
        }
    };
    save("crash", "echo crash; exit 1");
    save("web", &daemon("web 1"));
    save("web~", &daemon("backup"));
    save("db", &daemon("db"));
    let scenario = async {
        until("web", 1).await;
        until("db", 1).await;
        save("web", &daemon("web 2"));
        fs::remove_file(directory.path().join("db")).unwrap();
        until("web", 3).await;
        until("db", 2).await;
        until("crash", 2).await;
    };
    let run = example::supervise(directory.path().to_owned(), scenario);
    timeout(Duration::from_secs(60), run).await.unwrap().unwrap();
    assert_eq!(lines("web"), ["web 1 up", "web 1 down", "web 2 up", "web 2 down"]);
    assert_eq!(lines("db"), ["db up", "db down"]);
    assert!(lines("backup").is_empty());
}
