//! Kubernetes quantities such as `512Mi` and `250m`, written in the one form that Go writes them in.

use std::fmt;
use std::str::FromStr;

use super::field::text_field;

const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const ONE: u128 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantity {
    billionths: u128,
    is_binary: bool,
}

text_field!(Quantity);

fn parse(text: &str) -> Option<Quantity> {
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let place = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix).map(|place| place as u32);
    let (scale, is_binary) = match (place(&DECIMAL), place(&BINARY)) {
        (Some(place), _) => (1000u128.pow(place), false),
        (_, Some(place)) => (1024u128.pow(place) * ONE, true),
        _ => (10u128.checked_pow(suffix.strip_prefix(['e', 'E'])?.parse().ok()?)?.checked_mul(ONE)?, false),
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    Some(Quantity {
        billionths: digits.checked_mul(scale)?.div_ceil(10u128.checked_pow(fraction.len().try_into().ok()?)?),
        is_binary,
    })
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse(text).ok_or_else(|| format!("{text:?} is not a quantity such as 512Mi, 1G or 250m"))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut number, base, suffixes) = match self.billionths {
            0 => return f.write_str("0"),
            all if self.is_binary && all >= 1024 * ONE && all % ONE == 0 => (all / ONE, 1024, &BINARY[..]),
            all => (all, 1000, &DECIMAL[..]),
        };
        let mut place = 0;
        while number % base == 0 && place + 1 < suffixes.len() {
            (number, place) = (number / base, place + 1);
        }
        write!(f, "{number}{}", suffixes[place])
    }
}

#[cfg(test)]
mod tests {
    use super::Quantity;

    #[test]
    fn a_quantity_is_written_with_the_largest_suffix_that_keeps_it_whole() {
        for (typed, written) in
            [("1024Mi", "1Gi"), ("1.5Gi", "1536Mi"), ("1000m", "1"), ("0.5", "500m"), ("2000", "2k"), ("0Ki", "0")]
        {
            assert_eq!(typed.parse::<Quantity>().unwrap().to_string(), written);
        }
        assert!(["1GB", "Mi", "1.2.3", "1e99", ""].iter().all(|typed| typed.parse::<Quantity>().is_err()));
    }
}
