//! The stages in which CAs are replaced, and the record of them that a cluster keeps.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::Certificate;

use crate::digest::sha256;
use crate::render::{SYSTEM, config_map};

/// Among the bundles of the last stage: the CAs that it drops.
pub const DROPPED: &str = "dropped";
pub const NAME: &str = "bootstrap-ca-rotation";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// The old CAs sign, and the new ones are trusted too.
    Trust,
    /// The new CAs sign, and the old ones are still trusted.
    Sign,
    Drop,
    /// No rotation: the same CAs, valid for longer.
    Extend,
}

impl std::fmt::Display for Stage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Stage {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Trust, Self::Sign, Self::Drop, Self::Extend].into_iter().find(|stage| stage.to_string() == name)
    }

    pub fn next(self) -> Option<Self> {
        match self {
            Self::Trust => Some(Self::Sign),
            Self::Sign => Some(Self::Drop),
            Self::Drop | Self::Extend => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub stage: Stage,
    pub since: Timestamp,
    /// What each CA's file is to hold, by the CA's name: the one that signs, the other while there are two, and
    /// then whatever else the file held. Never empty.
    pub bundles: BTreeMap<String, Vec<Certificate>>,
}

pub fn pem(bundle: &[Certificate]) -> String {
    bundle.iter().map(Certificate::pem).collect()
}

impl Record {
    pub fn new(stage: Stage) -> Self {
        Self { stage, since: Timestamp::now(), bundles: BTreeMap::new() }
    }

    pub fn from_object(map: &Value) -> Option<Self> {
        let entries =
            map["data"].as_object()?.iter().filter_map(|(key, text)| Some((key.strip_suffix(".crt")?, text.as_str()?)));
        let bundles =
            entries.map(|(name, text)| Some((name.to_owned(), Certificate::all_from_pem(text.as_bytes()).ok()?)));
        let record = Self {
            stage: Stage::named(map["data"]["stage"].as_str()?)?,
            since: map["data"]["since"].as_str()?.parse().ok()?,
            bundles: bundles.collect::<Option<_>>()?,
        };
        let least = if record.stage.next().is_some() { 2 } else { 1 };
        (record.bundles.contains_key("ca") && record.bundles.values().all(|bundle| bundle.len() >= least))
            .then_some(record)
    }

    pub fn to_object(&self) -> Value {
        let mut data = json!({"stage": self.stage.to_string(), "since": self.since});
        self.bundles.iter().for_each(|(name, bundle)| data[format!("{name}.crt")] = pem(bundle).into());
        config_map(SYSTEM, NAME, data)
    }

    /// The CA that is left in the end.
    pub fn successor(&self, name: &str) -> Option<&Certificate> {
        self.bundles.get(name)?.get(usize::from(self.stage == Stage::Trust))
    }

    /// What a node's annotation says once it has finished this stage.
    pub fn mark(&self) -> String {
        format!("{}/{}", self.stage, &sha256(self.successor("ca").map(Certificate::der).unwrap_or_default())[..12])
    }

    pub fn advanced(&self) -> Option<Self> {
        let (stage, mut bundles) = (self.stage.next()?, self.bundles.clone());
        if stage == Stage::Sign {
            bundles.values_mut().for_each(|bundle| bundle.swap(0, 1));
        } else {
            let dropped = bundles.values_mut().map(|bundle| bundle.remove(1)).collect();
            bundles.insert(DROPPED.to_owned(), dropped);
        }
        Some(Self { bundles, ..Self::new(stage) })
    }
}
