//! Waiting a limited time for a file lock.

use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};

const POLL_PERIOD: Duration = Duration::from_millis(5);

/// As [`File::try_lock`], but keeps trying for `timeout`. This is for a daemon that locks its state
/// directory at start, when a predecessor that was just killed may still hold the lock.
///
/// # Errors
///
/// `WouldBlock` if the lock is still held after `timeout`.
pub fn try_lock_for(file: &File, timeout: Duration) -> Result<(), TryLockError> {
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if began.elapsed() < timeout => {
                std::thread::sleep(POLL_PERIOD);
            }
            outcome => return outcome,
        }
    }
}
