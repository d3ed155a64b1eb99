//! The rights that the `OwnerReferencesPermissionEnforcement` admission plugin asks for.

use http::Method;
use serde_json::{Value, json};

use super::catalog::{Item, Resource};
use super::fields;
use super::session::Session;
use crate::error::Result;
use crate::render::items;

fn references(object: &Value) -> &[Value] {
    items(&object["metadata"]["ownerReferences"])
}

/// Whether applying would add, change, remove or reorder a reference.
fn changes_references(wanted: &[Value], live: &Value) -> bool {
    let is_wanted = |reference: &Value| wanted.iter().any(|other| other["uid"] == reference["uid"]);
    let affected =
        references(live).iter().filter(|present| is_wanted(present) || fields::is_only_our_reference(live, present));
    !affected.eq(wanted)
}

impl Session<'_> {
    /// Describes a right, unless the user has it.
    async fn unless_allowed(
        &self,
        (verb, resource, part): (&str, &Resource, &str),
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<String>> {
        let (group, plural, namespace) =
            (&resource.kind.group, &resource.plural, namespace.filter(|_| resource.is_namespaced));
        let asked = json!({"verb": verb, "group": group, "resource": plural, "subresource": part, "namespace": namespace, "name": name});
        let known = self.rights.borrow().get(&asked.to_string()).copied();
        let allowed = match known {
            Some(allowed) => allowed,
            None => {
                let review = json!({"spec": {"resourceAttributes": asked}});
                let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
                self.send(Method::POST, path, Some(&review)).await?["status"]["allowed"] == true
            }
        };
        self.rights.borrow_mut().insert(asked.to_string(), allowed);
        let dotted = |mark, text: &str| if text.is_empty() { String::new() } else { format!("{mark}{text}") };
        Ok((!allowed).then(|| format!("`{verb}` on {plural}{}{}", dotted('.', group), dotted('/', part))))
    }

    /// Each right that the user lacks for giving the object its owner references, as a sentence.
    pub async fn lacking_rights(&self, item: &Item, live: Option<&Value>) -> Result<Vec<String>> {
        let (wanted, namespace, mut lacking) = (references(&item.wanted), item.id.namespace.as_deref(), Vec::new());
        if live.is_some_and(|live| changes_references(wanted, live)) {
            let right = self.unless_allowed(("delete", &item.resource, ""), namespace, &item.id.name).await?;
            lacking.extend(right.map(|right| format!("changing its owner references needs {right}")));
        }
        let blocks = |reference: &&Value| reference["blockOwnerDeletion"] == true;
        let blocked: Vec<_> = live.map(references).unwrap_or_default().iter().filter(blocks).collect();
        for reference in wanted.iter().filter(blocks).filter(|new| blocked.iter().all(|old| old["uid"] != new["uid"])) {
            let text = |key: &str| reference[key].as_str().unwrap_or_default();
            let resources = self.discover(text("apiVersion")).await?;
            // The server's own message says that it does not know the kind.
            let Some(owner) = resources.iter().find(|resource| resource.kind.kind == text("kind")) else { continue };
            let right = self.unless_allowed(("update", owner, "finalizers"), namespace, text("name")).await?;
            lacking.extend(
                right.map(|right| format!("blockOwnerDeletion for {} {} needs {right}", text("kind"), text("name"))),
            );
        }
        Ok(lacking)
    }
}
