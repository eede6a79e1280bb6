//! Values that the configuration file holds as text.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use k8s_openapi::jiff::{self, SignedDuration};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Read with `FromStr`. As with the kubelet, a number or a boolean needs no quotes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            other => other.to_string(),
        };
        text.parse().map(Self).map_err(D::Error::custom)
    }
}

/// A duration as Go writes it, such as `2m0s`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct GoDuration(pub Duration);

impl GoDuration {
    /// In Go, zero is what a field has when it is not set.
    pub fn or(self, default: Duration) -> Duration {
        if self.0.is_zero() { default } else { self.0 }
    }
}

impl FromStr for GoDuration {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let signed = if text == "0" { SignedDuration::ZERO } else { text.parse()? };
        signed.try_into().map(Self)
    }
}
