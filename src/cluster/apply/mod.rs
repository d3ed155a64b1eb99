//! Server-side apply in stages, for users' manifests and this program's own objects alike.
//!
//! Each stage is read, checked by the server, and only then written. A stage in which anything fails is the last.

mod catalog;
mod check;
mod fields;
mod handover;
mod live;
mod owners;
mod recreate;
mod refusal;
mod session;
mod stages;
mod wait;
mod write;

use std::time::Duration;

use serde_json::Value;

use self::catalog::Item;
pub use self::catalog::identify_offline;
pub use self::check::essence;
use self::check::{Plan, Step};
pub use self::handover::LAST_APPLIED;
use self::session::{Session, each};
pub use self::stages::GroupKind;
use super::{Api, ObjectRef};
use crate::config::manifest::Manifest;
use crate::error::{Code, Error, Result};

#[derive(Clone, Debug)]
pub struct Options {
    /// For objects that need a namespace and name none.
    pub namespace: String,
    /// An object that names another namespace is then a mistake.
    pub namespace_is_required: bool,
    pub custom_kinds: Vec<GroupKind>,
    /// Delete and create an object whose immutable fields changed.
    pub force: bool,
    pub wait: bool,
    /// For each wait, and for a server that asks to be left alone.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            namespace: "default".to_owned(),
            namespace_is_required: false,
            custom_kinds: vec![GroupKind::new(stages::RBAC, "Role")],
            force: false,
            wait: false,
            timeout: Duration::from_secs(300),
        }
    }
}

/// What became of an object, or would in a dry run.
pub enum Outcome {
    /// There is no `before` if it was created.
    Written {
        before: Option<Value>,
        after: Value,
        remark: String,
    },
    Unchanged(Value),
    Failed(Error),
    /// Another object's failure stopped the run before this one was written.
    Skipped,
}

/// Is told of each object once.
pub trait Observer {
    fn outcome(&self, id: &ObjectRef, outcome: Outcome);
    fn warning(&self, text: String);
}

/// Checks one stage and writes it. Returns whether the next may follow.
async fn run_stage(session: &Session<'_>, stage: &[&Item], failures: &mut Vec<Error>) -> bool {
    let live = session.read(stage).await;
    let plans = each(stage.iter().zip(live), async |(item, live)| session.check(item, live?).await).await;
    // Nothing can mend a terminating namespace, so it holds up nothing else.
    let blocks = |error: &Error| error.code != Code::NamespaceTerminating;
    let is_stopped = plans.iter().any(|plan| plan.as_ref().is_err_and(blocks));
    let mut pending = stage.iter().copied().zip(plans).peekable();
    let mut has_failed = false;
    while let Some((first, _)) = pending.peek() {
        let place = first.place;
        let rank = std::iter::from_fn(|| pending.next_if(|(item, _)| item.place == place));
        // A webhook whose server could not be written would refuse the run that mends that.
        let is_stopped = is_stopped || (has_failed && place.intercepts());
        let settle = async |(item, plan): (&Item, Result<Plan>)| {
            let outcome = match plan {
                Ok(Plan { step: Step::Keep, live, .. }) => Outcome::Unchanged(live.unwrap_or_default()),
                Ok(_) if is_stopped => Outcome::Skipped,
                Ok(plan) => session.write(item, plan).await.unwrap_or_else(|error| Outcome::Failed(item.blame(error))),
                Err(error) => Outcome::Failed(item.blame(error)),
            };
            let failure = if let Outcome::Failed(error) = &outcome { Some(error.clone()) } else { None };
            session.observer.outcome(&item.id, outcome);
            failure
        };
        for error in each(rank, settle).await.into_iter().flatten() {
            has_failed |= blocks(&error);
            failures.push(error);
        }
    }
    !is_stopped && !has_failed
}

/// Makes the cluster hold the manifests' objects. Fails with every error of the stage that stopped it.
pub async fn apply(
    api: &Api,
    manifests: Vec<Manifest>,
    options: &Options,
    dry_run: bool,
    observer: &dyn Observer,
) -> Result<()> {
    let session = Session::new(api, options, dry_run, observer);
    let mut items = session.identify(manifests).await?;
    items.sort_by_key(|item| item.place);
    session.learn(&items);
    let (items, mut failures, mut goes_on) = (Vec::from_iter(&items), Vec::new(), true);
    for stage in items.chunk_by(|one, other| one.place.stage == other.place.stage) {
        if !goes_on {
            stage.iter().for_each(|item| observer.outcome(&item.id, Outcome::Skipped));
            continue;
        }
        goes_on = run_stage(&session, stage, &mut failures).await;
        let definitions: Vec<_> = stage.iter().copied().filter(|item| item.is(stages::DEFINITION)).collect();
        if goes_on && let Err(error) = session.wait_until_ready(definitions).await {
            failures.push(error);
            goes_on = false;
        }
    }
    Error::all(failures)?;
    if options.wait { session.wait_until_ready(items).await } else { Ok(()) }
}

#[cfg(test)]
mod tests;
