//! Text that is safe in the place where it ends up: a flag, a certificate, a Corefile, a path.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use super::field::text_field;

macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $expected:literal, $clean:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(String);

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let clean: fn(&str) -> Option<String> = $clean;
                clean(text).map(Self).ok_or_else(|| format!("{text:?} is not {}", $expected))
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        text_field!($name);
    };
}

/// A default that is written in this program.
pub(super) fn known<T: FromStr<Err = String>>(text: &str) -> T {
    text.parse().expect("a built-in default is valid")
}

fn made_of(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_word(text: &str, punctuation: &str) -> bool {
    let ends = |c: char| c.is_ascii_alphanumeric();
    made_of(text, punctuation) && text.len() <= 63 && text.starts_with(ends) && text.ends_with(ends)
}

pub(super) fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|label| is_word(label, "-"))
}

checked_text!(
    /// A host or domain name, in lower case.
    DnsName,
    "a DNS name (letters, digits, '-' and '.')",
    |text| is_dns_name(text).then(|| text.to_lowercase())
);

checked_text!(
    /// The name of a command-line flag.
    FlagName,
    "a flag's name; write it without dashes in front, and put its value in `value`",
    |text| (made_of(text, "-_.") && !text.starts_with('-')).then(|| text.to_owned())
);

checked_text!(
    /// A registry with an optional path, to which image names are added.
    Repository,
    "an image repository such as registry.example.com/k8s, with its path in lower case",
    |text| {
 let path = text.split_once('/').map_or("", |(_, path)| path);
 (made_of(text, "-_.:/[]") && !text.contains("//") && path == path.to_lowercase()).then(|| text.trim_end_matches('/').to_owned())
}
);

checked_text!(ImageTag, "an image tag", |text| made_of(text, "-_.+@:").then(|| text.to_owned()));

checked_text!(
    /// The key of a label or a taint.
    LabelKey,
    "a label key such as example.com/name",
    |text| {
        let (prefix, name) = text.split_once('/').unwrap_or(("a", text));
        (is_dns_name(prefix) && is_word(name, "-_.")).then(|| text.to_owned())
    }
);

checked_text!(LabelValue, "a label value", |text| is_word(text, "-_.").then(|| text.to_owned()));

checked_text!(
    /// A group that a bootstrap token's holder is put in.
    TokenGroup,
    "a group of the form system:bootstrappers:NAME",
    |text| {
        let name = text.strip_prefix("system:bootstrappers:")?;
        (made_of(name, ":-") && name == name.to_lowercase() && !name.ends_with([':', '-'])).then(|| text.to_owned())
    }
);

checked_text!(
    /// The hash of a CA's public key.
    CaPin,
    "a hash of the form sha256: and 64 hexadecimal digits",
    |text| {
        let pin = text.to_lowercase();
        (hex::decode(pin.strip_prefix("sha256:")?).ok()?.len() == 32).then_some(pin)
    }
);

checked_text!(AbsolutePath, "an absolute path", |text| {
    (text.starts_with('/') && !text.contains(char::is_control)).then(|| text.to_owned())
});

checked_text!(
    /// The address of a container runtime. A bare path gets its scheme.
    CriSocket,
    "a socket such as unix:///run/containerd/containerd.sock",
    |text| {
        let path = text.strip_prefix("unix://").unwrap_or(text);
        (path.starts_with('/') && made_of(path, "-_./@+")).then(|| format!("unix://{path}"))
    }
);

checked_text!(Url, "an http or https URL", |text| {
    let url: http::Uri = text.parse().ok()?;
    (matches!(url.scheme_str(), Some("http" | "https")) && !text.contains(',')).then(|| text.to_owned())
});
