//! Replacing an object whose immutable fields changed. Nothing is deleted unless its successor would be accepted.

use http::Method;
use serde_json::{Value, json};

use super::catalog::{Item, Resource};
use super::session::{Answer, Session};
use super::stages::{DEFINITION, RBAC};
use crate::cluster::ApiError;
use crate::cluster::api::{JSON, absent_if};
use crate::error::{Code, Error, Result};
use crate::render::items;
use crate::retry::Patience;
use kube::core::Status;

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
        let takes_claims = live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete";
        if takes_claims || NEVER.iter().any(|kind| item.is(*kind)) {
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
        let deletion = self.send(Method::DELETE, &format!("{}?dryRun=All", item.path()), None).await;
        deletion.map_err(|error| self.unfit(item, error))?;
        match self.try_successor(item).await {
            Err(error) if self.excuse(item, &error).is_none() => Err(self.unfit(item, error)),
            _ if is_binding => Ok("recreated, because a roleRef cannot change".to_owned()),
            _ => Ok("recreated, because an immutable field changed".to_owned()),
        }
    }

    fn unfit(&self, item: &Item, error: ApiError) -> Error {
        self.explain(item, error, &[]).during("it has to be created again, which would fail")
    }

    /// Everything else is judged before the server looks whether the name is free.
    async fn try_successor(&self, item: &Item) -> Answer<()> {
        let path = format!("{}?dryRun=All&fieldValidation=Strict", item.collection());
        let is_passing = |error: &ApiError| !error.is(Status::is_already_exists) && self.is_passing(item, error);
        let answer = self.send_despite((Method::POST, &path, Some((JSON, &item.wanted))), is_passing).await;
        absent_if(answer, Status::is_already_exists).map(drop)
    }

    /// Returns once the object that was checked has gone. One that has taken its place since is left.
    pub async fn delete(&self, item: &Item, live: &Value) -> Result<()> {
        // What the successor needs has been written since the check.
        self.try_successor(item).await.map_err(|error| self.unfit(item, error))?;
        let (path, uid) = (item.path(), &live["metadata"]["uid"]);
        let options = json!({"preconditions": {"uid": uid}, "propagationPolicy": "Background"});
        let answer = self.send(Method::DELETE, &path, Some(&options)).await;
        absent_if(answer, |status| matches!(status.code, 404 | 409))?;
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
