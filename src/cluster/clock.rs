//! This machine's clock beside the cluster's.

use std::time::Duration;

use k8s_openapi::jiff::{SignedDuration, Timestamp, fmt::rfc2822};

use crate::config::GoDuration;
use crate::error::{Code, Error, Result};

/// Certificates are backdated by this much, so a larger difference makes a new one invalid somewhere.
const TOLERANCE: SignedDuration = SignedDuration::from_mins(5);

/// How far this machine is ahead of a server that has just sent this `Date` header.
pub(super) fn offset(date: &http::HeaderValue) -> Option<SignedDuration> {
    Some(Timestamp::now().duration_since(rfc2822::DateTimeParser::new().parse_timestamp(date.as_bytes()).ok()?))
}

/// A machine that issues no certificate may be ahead.
pub fn check(offset: Option<SignedDuration>, issues_certificates: bool) -> Result<()> {
    let Some(offset) = offset.filter(|offset| *offset < -TOLERANCE || (issues_certificates && *offset > TOLERANCE))
    else {
        return Ok(());
    };
    let (size, side) = (
        GoDuration(Duration::from_secs(offset.as_secs_f64().abs().round() as u64)),
        if offset.is_negative() { "behind" } else { "ahead of" },
    );
    Err(Error::new(
        Code::ClockSkew,
        format!("this machine's clock is {size} {side} the cluster's, so one would refuse the other's certificates"),
    )
    .hint("set the clock, with `timedatectl set-ntp true` for example, and run the same command again"))
}
