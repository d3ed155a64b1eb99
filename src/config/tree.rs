//! A YAML document in which every value remembers where it came from and how it was spelt.

use std::fmt;
use std::rc::Rc;

use serde::Deserialize;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::yaml::{self, SyntaxError};

/// A line of a file, or a flag.
#[derive(Clone, Debug)]
pub struct Origin {
    pub source: Rc<str>,
    pub line: Option<u64>,
}

impl Origin {
    pub fn named(source: &str) -> Self {
        Self { source: source.into(), line: None }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

#[derive(Clone)]
pub struct Node {
    pub origin: Origin,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Null,
    /// `text` is the spelling, so that a field that wants text gets `1.10` or `no`, not 1.1 or false.
    Scalar {
        value: Value,
        text: String,
    },
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn parse_all(source: &str, bytes: &[u8]) -> Result<Vec<Self>, SyntaxError> {
        let (text, origin) = (yaml::text(bytes)?, Origin::named(source));
        Ok(yaml::read_all(&text)?.into_iter().map(|raw| Self::locate(raw, &text, &origin)).collect())
    }

    /// The documents in a part of a file that has `before` lines in front of it.
    pub fn parse_part(source: &str, text: &str, before: u64) -> Result<Vec<Self>, SyntaxError> {
        let origin = Origin { line: Some(before), ..Origin::named(source) };
        Ok(yaml::read_part(text, before)?.into_iter().map(|raw| Self::locate(raw, text, &origin)).collect())
    }

    /// Lines are counted from that of `origin`, if it has one.
    fn locate(raw: Spanned<Raw>, file: &str, origin: &Origin) -> Self {
        let at = |line| Origin { line: Some(line + origin.line.unwrap_or_default()), ..origin.clone() };
        let span = raw.defined.span();
        let spelling =
            span.byte_offset().zip(span.byte_len()).and_then(|(at, len)| file.get(at as usize..(at + len) as usize));
        let content = match raw.value {
            Raw::Scalar(Value::Null) => Content::Null,
            Raw::Scalar(Value::String(text)) => {
                // The parser takes a word such as `12e4567` for a number that is too large.
                let is_overflow = |spelt: &&str| text.ends_with(".inf") && spelt.parse::<f64>().is_ok();
                let text = spelling.filter(is_overflow).map_or(text.clone(), str::to_owned);
                Content::Scalar { value: text.clone().into(), text }
            }
            Raw::Scalar(value) => {
                Content::Scalar { text: spelling.map_or_else(|| value.to_string(), str::to_owned), value }
            }
            Raw::List(items) => Content::List(items.into_iter().map(|item| Self::locate(item, file, origin)).collect()),
            Raw::Map(entries) => {
                let entry = |(key, value): (Spanned<String>, _)| {
                    (key.value, Self { origin: at(key.defined.line()), ..Self::locate(value, file, origin) })
                };
                Content::Map(entries.into_iter().map(entry).collect())
            }
        };
        Self { origin: at(raw.referenced.line()), content }
    }

    pub fn from_value(value: &Value, origin: &Origin) -> Self {
        let content = match value {
            Value::Null => Content::Null,
            Value::Array(items) => Content::List(items.iter().map(|item| Self::from_value(item, origin)).collect()),
            Value::Object(map) => {
                Content::Map(map.iter().map(|(k, v)| (k.clone(), Self::from_value(v, origin))).collect())
            }
            Value::String(text) => Content::Scalar { value: value.clone(), text: text.clone() },
            _ => Content::Scalar { value: value.clone(), text: value.to_string() },
        };
        Self { origin: origin.clone(), content }
    }

    pub fn to_value(&self) -> Value {
        match &self.content {
            Content::Null => Value::Null,
            // Go writes `1e6` and `50.0` as integers, and its integer fields accept nothing else.
            Content::Scalar { value, .. } => match value.as_f64() {
                Some(number) if value.is_f64() && number.fract() == 0.0 && number.abs() < 9e15 => {
                    (number as i64).into()
                }
                _ => value.clone(),
            },
            Content::List(items) => items.iter().map(Self::to_value).collect(),
            Content::Map(entries) => {
                Value::Object(entries.iter().map(|(key, node)| (key.clone(), node.to_value())).collect())
            }
        }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    /// Go cannot tell null or an empty string from a field that was left out.
    pub fn is_blank(&self) -> bool {
        matches!(self.content, Content::Null) || self.text() == Some("")
    }

    fn child(&self, step: &str) -> Option<&Self> {
        match &self.content {
            Content::Map(entries) => entries.iter().find(|(key, _)| key == step).map(|(_, node)| node),
            Content::List(items) => items.get(step.parse::<usize>().ok()?),
            _ => None,
        }
    }

    /// The value at a dotted path such as `bootstrapTokens.0.ttl`, unless it is blank.
    pub fn get(&self, path: &str) -> Option<&Self> {
        path.split('.').try_fold(self, Self::child).filter(|node| !node.is_blank())
    }

    /// The deepest node that exists on the way to `path`.
    pub fn nearest(&self, path: &str) -> &Self {
        let mut node = self;
        for step in path.split('.') {
            let Some(child) = node.child(step) else { break };
            node = child;
        }
        node
    }

    /// The place for `path`, made if it is missing. There is none below a value of the wrong shape.
    pub fn slot(&mut self, path: &str) -> Option<&mut Self> {
        path.split('.').try_fold(self, |node, step| {
            let (blank, index) = (Self { origin: node.origin.clone(), content: Content::Null }, step.parse::<usize>());
            if node.is_blank() {
                node.content = if index.is_ok() { Content::List(Vec::new()) } else { Content::Map(Vec::new()) };
            }
            match (&mut node.content, index) {
                (Content::List(items), Ok(index)) => {
                    items.resize(items.len().max(index + 1), blank);
                    items.get_mut(index)
                }
                (Content::Map(entries), _) => {
                    let index = entries.iter().position(|(key, _)| key == step).unwrap_or_else(|| {
                        entries.push((step.to_owned(), blank));
                        entries.len() - 1
                    });
                    Some(&mut entries[index].1)
                }
                _ => None,
            }
        })
    }

    /// Removes and returns the value at `path`.
    pub fn take(&mut self, path: &str) -> Option<Self> {
        self.get(path)?;
        let (parent, last) = match path.rsplit_once('.') {
            Some((parent, last)) => (self.slot(parent)?, last),
            None => (self, path),
        };
        let Content::Map(entries) = &mut parent.content else { return None };
        Some(entries.remove(entries.iter().position(|(key, _)| key == last)?).1)
    }
}

enum Raw {
    Scalar(Value),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<String>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Raw, E> {
            Ok(Raw::Scalar(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_i128<E>(self, value: i128) -> Result<Raw, E> {
        Ok(Raw::Scalar((value as f64).into()))
    }

    fn visit_u128<E>(self, value: u128) -> Result<Raw, E> {
        Ok(Raw::Scalar((value as f64).into()))
    }

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Raw::Map)
    }
}
