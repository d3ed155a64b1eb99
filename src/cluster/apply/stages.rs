//! The order in which kinds are applied.

use std::str::FromStr;

pub const RBAC: &str = "rbac.authorization.k8s.io";
const ADMISSION: &str = "admissionregistration.k8s.io";
pub const DEFINITION: (&str, &str) = ("apiextensions.k8s.io", "CustomResourceDefinition");

/// A kind, in any of its versions. The core group is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKind {
    pub group: String,
    pub kind: String,
}

impl GroupKind {
    pub fn new(group: &str, kind: &str) -> Self {
        Self { group: group.to_owned(), kind: kind.to_owned() }
    }

    pub fn pair(&self) -> (&str, &str) {
        (&self.group, &self.kind)
    }
}

impl FromStr for GroupKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (group, kind) = text.split_once('/').unwrap_or(("", text));
        let (group, kind) = (group.trim(), kind.trim());
        let is_version = group.strip_prefix('v').is_some_and(|rest| rest.parse::<u8>().is_ok());
        if is_version || kind.is_empty() || !kind.chars().all(|c| c.is_ascii_alphanumeric()) {
            return Err(format!("{text:?} is not GROUP/Kind, or a bare Kind of the core group; leave out the version"));
        }
        Ok(Self::new(group, kind))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Definitions,
    Classes,
    Custom,
    /// The server judges the rest by these, so they have to be in force when it checks.
    Limits,
    Rest,
}

/// Objects in the same place are written side by side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub stage: Stage,
    rank: u8,
}

const LAST: u8 = 3;

impl Place {
    pub fn intercepts(self) -> bool {
        self.rank == LAST
    }

    pub fn of(kind: &GroupKind, custom: &[GroupKind]) -> Self {
        let is_custom = |other: &GroupKind| other.group == kind.group && other.kind.eq_ignore_ascii_case(&kind.kind);
        let stage = match kind.pair() {
            DEFINITION | ("", "Namespace") | (RBAC, "ClusterRole") => Stage::Definitions,
            (_, name) if name.ends_with("Class") => Stage::Classes,
            _ if custom.iter().any(is_custom) => Stage::Custom,
            ("", "ResourceQuota" | "LimitRange") => Stage::Limits,
            _ => Stage::Rest,
        };
        let rank = match kind.pair() {
            // What limits or names other objects.
            ("", "ResourceQuota" | "LimitRange" | "ServiceAccount") | (RBAC, "Role") => 0,
            // What a pod needs, or is held to, from its start.
            (RBAC, _)
            | ("", "ConfigMap" | "Secret" | "Service" | "PersistentVolume" | "PersistentVolumeClaim")
            | ("networking.k8s.io", "NetworkPolicy") => 1,
            // Until their servers run, these make other requests fail.
            (ADMISSION, _) | ("apiregistration.k8s.io", "APIService") => LAST,
            _ => 2,
        };
        Self { stage, rank: if stage == Stage::Definitions { 0 } else { rank } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_come_in_the_order_in_which_they_need_each_other() {
        let custom = [" example.com / Widget ".parse().unwrap(), "Secret".parse().unwrap()];
        let ordered = [
            "Namespace",
            "example.com/WidgetClass",
            "Secret",
            "example.com/Widget",
            "rbac.authorization.k8s.io/Role",
            "rbac.authorization.k8s.io/RoleBinding",
            "apps/Deployment",
            "admissionregistration.k8s.io/ValidatingWebhookConfiguration",
        ];
        let places = ordered.map(|kind| Place::of(&kind.parse().unwrap(), &custom));
        assert!(places.is_sorted_by(|one, next| one < next), "{places:?}");
    }

    #[test]
    fn a_kind_is_named_without_its_version() {
        for text in ["apps/v1/Deployment", "v1/Secret", "apps/", "Deployment.apps"] {
            assert!(text.parse::<GroupKind>().is_err(), "{text}");
        }
    }
}
