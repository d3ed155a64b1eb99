//! Durations as Go spells them: `90s`, `1h30m`, `24h0m0s`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::field::text_field;

const SECOND: u128 = 1_000_000_000;
const UNITS: [(&str, u128); 8] = [
    ("h", 3600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("µs", 1000),
    ("μs", 1000),
    ("us", 1000),
    ("ns", 1),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GoDuration(pub Duration);

text_field!(GoDuration);

impl GoDuration {
    pub const fn minutes(minutes: u64) -> Self {
        Self(Duration::from_secs(minutes * 60))
    }

    pub const fn hours(hours: u64) -> Self {
        Self::minutes(hours * 60)
    }
}

fn nanoseconds(text: &str) -> Option<u128> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut total) = (text, 0u128);
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let scale = UNITS.iter().find(|(name, _)| *name == unit)?.1;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        total = total.checked_add(digits.checked_mul(scale)? / 10u128.checked_pow(fraction.len().try_into().ok()?)?)?;
        rest = tail;
    }
    Some(total)
}

impl FromStr for GoDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let nanos = match text.strip_prefix('+').unwrap_or(text) {
            "" => None,
            "0" => Some(0),
            terms => nanoseconds(terms),
        };
        let nanos = nanos
            .ok_or_else(|| format!("{text:?} is not a duration such as 90s, 15m or 24h (the largest unit is h)"))?;
        let nanos = i64::try_from(nanos).map_err(|_| format!("{text:?} is longer than the limit of 292 years"))?;
        Ok(Self(Duration::from_nanos(nanos.unsigned_abs())))
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (nanos, minutes) = (self.0.as_nanos(), self.0.as_secs() / 60);
        match minutes {
            0 => {}
            1..60 => write!(f, "{minutes}m")?,
            _ => write!(f, "{}h{}m", minutes / 60, minutes % 60)?,
        }
        let (unit, places) = match nanos {
            1..1000 => ("ns", 0),
            1000..1_000_000 => ("µs", 3),
            1_000_000..SECOND => ("ms", 6),
            _ => ("s", 9),
        };
        let (rest, scale) = (nanos % (60 * SECOND), 10u128.pow(places));
        let number = format!("{}.{:0width$}", rest / scale, rest % scale, width = places as usize);
        write!(f, "{}{unit}", number.trim_end_matches('0').trim_end_matches('.'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_printed_as_go_prints_them() {
        let rows = [
            ("0", "0s"),
            ("90s", "1m30s"),
            ("24h", "24h0m0s"),
            ("1.5h", "1h30m0s"),
            ("10m5s", "10m5s"),
            (".5s", "500ms"),
        ];
        for (typed, printed) in rows.into_iter().chain([("1500us", "1.5ms"), ("10s", "10s"), ("60.25s", "1m0.25s")]) {
            assert_eq!(typed.parse::<GoDuration>().unwrap().to_string(), printed);
        }
    }

    #[test]
    fn other_text_is_refused() {
        for typed in ["", "5", "1d", "h", "-1s", "1.2.3s", "1h 30m", ".s", "9999999h", &format!("{}s", "9".repeat(60))]
        {
            assert!(typed.parse::<GoDuration>().unwrap_err().contains(&format!("{typed:?}")));
        }
    }

    #[test]
    fn what_is_printed_reads_back() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let duration = GoDuration(Duration::from_nanos(random.u64(..) >> random.u32(1..64)));
            assert_eq!(duration.to_string().parse(), Ok(duration));
        }
    }
}
