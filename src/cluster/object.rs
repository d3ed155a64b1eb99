//! The identity of an object.

use std::fmt;

use kube::Resource;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    pub api_version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
}

impl ObjectRef {
    pub fn new<K: k8s_openapi::Resource>(namespace: Option<&str>, name: &str) -> Self {
        Self {
            api_version: K::API_VERSION.into(),
            kind: K::KIND.into(),
            namespace: namespace.map(Into::into),
            name: name.into(),
        }
    }

    pub fn of(object: &Value) -> Self {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
        let required = |pointer| text(pointer).unwrap_or_default();
        Self {
            api_version: required("/apiVersion"),
            kind: required("/kind"),
            namespace: text("/metadata/namespace"),
            name: required("/metadata/name"),
        }
    }

    /// Builds requests for the collection that the object is in. The kind is one of Kubernetes' own, whose
    /// plural follows from its name.
    pub(super) fn collection(&self) -> kube::core::Request {
        let (group, version) = self.api_version.split_once('/').unwrap_or(("", &self.api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, &self.kind));
        kube::core::Request::new(DynamicObject::url_path(&resource, self.namespace.as_deref()))
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}
