//! Applying objects as an effect: what the staged apply does, as events.

use std::cell::RefCell;

use serde_json::Value;

use super::{Applied, Event, Objects, Verdict};
use crate::cluster::ObjectRef;
use crate::cluster::apply::{self, Observer, Options, Outcome};
use crate::config::manifest::Manifest;
use crate::error::Result;

/// Reports every object of a user's manifests.
struct Listing<'a>(&'a Objects<'a>);

/// Reports only what changed, as is usual for this program's own objects, and keeps the last of them.
struct Changes<'a>(&'a Objects<'a>, RefCell<Value>);

impl Observer for Listing<'_> {
    fn outcome(&self, id: &ObjectRef, outcome: Outcome) {
        let (result, change, error) = match outcome {
            Outcome::Written { before, after, remark } => {
                let result = if before.is_some() { Verdict::Configured } else { Verdict::Created };
                (result, Some(self.0.change(id, before.as_ref(), &after, &remark)), None)
            }
            Outcome::Unchanged(_) => (Verdict::Unchanged, None, None),
            Outcome::Failed(error) => (Verdict::Failed, None, Some(error)),
            Outcome::Skipped => (Verdict::Skipped, None, None),
        };
        let phase = self.0.effects.phase.clone();
        self.0.effects.emit(Event::Applied(Box::new(Applied { phase, id: id.clone(), result, change, error })));
    }

    fn warning(&self, text: String) {
        self.0.effects.warn(text);
    }
}

impl Observer for Changes<'_> {
    fn outcome(&self, id: &ObjectRef, outcome: Outcome) {
        match outcome {
            Outcome::Written { before, after, remark } => {
                self.0.report(id, before.as_ref(), &after, &remark);
                self.1.replace(after);
            }
            Outcome::Unchanged(live) => {
                self.0.effects.detail(format!("{id} is up to date"));
                self.1.replace(live);
            }
            Outcome::Failed(_) | Outcome::Skipped => {}
        }
    }

    fn warning(&self, text: String) {
        self.0.effects.warn(text);
    }
}

impl Objects<'_> {
    async fn converge(&self, manifests: Vec<Manifest>, options: &Options, observer: &dyn Observer) -> Result<()> {
        if let Some(api) = &self.api {
            return apply::apply(api, manifests, options, self.effects.is_dry(), observer).await;
        }
        for (id, after) in apply::identify_offline(manifests, options)?.into_iter().filter(|_| !self.is_unknown) {
            observer.outcome(&id, Outcome::Written { before: None, after, remark: String::new() });
        }
        Ok(())
    }

    /// Applies a user's manifests, and passes on what the server warns of.
    pub async fn apply(&self, manifests: Vec<Manifest>, options: &Options) -> Result<()> {
        let result = self.converge(manifests, options, &Listing(self)).await;
        self.api.iter().flat_map(|api| api.take_warnings()).for_each(|text| self.effects.warn(text));
        result
    }

    async fn converge_own(&self, wanted: impl IntoIterator<Item = Value>) -> Result<Value> {
        // An admin can bind a role that does not exist yet, so roles need no stage of their own.
        let mut options = Options { custom_kinds: Vec::new(), ..Options::default() };
        options.timeout = self.api.as_ref().map_or(options.timeout, |api| api.patience());
        let changes = Changes(self, RefCell::default());
        self.converge(wanted.into_iter().map(Manifest::from).collect(), &options, &changes).await?;
        Ok(changes.1.take())
    }

    /// Makes the object's fields what `wanted` says, and returns it. One that is already right is not written.
    pub async fn ensure(&self, wanted: &Value) -> Result<Value> {
        let result = self.converge_own([wanted.clone()]).await?;
        Ok(if result.is_null() { wanted.clone() } else { result })
    }

    /// Ensures objects in the order in which they need each other, and otherwise side by side.
    pub async fn ensure_all(&self, wanted: impl IntoIterator<Item = Value>) -> Result<()> {
        self.converge_own(wanted).await.map(drop)
    }
}
