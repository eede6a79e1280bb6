//! One module for each command. Each has its `Args`, and a `run` that gives the exit status.

pub mod check;
pub mod events;
pub mod exec;
pub mod logs;
pub mod ps;
pub mod pull;
pub mod top;
pub mod whois;

use std::time::Duration;

use cri_client::v1::ContainerState;
use jiff::{Span, SpanRelativeTo};

fn state_name(state: ContainerState) -> &'static str {
    match state {
        ContainerState::Created => "created",
        ContainerState::Running => "running",
        ContainerState::Exited => "exited",
        _ => "unknown",
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let span = text.parse::<Span>().ok();
    let signed = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    signed
        .and_then(|signed| signed.try_into().ok())
        .ok_or("a duration is written like 30s, 5m or 1h30m")
}
