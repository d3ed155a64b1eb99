//! Where each kind is served, by the server's word or by a definition among the manifests.

use std::cell::RefCell;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::Options;
use super::session::{Session, each};
use super::stages::{DEFINITION, GroupKind, Place, RBAC};
use crate::cluster::ObjectRef;
use crate::config::closest;
use crate::config::manifest::Manifest;
use crate::error::{Code, Error, Result};
use crate::render::items;

/// Kubernetes' own kinds that are in no namespace, besides those that end in `Class`.
const GLOBAL_KINDS: &str = "APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding \
    ClusterTrustBundle CustomResourceDefinition FlowSchema IPAddress MutatingAdmissionPolicy \
    MutatingAdmissionPolicyBinding MutatingWebhookConfiguration Namespace Node PersistentVolume \
    PriorityLevelConfiguration ResourceSlice ServiceCIDR ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding \
    ValidatingWebhookConfiguration VolumeAttachment";

/// A role's name may hold a space or a question mark.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

#[derive(Clone, Debug)]
pub(super) struct Resource {
    pub kind: GroupKind,
    pub api_version: String,
    pub plural: String,
    pub is_namespaced: bool,
    /// The status is written apart from the rest, and so is no part of a manifest.
    pub has_status: bool,
}

/// An object's kind, namespace and name, which are the same in every version.
pub(super) type Key = (GroupKind, Option<String>, String);

pub(super) struct Item {
    pub id: ObjectRef,
    pub origin: String,
    pub wanted: Value,
    pub resource: Rc<Resource>,
    pub place: Place,
    /// That of the object as it was last seen.
    pub uid: RefCell<String>,
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

fn root_of(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escaped(group), escaped(version)),
        None => format!("/api/{}", escaped(api_version)),
    }
}

impl Resource {
    pub fn path(&self, namespace: Option<&str>) -> String {
        let within = namespace.map(|namespace| format!("/namespaces/{}", escaped(namespace))).unwrap_or_default();
        format!("{}{within}/{}", root_of(&self.api_version), escaped(&self.plural))
    }

    pub fn path_of(&self, namespace: Option<&str>, name: &str) -> String {
        format!("{}/{}", self.path(namespace), escaped(name))
    }
}

impl Item {
    pub fn key(&self) -> Key {
        (self.resource.kind.clone(), self.id.namespace.clone(), self.id.name.clone())
    }

    pub fn note(&self, live: &Value) {
        self.uid.replace(live["metadata"]["uid"].as_str().unwrap_or_default().to_owned());
    }

    pub fn is(&self, kind: (&str, &str)) -> bool {
        self.resource.kind.pair() == kind
    }

    pub fn collection(&self) -> String {
        self.resource.path(self.id.namespace.as_deref())
    }

    pub fn path(&self) -> String {
        self.resource.path_of(self.id.namespace.as_deref(), &self.id.name)
    }

    /// Puts the object's name and place in front of a cause.
    pub fn blame(&self, error: Error) -> Error {
        blame(&self.origin, &self.id, error)
    }
}

fn blame(origin: &str, id: &ObjectRef, error: Error) -> Error {
    error.during(if origin.is_empty() { id.to_string() } else { format!("{origin}: {id}") }).finally()
}

/// The resources that a CustomResourceDefinition makes the server serve.
fn defined_by(object: &Value) -> impl Iterator<Item = Resource> {
    let (spec, text) = (&object["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
    let is_definition = (group_of(&text(&object["apiVersion"])), &*text(&object["kind"])) == DEFINITION;
    let served = items(&spec["versions"]).iter().filter(move |version| is_definition && version["served"] == true);
    served.map(move |version| Resource {
        kind: GroupKind::new(&text(&spec["group"]), &text(&spec["names"]["kind"])),
        api_version: format!("{}/{}", text(&spec["group"]), text(&version["name"])),
        plural: text(&spec["names"]["plural"]),
        is_namespaced: spec["scope"] == "Namespaced",
        has_status: version["subresources"]["status"].is_object(),
    })
}

fn listed_in(api_version: &str, list: &Value) -> Vec<Resource> {
    let entries = items(&list["resources"]);
    let resource = |entry: &Value| {
        let plural = entry["name"].as_str().filter(|name| !name.contains('/'))?;
        Some(Resource {
            kind: GroupKind::new(group_of(api_version), entry["kind"].as_str()?),
            api_version: api_version.to_owned(),
            plural: plural.to_owned(),
            is_namespaced: entry["namespaced"] == true,
            has_status: entries.iter().any(|other| other["name"] == format!("{plural}/status")),
        })
    };
    entries.iter().filter_map(resource).collect()
}

/// Gives an object its namespace, and says in full what the server would otherwise leave as others set it.
fn item(Manifest { origin, object: mut wanted }: Manifest, resource: Rc<Resource>, options: &Options) -> Result<Item> {
    let mut id = ObjectRef::of(&wanted);
    let refuse = |id: &ObjectRef, why: String| Err(blame(&origin, id, Error::new(Code::InvalidManifest, why)));
    id.namespace = resource.is_namespaced.then(|| id.namespace.take().unwrap_or_else(|| options.namespace.clone()));
    if id.namespace.as_ref().is_some_and(|own| options.namespace_is_required && *own != options.namespace) {
        return refuse(&id, format!("it is not in the namespace {}, which --namespace names", options.namespace));
    }
    if id.namespace.iter().chain([&id.name]).any(|name| name.contains(['/', '%']) || name == "." || name == "..") {
        return refuse(&id, "a name cannot hold / or %, or be . or ..".to_owned());
    }
    wanted["metadata"]["namespace"] = json!(id.namespace);
    if let Some(metadata) = wanted["metadata"].as_object_mut() {
        metadata.retain(|_, value| !value.is_null());
    }
    let is_aggregated = wanted.get("aggregationRule").is_some();
    if let Some(fields) = wanted.as_object_mut() {
        fields.retain(|key, _| key != "status" || !resource.has_status);
        match resource.kind.pair() {
            (RBAC, "ClusterRole") if is_aggregated => drop(fields.remove("rules")),
            (RBAC, "Role" | "ClusterRole") => drop(fields.entry("rules").or_insert(json!([]))),
            (RBAC, _) => drop(fields.entry("subjects").or_insert(json!([]))),
            _ => {}
        }
    }
    Ok(Item {
        id,
        origin,
        wanted,
        place: Place::of(&resource.kind, &options.custom_kinds),
        resource,
        uid: RefCell::default(),
    })
}

/// Refuses an object that is given twice, unless both say the same.
fn distinct(found: impl Iterator<Item = Result<Item>>) -> Result<Vec<Item>> {
    let (mut items, mut problems, mut seen) = (Vec::<Item>::new(), Vec::new(), BTreeMap::new());
    for item in found {
        match item.map(|item| (seen.entry(item.key()), item)) {
            Err(problem) => problems.push(problem),
            Ok((Entry::Vacant(slot), item)) => {
                slot.insert(items.len());
                items.push(item);
            }
            Ok((Entry::Occupied(first), item)) if items[*first.get()].wanted != item.wanted => {
                let why = format!("it is also at {}, and differs there", items[*first.get()].origin);
                problems.push(item.blame(Error::new(Code::InvalidManifest, why)));
            }
            Ok(_) => {}
        }
    }
    Error::all(problems).map(|()| items)
}

fn definitions(manifests: &[Manifest]) -> BTreeMap<(String, String), Rc<Resource>> {
    let defined = manifests.iter().flat_map(|manifest| defined_by(&manifest.object));
    defined.map(|resource| ((resource.api_version.clone(), resource.kind.kind.clone()), Rc::new(resource))).collect()
}

/// The objects as a new cluster would name them, and the mistakes that need no server to be seen.
pub fn identify_offline(manifests: Vec<Manifest>, options: &Options) -> Result<Vec<(ObjectRef, Value)>> {
    let defined = definitions(&manifests);
    let guess = |id: ObjectRef| Resource {
        is_namespaced: !id.kind.ends_with("Class") && !GLOBAL_KINDS.split(' ').any(|kind| kind == id.kind),
        kind: GroupKind::new(group_of(&id.api_version), &id.kind),
        api_version: id.api_version,
        plural: String::new(),
        has_status: true,
    };
    let found = manifests.into_iter().map(|manifest| {
        let id = ObjectRef::of(&manifest.object);
        let known = defined.get(&(id.api_version.clone(), id.kind.clone())).cloned();
        item(manifest, known.unwrap_or_else(|| Rc::new(guess(id))), options)
    });
    let mut items = distinct(found)?;
    items.sort_by_key(|item| item.place);
    Ok(items.into_iter().map(|item| (item.id, item.wanted)).collect())
}

impl Session<'_> {
    /// The resources of one API version. There are none if the server does not have it.
    pub async fn discover(&self, api_version: &str) -> Result<Vec<Resource>> {
        if let Some(known) = self.resources.borrow().get(api_version) {
            return Ok(known.clone());
        }
        let unknown =
            |error| Error::from(error).during(format!("cannot ask {} about {api_version}", self.api.server()));
        let list = self.get(&root_of(api_version)).await.map_err(unknown)?;
        let resources = listed_in(api_version, &list.unwrap_or_default());
        self.resources.borrow_mut().insert(api_version.to_owned(), resources.clone());
        Ok(resources)
    }

    pub async fn identify(&self, manifests: Vec<Manifest>) -> Result<Vec<Item>> {
        let mut known = definitions(&manifests);
        let kinds =
            manifests.iter().map(|manifest| ObjectRef::of(&manifest.object)).map(|id| (id.api_version, id.kind));
        let versions: BTreeSet<_> =
            kinds.filter(|kind| !known.contains_key(kind)).map(|(version, _)| version).collect();
        for resources in each(&versions, async |version| self.discover(version).await).await {
            for resource in resources? {
                known.entry((resource.api_version.clone(), resource.kind.kind.clone())).or_insert(Rc::new(resource));
            }
        }
        distinct(manifests.into_iter().map(|manifest| {
            let id = ObjectRef::of(&manifest.object);
            if let Some(resource) = known.get(&(id.api_version.clone(), id.kind.clone())) {
                return item(manifest, resource.clone(), self.options);
            }
            let siblings = known.keys().filter(|(version, _)| *version == id.api_version).map(|(_, kind)| &**kind);
            let hint = match closest(&id.kind, siblings) {
                Some(meant) => format!("did you mean {meant}?"),
                None => "check its apiVersion, or add its CustomResourceDefinition to the manifests".to_owned(),
            };
            let why = format!("the cluster has no such kind in {}", id.api_version);
            Err(blame(&manifest.origin, &id, Error::new(Code::InvalidManifest, why).hint(hint)))
        }))
    }
}
