//! Reads typed values from a tree, and goes on after a mistake so that all of them are reported at once.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;
use serde_json::Value;

use super::tree::{Content, Node, Origin};

/// A type that a configuration field can have.
pub trait Field: Sized + Serialize {
    /// Returns nothing after telling the reader what is wrong.
    fn read(node: &Node, reader: &mut Reader) -> Option<Self>;

    /// Whether the field is left out when written, as Go's `omitempty` does.
    fn is_unset(&self) -> bool {
        false
    }

    /// Adds the dotted path of every field below this one.
    fn paths(_prefix: &str, _into: &mut Vec<String>) {}
}

/// Each is compared with every known field, and a file with more is not a configuration.
const MOST_UNKNOWN: usize = 200;

/// A key that its record does not have.
pub struct Unknown {
    pub origin: Origin,
    pub path: String,
    pub key: String,
    pub siblings: Vec<&'static str>,
}

#[derive(Default)]
pub struct Reader {
    path: Vec<String>,
    pub problems: Vec<String>,
    pub unknown: Vec<Unknown>,
}

impl Reader {
    pub fn refuse<T>(&mut self, node: &Node, why: impl Display) -> Option<T> {
        self.problems.push(problem(&node.origin, &self.path.join("."), why));
        None
    }

    pub fn below<T: Field>(&mut self, step: impl Display, node: &Node) -> Option<T> {
        self.within(step, |reader| T::read(node, reader))
    }

    pub fn within<T>(&mut self, step: impl Display, read: impl FnOnce(&mut Self) -> T) -> T {
        self.path.push(step.to_string());
        let value = read(self);
        self.path.pop();
        value
    }

    pub fn field<T: Field>(&mut self, record: &Node, key: &str) -> Option<T> {
        self.below(key, record.get(key)?)
    }

    /// Checks that `node` can be a record with these keys, and notes the keys it has besides.
    pub fn record(&mut self, node: &Node, siblings: &[&'static str]) -> Option<()> {
        match &node.content {
            Content::Null => {}
            Content::Map(entries) => {
                for (key, value) in entries.iter().filter(|(key, _)| !siblings.contains(&key.as_str())) {
                    if self.unknown.len() == MOST_UNKNOWN {
                        return self.refuse(value, format!("more than {MOST_UNKNOWN} fields are unknown"));
                    }
                    let path = [self.path.as_slice(), std::slice::from_ref(key)].concat().join(".");
                    self.unknown.push(Unknown {
                        origin: value.origin.clone(),
                        path,
                        key: key.clone(),
                        siblings: siblings.to_vec(),
                    });
                }
            }
            _ => return self.refuse(node, format!("expected a map with fields such as `{}`", siblings[0])),
        }
        Some(())
    }

    pub fn parse<T>(&mut self, node: &Node, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let parsed = node.text().ok_or_else(|| "expected a single value".to_owned()).and_then(parse);
        parsed.map_or_else(|why| self.refuse(node, why), Some)
    }
}

pub fn problem(origin: &Origin, path: &str, why: impl Display) -> String {
    if origin.line.is_none() || path.is_empty() {
        format!("{origin}: {why}")
    } else {
        format!("{origin}: {path}: {why}")
    }
}

/// The candidate that `word` most likely is a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let word = plain(word);
    let allowed = if word.len() < 6 { 1 } else { 2 };
    let near = candidates.into_iter().filter(|name| name.len().abs_diff(word.len()) < 8);
    let scored = near.map(|name| (strsim::osa_distance(&word, &plain(name)), name));
    scored.filter(|(distance, _)| *distance <= allowed).min().map(|(_, name)| name)
}

/// Declares a struct as a record of kubeadm's format: each field with its key, type and default.
macro_rules! record {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $key:literal => $field:ident: $type:ty $(= $default:expr)?,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize)]
        pub struct $name {$(
            $(#[$doc])*
            #[serde(rename = $key, skip_serializing_if = "crate::config::field::Field::is_unset")]
            pub $field: $type,
        )*}

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: record!(@default $($default)?),)* }
            }
        }

        impl $crate::config::field::Field for $name {
            fn read(node: &$crate::config::tree::Node, reader: &mut $crate::config::field::Reader) -> Option<Self> {
                reader.record(node, &[$($key),*])?;
                let default = Self::default();
                Some(Self { $($field: reader.field(node, $key).unwrap_or(default.$field),)* })
            }

            fn paths(prefix: &str, into: &mut Vec<String>) {$(
                into.push(format!("{prefix}{}", $key));
                <$type as $crate::config::field::Field>::paths(&format!("{prefix}{}.", $key), into);
            )*}
        }
    };
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
}
pub(super) use record;

/// Makes fields of types that are read with `FromStr` and written with `Display`.
macro_rules! text_field {
    ($($type:ty),*) => {$(
        impl $crate::config::field::Field for $type {
            fn read(node: &$crate::config::tree::Node, reader: &mut $crate::config::field::Reader) -> Option<Self> {
                reader.parse(node, |text| text.trim().parse())
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}
pub(super) use text_field;

/// Declares an enum whose variants are fixed words.
macro_rules! choice {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $word:literal => $variant:ident,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            pub fn word(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.word())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(format!("{text:?} is not one of {}", [$($word),*].join(", "))),
                }
            }
        }

        $crate::config::field::text_field!($name);
    };
}
pub(super) use choice;

impl Field for String {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        reader.parse(node, |text| Ok(text.to_owned()))
    }

    fn is_unset(&self) -> bool {
        self.is_empty()
    }
}

impl Field for bool {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        node.to_value().as_bool().or_else(|| {
            reader.parse(node, |text| match text.trim().to_lowercase().as_str() {
                "true" | "1" | "t" => Ok(true),
                "false" | "0" | "f" => Ok(false),
                _ => Err(format!("{text:?} is neither true nor false")),
            })
        })
    }

    fn is_unset(&self) -> bool {
        !self
    }
}

/// A port. Zero stands for the default, as in kubeadm.
impl Field for u16 {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        let number = node.to_value().as_u64().and_then(|number| Self::try_from(number).ok());
        let typed = |text: &str| text.trim().parse().map_err(|_| format!("{text:?} is not a port from 1 to 65535"));
        number.or_else(|| reader.parse(node, typed)).filter(|port| *port != 0)
    }
}

impl Field for Value {
    fn read(node: &Node, _: &mut Reader) -> Option<Self> {
        Some(node.to_value())
    }

    fn is_unset(&self) -> bool {
        self.is_null()
    }
}

impl<T: Field> Field for Option<T> {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        T::read(node, reader).map(Some)
    }

    fn is_unset(&self) -> bool {
        self.is_none()
    }

    fn paths(prefix: &str, into: &mut Vec<String>) {
        T::paths(prefix, into);
    }
}

impl<T: Field> Field for Vec<T> {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        match &node.content {
            Content::List(items) => {
                let items = items.iter().enumerate().filter(|(_, item)| !item.is_blank());
                Some(items.filter_map(|(index, item)| reader.below(index, item)).collect())
            }
            Content::Map(_) if reader.path.last().is_some_and(|key| key.ends_with("xtraArgs")) => reader
                .refuse(node, "v1beta4 wants a list of `- name: FLAG` with `value: TEXT`; a map is the v1beta3 form"),
            _ => reader.refuse(node, "expected a list, with `- ` before each item"),
        }
    }

    fn is_unset(&self) -> bool {
        self.is_empty()
    }

    fn paths(prefix: &str, into: &mut Vec<String>) {
        T::paths(prefix, into);
    }
}

impl<K: Field + Ord, V: Field> Field for BTreeMap<K, V> {
    fn read(node: &Node, reader: &mut Reader) -> Option<Self> {
        let Content::Map(entries) = &node.content else { return reader.refuse(node, "expected a map") };
        let entry = |(key, value): &(String, Node)| {
            let name = reader.below(key, &Node::from_value(&key.as_str().into(), &value.origin))?;
            Some((name, reader.below(key, value)?))
        };
        Some(entries.iter().filter_map(entry).collect())
    }

    fn is_unset(&self) -> bool {
        self.is_empty()
    }
}
