//! Waiting until objects are ready, or one has failed.

use std::cell::RefCell;
use std::time::Duration;

use super::catalog::Item;
use super::session::{Session, each};
use crate::cluster::readiness;
use crate::error::{Error, Result};
use crate::render::items;
use crate::retry::Patience;

/// How long a controller is given to write a first status for a new custom resource. Many never do.
const FIRST_STATUS: Duration = Duration::from_secs(5);

impl Session<'_> {
    fn awaits_first_status(&self, item: &Item, live: &serde_json::Value) -> bool {
        let is_new = self.written.borrow().get(&item.key()).is_some_and(|time| time.elapsed() < FIRST_STATUS);
        is_new && item.resource.has_status && live.get("status").is_none()
    }

    /// A Job may be set to delete itself as soon as it ends. Its events then say how.
    async fn last_word(&self, job: &Item) -> Result<()> {
        let path = format!(
            "/api/v1/namespaces/{}/events?fieldSelector=involvedObject.uid%3D{}",
            job.id.namespace.as_deref().unwrap_or_default(),
            job.uid.borrow()
        );
        let events = self
            .get(&path)
            .await
            .map_err(|error| readiness::failed(format!("it has gone, and how it ended cannot be read: {error}")))?
            .unwrap_or_default();
        let said = |reasons: &[&str]| {
            items(&events["items"]).iter().find(|event| reasons.iter().any(|reason| event["reason"] == *reason))
        };
        match (
            said(&["Completed"]),
            said(&[
                "BackoffLimitExceeded",
                "DeadlineExceeded",
                "PodFailurePolicy",
                "FailedIndexes",
                "MaxFailedIndexesExceeded",
            ]),
        ) {
            (Some(_), _) => Ok(()),
            (None, Some(event)) => Err(readiness::failed(readiness::words(event, ""))),
            (None, None) => Err(Error::pending("it has gone, and no event says how it ended")),
        }
    }

    pub async fn wait_until_ready(&self, items: Vec<&Item>) -> Result<()> {
        let pending = RefCell::new(items);
        pending.borrow_mut().retain(|_| !self.dry_run);
        let round = || async {
            let items = pending.take();
            let states = each(items.iter().zip(self.read(&items).await), async |(item, live)| {
                let state = match live {
                    Ok(Some(live)) if self.awaits_first_status(item, &live) => {
                        Err(Error::pending("it has no status yet"))
                    }
                    Ok(Some(live)) => readiness::judge(&live),
                    Ok(None) if item.is(("batch", "Job")) => self.last_word(item).await,
                    Ok(None) => Err(readiness::failed("it has been deleted")),
                    Err(error) => Err(error.finally()),
                };
                state.err().map(|error| (*item, error))
            })
            .await
            .into_iter()
            .flatten();
            let (waiting, failed): (Vec<_>, Vec<_>) = states.partition(|(_, error)| error.is_transient());
            Error::all(failed.into_iter().map(|(item, error)| item.blame(error)))?;
            pending.replace(waiting.iter().map(|(item, _)| *item).collect());
            Error::all(waiting.into_iter().map(|(item, error)| item.blame(error))).map_err(Error::transient)
        };
        let interval = Duration::from_millis(if pending.borrow().len() < 20 { 100 } else { 500 });
        let timeout = crate::config::GoDuration(self.options.timeout);
        let late = |error: Error| {
            if error.is_transient() { error.during(format!("not ready after {timeout}")) } else { error }
        };
        Patience { interval, timeout: timeout.0 }.retry(round).await.map_err(late)
    }
}
