//! Replacing an object whose immutable fields changed. Nothing is deleted unless its successor would be accepted.

use http::Method;
use serde_json::{Value, json};

use super::catalog::{Item, Resource};
use super::session::Session;
use super::stages::{DEFINITION, RBAC};
use crate::cluster::ApiError;
use crate::error::{Code, Error, Result};
use crate::render::items;
use crate::retry::Patience;

/// Deleting one of these deletes data that no manifest holds.
const NEVER: [(&str, &str); 4] =
    [DEFINITION, ("", "Namespace"), ("", "PersistentVolume"), ("", "PersistentVolumeClaim")];

fn is_subject(subject: &Value, user: &Value, home: &Value) -> bool {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    match subject["kind"].as_str() {
        Some("Group") => items(&user["groups"]).contains(&subject["name"]),
        Some("ServiceAccount") => {
            let namespace = text(subject.get("namespace").unwrap_or(home));
            user["username"] == format!("system:serviceaccount:{namespace}:{}", text(&subject["name"]))
        }
        _ => user["username"] == subject["name"],
    }
}

impl Session<'_> {
    /// Whether the user may owe the right to make a binding again to that very binding.
    async fn gives_own_rights(&self, item: &Item, live: &Value) -> Result<bool> {
        let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
        let user = self.send(Method::POST, path, Some(&json!({}))).await?["status"]["userInfo"].take();
        let is_bound =
            items(&live["subjects"]).iter().any(|subject| is_subject(subject, &user, &live["metadata"]["namespace"]));
        if !is_bound || items(&user["groups"]).contains(&json!("system:masters")) {
            return Ok(false);
        }
        let is_local = live["roleRef"]["kind"] == "Role";
        let roles = Resource {
            plural: if is_local { "roles" } else { "clusterroles" }.to_owned(),
            ..Resource::clone(&item.resource)
        };
        let path = roles.path_of(
            item.id.namespace.as_deref().filter(|_| is_local),
            live["roleRef"]["name"].as_str().unwrap_or_default(),
        );
        let is_about_roles = |rule: &Value| items(&rule["apiGroups"]).iter().any(|group| group == RBAC || group == "*");
        let writes = |rule: &Value| {
            items(&rule["verbs"]).iter().any(|verb| !["get", "list", "watch"].iter().any(|read| verb == read))
        };
        Ok(match self.get(&path).await {
            Ok(role) => {
                items(&role.unwrap_or_default()["rules"]).iter().any(|rule| is_about_roles(rule) && writes(rule))
            }
            Err(_) => true,
        })
    }

    /// Refuses unless the object may be deleted and made again. Returns the reason to report.
    pub async fn check_recreation(&self, item: &Item, live: &Value, refusal: &ApiError) -> Result<String> {
        let refuse = |hint: &str| Err(Error::new(Code::ImmutableField, refusal).hint(hint));
        let is_binding = item.resource.kind.group == RBAC;
        if NEVER.iter().any(|kind| item.is(*kind)) {
            return refuse(
                "replacing it would delete data, so even --force does not; delete it yourself if that is meant",
            );
        } else if !is_binding && !self.options.force {
            return refuse("--force deletes the object and creates it again");
        } else if is_binding && self.gives_own_rights(item, live).await? {
            return refuse(
                "you could not create this binding again once it is deleted; apply it as a user whom it does not bind",
            );
        }
        let unfit = |error| self.explain(item, error, &[]).during("it has to be created again, which would fail");
        self.send(Method::DELETE, &format!("{}?dryRun=All", item.path()), None).await.map_err(unfit)?;
        // Everything else is judged before the server looks whether the name is free.
        let path = format!("{}?dryRun=All&fieldValidation=Strict", item.collection());
        match self.send(Method::POST, &path, Some(&item.wanted)).await {
            Err(error) if !error.is(|status| status.is_already_exists()) && self.excuse(item, &error).is_none() => {
                Err(unfit(error))
            }
            _ if is_binding => Ok("recreated, because a roleRef cannot change".to_owned()),
            _ => Ok("recreated, because an immutable field changed".to_owned()),
        }
    }

    /// Returns once the object that was checked has gone. One that has taken its place since is left.
    pub async fn delete(&self, item: &Item, live: &Value) -> Result<()> {
        let (path, uid) = (item.path(), &live["metadata"]["uid"]);
        let options = json!({"preconditions": {"uid": uid}, "propagationPolicy": "Background"});
        let answer = self.send(Method::DELETE, &path, Some(&options)).await;
        crate::cluster::api::absent_if(answer, |status| matches!(status.code, 404 | 409))?;
        let gone = || async {
            match self.get(&path).await?.filter(|object| object["metadata"]["uid"] == *uid) {
                Some(object) => Err(Error::pending(format!(
                    "it is still being deleted; finalizers: {}",
                    object["metadata"]["finalizers"]
                ))),
                None => Ok(()),
            }
        };
        Patience::up_to(self.options.timeout).retry(gone).await
    }
}
