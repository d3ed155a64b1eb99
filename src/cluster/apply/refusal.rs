//! What the server's refusals mean: which will pass, which come of a dry run alone, and which to explain.

use std::time::Duration;

use kube::core::Status;

use super::catalog::{Item, Key};
use super::session::Session;
use super::stages::{DEFINITION, GroupKind, RBAC};
use crate::cluster::ApiError;
use crate::error::{Code, Error};

/// By then every cache of the server has seen a write.
const SETTLING: Duration = Duration::from_secs(10);

/// How Kubernetes ends or words a complaint about a field that cannot change. The start of a complaint quotes
/// the user's value, which may say anything.
const IMMUTABLE_ENDINGS: [&str; 7] = [
    "is immutable",
    "cannot change roleRef",
    "may not change once set",
    "may not be changed in an update.",
    "may not be changed in an update",
    "is immutable once set",
    "are immutable",
];
const IMMUTABLE_WORDINGS: [&str; 4] = ["immutable", "updates to ", "pod updates may not", "may not be changed"];

fn status(error: &ApiError) -> Option<&Status> {
    if let ApiError::Refused { status, .. } = error { Some(status) } else { None }
}

/// Whether every complaint is that a field cannot change.
pub(super) fn is_immutable(error: &ApiError) -> bool {
    let causes = status(error).filter(|status| status.is_invalid()).and_then(|status| status.details.as_ref());
    causes.is_some_and(|details| {
        !details.causes.is_empty()
            && details.causes.iter().all(|cause| match cause.message.strip_prefix("Forbidden: ") {
                Some(why) => IMMUTABLE_WORDINGS.iter().any(|words| why.lines().next().unwrap_or(why).contains(words)),
                None => IMMUTABLE_ENDINGS.iter().any(|words| cause.message.ends_with(words)),
            })
    })
}

/// The object for lack of which, or of a change to which, the server refuses another.
fn missing(item: &Item, status: &Status) -> Option<Key> {
    let (wanted, namespace) = (&item.wanted, item.id.namespace.clone());
    let key = |(group, kind), namespace, name: &str| (GroupKind::new(group, kind), namespace, name.to_owned());
    let (details, kind) = (status.details.as_ref(), &item.resource.kind);
    if status.code == 404 && details.is_some_and(|details| details.kind == "namespaces") {
        return Some(key(("", "Namespace"), None, &namespace?));
    }
    if let Some(role) = wanted["roleRef"]["name"].as_str().filter(|_| status.code == 404 && kind.group == RBAC) {
        let kind = wanted["roleRef"]["kind"].as_str()?;
        return Some(key((RBAC, kind), namespace.filter(|_| kind == "Role"), role));
    }
    // The definition is not served yet, or its schema has yet to gain the field.
    if status.code == 404 || status.message.contains("field not declared in schema") {
        return Some(key(DEFINITION, None, &format!("{}.{}", item.resource.plural, kind.group)));
    }
    let named = |field: &str| wanted["spec"][field].as_str();
    let lacks = |words| status.is_forbidden() && status.message.contains(words);
    if lacks("error looking up service account") {
        let name = named("serviceAccountName").or(named("serviceAccount")).unwrap_or("default");
        Some(key(("", "ServiceAccount"), namespace, name))
    } else if lacks("no PriorityClass with name") {
        Some(key(("scheduling.k8s.io", "PriorityClass"), None, named("priorityClassName")?))
    } else if lacks("RuntimeClass") {
        Some(key(("node.k8s.io", "RuntimeClass"), None, named("runtimeClassName")?))
    } else if lacks("violates PodSecurity") {
        Some(key(("", "Namespace"), None, &namespace?))
    } else if lacks("exceeded quota: ") {
        Some(key(("", "ResourceQuota"), namespace, status.message.split_once("exceeded quota: ")?.1.split(',').next()?))
    } else {
        None
    }
}

fn name_of((kind, namespace, name): &Key) -> String {
    format!("{} {}{name}", kind.kind, namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default())
}

impl Session<'_> {
    fn is_fresh(&self, key: &Key) -> bool {
        !self.dry_run && self.written.borrow().get(key).is_some_and(|time| time.elapsed() < SETTLING)
    }

    /// Whether a refusal comes of a race with another writer, or of the server catching up with this run.
    pub fn is_passing(&self, item: &Item, error: &ApiError) -> bool {
        let Some(status) = status(error) else { return false };
        let namespace = (GroupKind::new("", "Namespace"), None, item.id.namespace.clone().unwrap_or_default());
        // A controller makes that account in a new namespace, and counts what a new quota has used.
        let is_default_account = |(kind, _, name): &Key| kind.kind == "ServiceAccount" && name == "default";
        status.code == 409
            || status.message.contains("status unknown for quota")
            || missing(item, status)
                .is_some_and(|key| self.is_fresh(&key) || (is_default_account(&key) && self.is_fresh(&namespace)))
    }

    /// Why a dry run's refusal says nothing about the real one, if what it misses is going to be there by then.
    pub fn excuse(&self, item: &Item, error: &ApiError) -> Option<String> {
        let status = status(error)?;
        let is_planned = |key: &Key| self.dry_run && self.written.borrow().contains_key(key);
        let definition = (
            GroupKind::new(DEFINITION.0, DEFINITION.1),
            None,
            format!("{}.{}", item.resource.plural, item.resource.kind.group),
        );
        // The old schema judges nothing that is written for the new one.
        let cause =
            if status.is_invalid() && is_planned(&definition) { Some(definition) } else { missing(item, status) };
        let is_about_limits =
            self.dry_run && ["usage per", "failed quota"].iter().any(|words| status.message.contains(words));
        let is_limit = |(kind, namespace, _): &Key| kind.kind == "LimitRange" && *namespace == item.id.namespace;
        let limits = self.written.borrow().keys().find(|key| is_about_limits && is_limit(key)).cloned();
        let key = limits.or(cause)?;
        let comes_first = key.0.kind == "ServiceAccount" && self.given.borrow().contains(&key);
        (is_planned(&key) || comes_first)
            .then(|| format!("not checked by the server, as the change to {} is only planned", name_of(&key)))
    }

    /// `lacking` holds the rights for owner references that the user does not have.
    pub fn explain(&self, item: &Item, error: ApiError, lacking: &[String]) -> Error {
        let Some(status) = status(&error) else { return error.into() };
        let causes = status.details.iter().flat_map(|details| &details.causes);
        if causes.clone().any(|cause| cause.reason == "NamespaceTerminating") {
            let namespace = item.id.namespace.as_deref().unwrap_or_default();
            return Error::new(
                Code::NamespaceTerminating,
                format!("it cannot be created, as the namespace {namespace} is being deleted"),
            )
            .hint(format!(
                "run this again once it has gone; `kubectl describe namespace {namespace}` shows what holds it"
            ));
        }
        if status.is_forbidden() && status.message.contains("ownerRef") && !lacking.is_empty() {
            return Error::new(Code::MissingRight, lacking.join("; "));
        }
        match missing(item, status) {
            Some(role) if role.0.group == RBAC => {
                let hint = match self.given.borrow().contains(&role) {
                    true => format!("put {RBAC}/Role in --custom-stage-kinds, so that roles are written first"),
                    false => "add the role to the manifests, or create it first".to_owned(),
                };
                let why = format!(
                    "its {} does not exist, and only a user who may bind any role can do without",
                    name_of(&role)
                );
                Error::new(Code::MissingRole, why).hint(hint)
            }
            Some((kind, _, name)) if kind.kind == "Namespace" && status.code == 404 => {
                Error::new(Code::ApiFailed, format!("the namespace {name} does not exist"))
                    .hint("add it to the manifests")
            }
            _ if error.is_about_shape() || status.is_invalid() => Error::new(Code::InvalidManifest, &status.message),
            _ => error.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn judged(causes: &[&str]) -> bool {
        let causes: Vec<_> = causes.iter().map(|message| json!({"message": message})).collect();
        let status = json!({"status": "Failure", "reason": "Invalid", "code": 422, "details": {"causes": causes}});
        is_immutable(&ApiError::Refused { status: serde_json::from_value(status).unwrap(), retry_after: None })
    }

    #[test]
    fn only_a_refusal_that_is_wholly_about_immutability_counts_as_one() {
        let (fixed, typo) =
            ("Invalid value: {}: field is immutable", r#"Invalid value: "is immutable": must be a label"#);
        assert!(judged(&[fixed, "Forbidden: field is immutable when `immutable` is set"]));
        assert!(!judged(&[]) && !judged(&[typo]) && !judged(&[fixed, typo]));
    }
}
