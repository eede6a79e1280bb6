//! Replacing and locking single files.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use cri_fs::{Replace, try_lock_for};

#[test]
fn a_replaced_file_has_the_new_content_and_mode() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("state.json");
    fs::write(&path, "the old content").unwrap();
    fs::write(dir.path().join("state.json.new"), "left by a write that was cut short").unwrap();

    Replace::new().sync(false).write(&path, b"first").unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"first");
    Replace::new().mode(0o600).write(&path, b"second").unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"second");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}

#[test]
fn a_failed_replacement_leaves_no_temporary_file() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a-directory");
    fs::create_dir(&path).unwrap();

    Replace::new().write(&path, b"new").unwrap_err();
    assert!(path.is_dir());
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}

#[test]
fn a_lock_is_refused_while_held_and_granted_once_released() {
    let dir = tempfile::tempdir().unwrap();
    let holder = File::open(&dir).unwrap();
    let waiter = File::open(&dir).unwrap();
    try_lock_for(&holder, Duration::ZERO).unwrap();
    let refused = try_lock_for(&waiter, Duration::from_millis(20));
    assert!(matches!(refused, Err(TryLockError::WouldBlock)));

    std::thread::scope(|scope| {
        scope.spawn(|| holder.unlock().unwrap());
        try_lock_for(&waiter, Duration::MAX).unwrap();
    });
}
