//! Gives admin.conf its rights.
//!
//! admin.conf is in the group `kubeadm:cluster-admins`, which has rights only through the binding of that
//! name and so can be revoked. super-admin.conf is in `system:masters`, which cannot, so it is used for
//! nothing but creating that binding, and only after admin.conf has been refused.

use std::cell::Cell;
use std::path::Path;

use kube::core::Status;
use serde_json::{Value, json};

use super::{Api, ApiError, ObjectRef};
use crate::error::{Code, Error, Result};
use crate::render::items;
use crate::render::rbac::{CLUSTER_ADMINS, admin_binding};
use crate::retry::Patience;

pub struct Request<'a> {
    pub admin: &'a Path,
    pub super_admin: &'a Path,
    /// Makes a client from a kubeconfig file, or nothing if the file is missing.
    pub open: &'a dyn Fn(&Path) -> Result<Option<Api>>,
    pub patience: Patience,
    pub dry_run: bool,
}

pub struct Outcome {
    /// admin.conf's client, whose rights work. Only a dry run that would have had to create the binding as
    /// super-admin gets that client instead, because admin.conf has no rights to plan the rest with.
    pub client: Api,
    pub created: bool,
}

enum Answer {
    Created,
    Exists,
    Forbidden,
}

/// Any failure but a definite answer is worth another try, as the server may still be starting.
fn worth_retrying(error: ApiError) -> Error {
    Error::from(error).transient()
}

impl Request<'_> {
    fn client(&self, path: &Path, phase: &str) -> Result<Api> {
        let remake = format!("make it with `bootstrap init phase kubeconfig {phase}`");
        let missing = || Error::new(Code::BadKubeconfig, format!("{} is missing", path.display()));
        (self.open)(path).and_then(|client| client.ok_or_else(missing)).map_err(|error| error.hint(remake))
    }

    fn failed(path: &Path) -> impl Fn(Error) -> Error {
        move |error| {
            error.during(format!("cannot create the ClusterRoleBinding {CLUSTER_ADMINS} with {}", path.display()))
        }
    }

    async fn create_as_admin(&self, admin: &Api) -> Result<Answer> {
        let attempt = || async {
            match admin.try_create(&admin_binding(), self.dry_run).await {
                Ok(_) => Ok(Answer::Created),
                Err(error) if error.is(Status::is_already_exists) => Ok(Answer::Exists),
                Err(error) if error.is(Status::is_forbidden) && error.retry_after().is_none() => Ok(Answer::Forbidden),
                Err(error) => Err(worth_retrying(error)),
            }
        };
        self.patience.retry(attempt).await.map_err(Self::failed(self.admin))
    }

    async fn create_as_super_admin(&self, super_admin: &Api) -> Result<()> {
        let (binding, reply_lost) = (admin_binding(), Cell::new(false));
        let attempt = || async {
            match super_admin.try_create(&binding, self.dry_run).await {
                Ok(_) => Ok(true),
                Err(error) if error.is(Status::is_already_exists) => Ok(false),
                Err(error) => {
                    reply_lost
                        .set(reply_lost.get() || matches!(error, ApiError::Unanswered(_) | ApiError::Unreachable(_)));
                    Err(worth_retrying(error))
                }
            }
        };
        if self.patience.retry(attempt).await.map_err(Self::failed(self.super_admin))? {
            return Ok(());
        }
        match super_admin.try_get(&ObjectRef::of(&binding)).await {
            // What exists is this run's own create, whose reply never came.
            Ok(Some(live)) if reply_lost.get() && holds(&live) == holds(&binding) => Ok(()),
            live => Err(self.revoked(live)),
        }
    }

    fn revoked(&self, live: Result<Option<Value>, ApiError>) -> Error {
        let state = match &live {
            Ok(Some(binding)) => format!("it binds {}", holds(binding)),
            Ok(None) => "it has just been deleted".to_owned(),
            Err(error) => format!("it could not be read: {error}"),
        };
        let (admin, super_admin) = (self.admin.display(), self.super_admin.display());
        let hint = if matches!(&live, Ok(Some(binding)) if holds(binding) == holds(&admin_binding())) {
            format!(
                "the binding is right, so {admin} is not in that group; remake it with `bootstrap init phase kubeconfig admin`"
            )
        } else {
            format!(
                "it may have been revoked on purpose; to restore it, run `kubectl --kubeconfig {super_admin} \
                 delete clusterrolebinding {CLUSTER_ADMINS}` and then this command again"
            )
        };
        let message = format!("the ClusterRoleBinding {CLUSTER_ADMINS} exists but gives {admin} no rights: {state}");
        Error::new(Code::AdminBindingRevoked, message).hint(hint)
    }

    /// The authorizer learns of a new binding a moment after it is stored.
    async fn wait_for_rights(&self, admin: &Api) -> Result<()> {
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": {"group": "*", "resource": "*", "verb": "*"}},
        });
        let attempt = || async {
            let allowed = admin.try_create(&review, false).await.map_err(worth_retrying)?["status"]["allowed"] == true;
            allowed.then_some(()).ok_or_else(|| Error::pending("the API server still refuses it"))
        };
        let doing = format!(
            "{} has no rights although the ClusterRoleBinding {CLUSTER_ADMINS} was created",
            self.admin.display()
        );
        self.patience.retry(attempt).await.map_err(|error| error.during(doing))
    }

    pub async fn ensure(&self) -> Result<Outcome> {
        let admin = self.client(self.admin, "admin")?;
        match self.create_as_admin(&admin).await? {
            Answer::Created => return Ok(Outcome { client: admin, created: true }),
            Answer::Exists => return Ok(Outcome { client: admin, created: false }),
            Answer::Forbidden => {}
        }
        let why = format!("{} may not create the ClusterRoleBinding {CLUSTER_ADMINS}", self.admin.display());
        let super_admin = self.client(self.super_admin, "super-admin").map_err(|error| error.during(why))?;
        self.create_as_super_admin(&super_admin).await?;
        if self.dry_run {
            return Ok(Outcome { client: super_admin, created: true });
        }
        self.wait_for_rights(&admin).await?;
        Ok(Outcome { client: admin, created: true })
    }
}

/// A binding's subjects and role, in words.
pub fn holds(binding: &Value) -> String {
    let named = |value: &Value| {
        format!("{} {}", value["kind"].as_str().unwrap_or_default(), value["name"].as_str().unwrap_or_default())
    };
    let subjects: Vec<_> = items(&binding["subjects"]).iter().map(named).collect();
    format!(
        "{} to {}",
        if subjects.is_empty() { "nobody".to_owned() } else { subjects.join(", ") },
        named(&binding["roleRef"])
    )
}

#[cfg(test)]
mod tests;
