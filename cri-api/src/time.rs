//! Between Rust's time types and the wire, where instants are Unix nanoseconds and timeouts are
//! whole seconds. Values out of range saturate.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use jiff::fmt::temporal::{DateTimeParser, DateTimePrinter};

/// 136 years. Go runtimes convert a timeout to nanoseconds in an `int64`, which a much larger one
/// would overflow.
pub(crate) const LONGEST_TIMEOUT: Duration = Duration::from_secs(u32::MAX as u64);

/// The present time as a timestamp.
pub fn now_nanos() -> i64 {
    to_nanos(SystemTime::now())
}

/// `time` as a timestamp.
pub fn to_nanos(time: SystemTime) -> i64 {
    let nanos = |span: Duration| i64::try_from(span.as_nanos()).unwrap_or(i64::MAX);
    time.duration_since(UNIX_EPOCH).map_or_else(|before| -nanos(before.duration()), nanos)
}

/// The time of a timestamp, or `None` if it says "not yet".
///
/// That is zero, or the negative number that Go's zero time turns into.
pub fn from_nanos(nanos: i64) -> Option<SystemTime> {
    let nanos = u64::try_from(nanos).ok().filter(|&nanos| nanos > 0)?;
    UNIX_EPOCH.checked_add(Duration::from_nanos(nanos))
}

/// `timeout` in seconds, rounded up, because zero would mean "never" or "at once". The most is
/// 136 years, which every runtime can count.
pub fn to_seconds(timeout: Duration) -> i64 {
    let timeout = timeout.min(LONGEST_TIMEOUT);
    timeout.as_secs().cast_signed() + i64::from(timeout.subsec_nanos() > 0)
}

/// A timeout of this many seconds. A negative one is zero.
pub fn from_seconds(seconds: i64) -> Duration {
    Duration::from_secs(seconds.try_into().unwrap_or(0))
}

/// Reads a time such as `2026-01-02T03:04:05.678Z`, with `Z` or an offset.
pub fn parse_rfc3339(text: &[u8]) -> Option<SystemTime> {
    DateTimeParser::new().parse_timestamp(text).ok()?.try_into().ok()
}

/// Writes a time such as `2026-01-02T03:04:05.678000000Z`, kept within the years 1970 to 9999.
pub fn to_rfc3339(time: SystemTime) -> String {
    let time = Timestamp::try_from(time.max(UNIX_EPOCH)).unwrap_or(Timestamp::MAX);
    DateTimePrinter::new().precision(Some(9)).timestamp_to_string(&time)
}

/// For `#[serde(with = "cri_api::time::rfc3339")]` on a `SystemTime`.
#[cfg(feature = "serde")]
pub mod rfc3339 {
    use std::time::SystemTime;

    use serde::{Deserialize, Deserializer, Serializer, de};

    /// Writes the time as [`to_rfc3339`](super::to_rfc3339) does.
    pub fn serialize<S: Serializer>(time: &SystemTime, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&crate::time::to_rfc3339(*time))
    }

    /// Reads the time as [`parse_rfc3339`](super::parse_rfc3339) does.
    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<SystemTime, D::Error> {
        parse(String::deserialize(input)?)
    }

    fn parse<E: de::Error>(text: String) -> Result<SystemTime, E> {
        crate::time::parse_rfc3339(text.as_bytes())
            .ok_or_else(|| E::invalid_value(de::Unexpected::Str(&text), &"an RFC 3339 time"))
    }

    /// The same for an `Option<SystemTime>`.
    pub mod option {
        use std::time::SystemTime;

        use serde::{Deserialize, Deserializer, Serialize, Serializer};

        /// Writes the time, or none.
        pub fn serialize<S: Serializer>(
            time: &Option<SystemTime>,
            output: S,
        ) -> Result<S::Ok, S::Error> {
            time.map(crate::time::to_rfc3339).serialize(output)
        }

        /// Reads a time, or none.
        pub fn deserialize<'de, D: Deserializer<'de>>(
            input: D,
        ) -> Result<Option<SystemTime>, D::Error> {
            Option::<String>::deserialize(input)?.map(crate::time::rfc3339::parse).transpose()
        }
    }
}
