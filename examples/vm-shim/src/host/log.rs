//! Copying a container's log from its machine, each record exactly once.

use std::time::{Duration, SystemTime};

use cri_api::log::{Parser, Record};
use cri_api::{Error, Result};
use cri_server_kit::backend::Container;

use crate::link::Link;

/// Copies the records that come `after`, until the container's output ends.
pub async fn copy(
    link: &Link,
    guest_id: &str,
    container: &Container,
    mut after: SystemTime,
) -> Result<()> {
    loop {
        let reply = link.read_log(guest_id, after).await?;
        if reply.is_empty() {
            return Ok(());
        }
        let records = new_records(&reply, after)?;
        after = records.last().ok_or_else(|| Error::internal("the log does not move on"))?.time;
        container.write_log_records(&records).await;
    }
}

/// The records are parsed and written anew, so that the file is well formed whatever the guest
/// sends. Each gets a time of its own, as [`vm_shim::service::LOG`] describes.
fn new_records(reply: &[u8], after: SystemTime) -> Result<Vec<Record<'_>>> {
    let mut parser = Parser::new();
    let mut records = Vec::new();
    let mut earliest = SystemTime::UNIX_EPOCH;
    for line in reply.strip_suffix(b"\n").unwrap_or(reply).split(|byte| *byte == b'\n') {
        let mut record = parser.parse(line)?;
        record.time = record.time.max(earliest);
        earliest = record.time + Duration::from_nanos(1);
        records.extend((record.time > after).then_some(record));
    }
    Ok(records)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_resumes_within_records_of_one_time() {
        let reply = b"1970-01-01T00:00:01Z stdout F a\n1970-01-01T00:00:01Z stdout F b\n\
            1970-01-01T00:00:01Z stdout F c\n1970-01-01T00:00:02Z stderr P d\n";
        let all = new_records(reply, SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!(all.iter().map(|record| record.content).collect::<Vec<_>>().concat(), b"abcd");
        for (index, written) in all.iter().enumerate() {
            assert_eq!(new_records(reply, written.time).unwrap(), all[index + 1..]);
        }
    }
}
