//! The cluster's objects as effects.

use std::path::Path;
use std::time::Duration;

use kube::api::ListParams;
use serde_json::Value;

use super::{Action, Change, Context, Effects, Event, diff};
use crate::cluster::{Api, ObjectRef, Route, admin_binding};
use crate::config::GoDuration;
use crate::config::kubeconfig::Kubeconfig;
use crate::error::{Code, Error, Result};
use crate::render::{meaning, rbac};
use crate::retry::Patience;

/// The binding is made for whichever phase needs it first, so it is reported under a name of its own.
const BINDING_PHASE: &str = "admin-binding";

pub struct Objects<'a> {
    pub(super) effects: &'a Effects,
    /// Nothing in a dry run with no server to ask: the cluster is then taken to be empty.
    pub(super) api: Option<Api>,
    /// There is a cluster, but a dry run cannot ask it, and so cannot say what would change in it.
    pub(super) is_unknown: bool,
}

impl Effects {
    /// A client for a kubeconfig file that has to exist.
    pub fn client(&self, path: &Path, route: Route) -> Result<Api> {
        let missing = || Error::new(Code::BadKubeconfig, format!("{} is missing", path.display()));
        Api::from_file(path, route, |file| self.read(file))?.ok_or_else(missing)
    }

    /// A client for a kubeconfig whose files have been read in. It retries for a minute.
    pub fn connect(&self, kubeconfig: &Kubeconfig) -> Result<Api> {
        let unusable = |why| Error::new(Code::BadKubeconfig, format!("cannot connect to {}: {why}", kubeconfig.server));
        Ok(Api::connect(kubeconfig, Route::AsWritten).map_err(unusable)?.patient_for(Duration::from_secs(60)))
    }

    pub fn objects(&self, api: Option<Api>) -> Objects<'_> {
        Objects { effects: self, api, is_unknown: false }
    }
}

impl Context {
    /// Waits until this node's API server says that it is ready. Returns false where a dry run cannot.
    pub async fn api_server_ready(&self, timeout: GoDuration) -> Result<bool> {
        let url = self.spec().api_url();
        let remake = |error: Error| error.hint("make it with `bootstrap init phase kubeconfig admin`");
        let api = self.client(&self.layout().kubeconfig("admin"), Route::Local(&url)).map_err(remake)?;
        let probe = async || api.fetch("/readyz").await.map_err(Error::pending);
        Ok(self.wait(format!("the API server at {url}"), timeout, probe).await?.is_some())
    }

    async fn connect_as_admin(&self) -> Result<Option<Api>> {
        let (spec, layout) = (self.spec(), self.layout());
        let (timeout, url) = (spec.init().timeouts.api_call, spec.api_url());
        if let Some(path) = &spec.options.kubeconfig {
            return Ok(Some(self.client(path, Route::AsWritten)?.patient_for(timeout.0)));
        }
        let created =
            || self.emit(Event::Changed(self.change(ObjectRef::of(&rbac::admin_binding()), Action::Created, "")));
        // A server that is still loading its RBAC rules refuses admin.conf, which would look like revocation.
        if !self.api_server_ready(timeout).await? {
            match spec.running {
                Some(_) => {
                    self.warn("the API server is not running, so changes to the cluster's objects cannot be listed")
                }
                None if spec.join.is_none() => created(),
                None => {}
            }
            return Ok(None);
        }
        let request = admin_binding::Request {
            admin: &layout.kubeconfig("admin"),
            super_admin: &layout.kubeconfig("super-admin"),
            open: &|path| Api::from_file(path, Route::Local(&url), |file| self.read(file)),
            patience: Patience { interval: Duration::from_millis(25), timeout: timeout.0 },
            dry_run: self.is_dry(),
        };
        let outcome = request.ensure().await?;
        outcome.created.then(created);
        Ok(Some(outcome.client.patient_for(timeout.0)))
    }

    /// The cluster, through this node's API server, once admin.conf has its rights there.
    pub async fn cluster(&self) -> Result<Objects<'_>> {
        let api =
            self.run.admin.get_or_try_init(async || self.in_phase(BINDING_PHASE).connect_as_admin().await).await?;
        Ok(Objects { is_unknown: api.is_none() && self.spec().running.is_some(), ..self.objects(api.clone()) })
    }
}

impl Objects<'_> {
    pub async fn get(&self, id: &ObjectRef) -> Result<Option<Value>> {
        let planned = self.effects.run.plan.as_ref().and_then(|plan| plan.borrow().objects.get(id).cloned());
        match (planned, &self.api) {
            (None, Some(api)) => api.get(id).await,
            (planned, _) => Ok(planned),
        }
    }

    /// The objects of `collection`'s kind and namespace with this `type`, as Secrets have.
    pub async fn of_type(&self, collection: &ObjectRef, kind: &str) -> Result<Vec<Value>> {
        let mut found = match &self.api {
            Some(api) => api.list(collection, &ListParams::default().fields(&format!("type={kind}"))).await?,
            None => Vec::new(),
        };
        if let Some(plan) = &self.effects.run.plan {
            for planned in plan.borrow().objects.values().filter(|object| object["type"] == kind) {
                found.retain(|object| object["metadata"]["name"] != planned["metadata"]["name"]);
                found.push(planned.clone());
            }
        }
        Ok(found)
    }

    /// A ConfigMap of YAML documents, unless the cluster's says the same in some other spelling.
    pub async fn unless_stored(&self, wanted: Value) -> Result<Option<Value>> {
        let live = self.get(&ObjectRef::of(&wanted)).await?;
        Ok((!live.is_some_and(|live| meaning::has_same_documents(&live, &wanted))).then_some(wanted))
    }

    /// The objects of `collection`'s kind and namespace that a label selector picks.
    pub async fn labelled(&self, collection: &ObjectRef, selector: &str) -> Result<Vec<Value>> {
        let Some(api) = &self.api else { return Ok(Vec::new()) };
        api.list(collection, &ListParams::default().labels(selector)).await
    }

    /// The objects of `id`'s kind and name, in every namespace.
    pub async fn named(&self, id: &ObjectRef) -> Result<Vec<Value>> {
        let Some(api) = &self.api else { return Ok(Vec::new()) };
        api.list(id, &ListParams::default().fields(&format!("metadata.name={}", id.name))).await
    }

    /// Every object of `collection`'s kind and namespace.
    pub async fn names(&self, collection: &ObjectRef) -> Result<Vec<ObjectRef>> {
        let Some(api) = &self.api else { return Ok(Vec::new()) };
        api.names(collection).await
    }

    /// An empty patch, on which the server writes an object again if it is stored in an outdated way.
    pub async fn store_again(&self, id: &ObjectRef) -> Result<()> {
        let Some(api) = &self.api else { return Ok(()) };
        api.patch(id, &serde_json::json!({}), self.effects.is_dry()).await.map(drop)
    }

    pub(super) fn change(&self, id: &ObjectRef, old: Option<&Value>, new: &Value, reason: &str) -> Change {
        let mut change = self.effects.change(id, if old.is_some() { Action::Updated } else { Action::Created }, reason);
        change.diff = (old.is_some() || self.effects.is_dry()).then(|| diff::of_objects(old, new));
        change
    }

    pub(super) fn report(&self, id: &ObjectRef, old: Option<&Value>, new: &Value, reason: &str) {
        if self.is_unknown {
            return;
        }
        if let Some(plan) = &self.effects.run.plan {
            plan.borrow_mut().objects.insert(id.clone(), new.clone());
        }
        self.effects.emit(Event::Changed(self.change(id, old, new, reason)));
    }

    /// Returns whether there was such an object.
    pub async fn delete(&self, id: &ObjectRef) -> Result<bool> {
        let Some(api) = &self.api else { return Ok(false) };
        let existed = api.delete(id, self.effects.is_dry()).await?;
        if existed {
            self.effects.emit(Event::Changed(self.effects.change(id, Action::Deleted, "")));
        }
        Ok(existed)
    }

    /// Changes part of an object that others write too, waiting for it to appear. `edit` gives a merge patch.
    pub async fn amend(
        &self,
        id: &ObjectRef,
        timeout: GoDuration,
        reason: &str,
        edit: impl Fn(&Value) -> Value,
    ) -> Result<()> {
        let patched = |live: &Value| {
            let mut result = live.clone();
            json_patch::merge(&mut result, &edit(live));
            result
        };
        let attempt = async || {
            let live = self.get(id).await?.ok_or_else(|| Error::pending("it does not exist"))?;
            let result = patched(&live);
            if let Some(api) = self.api.as_ref().filter(|_| result != live && !self.effects.is_dry()) {
                let mut patch = edit(&live);
                patch["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
                api.patch(id, &patch, false).await?.ok_or_else(|| Error::pending("others keep changing it"))?;
            }
            Ok((live, result))
        };
        let blank = serde_json::json!({});
        let (live, result) =
            self.effects.wait(id, timeout, attempt).await?.unwrap_or_else(|| (blank.clone(), patched(&blank)));
        if result != live {
            self.report(id, Some(&live), &result, reason);
        }
        Ok(())
    }
}
