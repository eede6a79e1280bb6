//! Resource quantities such as `250m`, `1.5Gi` and `1e6`.

use std::fmt;
use std::str::FromStr;

/// An amount of a resource, rounded up to thousandths as the API server does. It is never negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(u128);

/// The text is malformed, negative or above 2^63.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a quantity such as 250m or 64Mi")]
pub struct ParseQuantityError(());

impl Quantity {
    /// Zero.
    pub const ZERO: Self = Self(0);

    /// A number of whole cores, bytes or devices.
    pub fn from_units(units: u64) -> Self {
        Self(u128::from(units) * 1000)
    }

    /// A number of thousandths, as in `250m`.
    pub fn from_millis(millis: u64) -> Self {
        Self(millis.into())
    }

    /// In whole units, rounded up.
    pub fn units(self) -> i64 {
        self.0.div_ceil(1000).try_into().unwrap_or(i64::MAX)
    }

    /// In thousandths.
    pub fn millis(self) -> i64 {
        self.0.try_into().unwrap_or(i64::MAX)
    }

    /// The sum.
    #[must_use]
    pub fn saturating_add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// The difference, or zero.
    #[must_use]
    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl FromStr for Quantity {
    type Err = ParseQuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let millis = millis(text).filter(|millis| i64::try_from(millis / 1000).is_ok());
        millis.map(Self).ok_or(ParseQuantityError(()))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            millis if millis % 1000 != 0 => write!(f, "{millis}m"),
            millis if millis > 0 && millis % 1_024_000 == 0 => {
                write!(f, "{}Ki", millis / 1_024_000)
            }
            millis => write!(f, "{}", millis / 1000),
        }
    }
}

fn millis(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let position = |names: &[&str]| names.iter().position(|name| *name == suffix);
    let (twos, tens) = if let Some(index) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * (index + 1), 0)
    } else if let Some(index) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * index as i32 - 9)
    } else {
        (0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into())
    };
    let value = digits.checked_mul(1 << twos)?;
    let tens = tens + 3 - i32::try_from(fraction.len()).ok()?;
    let factor = 10_u128.checked_pow(tens.unsigned_abs())?;
    if tens < 0 { Some(value.div_ceil(factor)) } else { value.checked_mul(factor) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::test_pod;

    #[test]
    fn reads_every_notation() {
        for (text, expected) in [
            ("250m", 250),
            ("0.1", 100),
            (".5", 500),
            ("+2", 2000),
            ("1n", 1),
            ("1.5Ki", 1_536_000),
            ("12e3", 12_000_000),
            ("1E-2", 10),
            ("1M", 1_000_000_000),
        ] {
            assert_eq!(text.parse().map(Quantity::millis).ok(), Some(expected), "{text}");
        }
        assert_eq!("1E".parse().map(Quantity::units).ok(), Some(10_i64.pow(18)));
        for text in ["", "-1", "1K", "1MB", "1.2.3", "Mi", "1 Mi", "99Ei", "1e99"] {
            assert_eq!(text.parse::<Quantity>().ok(), None, "{text}");
        }
    }

    #[test]
    fn a_pod_requests_its_busiest_stage() {
        let pod = test_pod(
            "{initContainers: [{name: s, restartPolicy: Always, resources: {requests: {cpu: 1}}},
                               {name: i, resources: {limits: {cpu: 3}}}],
              containers: [{name: a, resources: {requests: {cpu: 2}}}], overhead: {cpu: 10m}}",
        );
        assert_eq!(pod.requests().cpu_millis(), 4010);
    }

    #[test]
    fn classes_of_service() {
        for (resources, class) in [
            ("{}", "BestEffort"),
            ("{limits: {cpu: 1}}", "Burstable"),
            ("{limits: {cpu: 1, memory: 1Gi}}", "Guaranteed"),
            ("{limits: {cpu: 1, memory: 1Gi}, requests: {cpu: 500m}}", "Burstable"),
        ] {
            let pod = test_pod(&format!("containers: [{{name: a, resources: {resources}}}]"));
            assert_eq!(pod.qos_class().to_string(), class, "{resources}");
        }
    }
}
