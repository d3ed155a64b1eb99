//! Waiting until objects are ready, or one has failed.

use std::cell::RefCell;
use std::time::Duration;

use super::catalog::Item;
use super::session::Session;
use crate::cluster::readiness;
use crate::error::{Error, Result};
use crate::retry::Patience;

/// How long a controller is given to write a first status for a new custom resource. Many never do.
const FIRST_STATUS: Duration = Duration::from_secs(5);

impl Session<'_> {
    fn awaits_first_status(&self, item: &Item, live: &serde_json::Value) -> bool {
        let is_new = self.written.borrow().get(&item.key()).is_some_and(|time| time.elapsed() < FIRST_STATUS);
        is_new && item.resource.has_status && live.get("status").is_none()
    }

    pub async fn wait_until_ready(&self, items: Vec<&Item>) -> Result<()> {
        let pending = RefCell::new(items);
        pending.borrow_mut().retain(|_| !self.dry_run);
        let round = || async {
            let items = pending.take();
            let states = items.iter().zip(self.read(&items).await).filter_map(|(item, live)| {
                let state = match live {
                    Ok(Some(live)) if self.awaits_first_status(item, &live) => {
                        Err(Error::pending("it has no status yet"))
                    }
                    Ok(Some(live)) => readiness::judge(&live),
                    // A finished Job may be set to delete itself.
                    Ok(None) if item.wanted["spec"].get("ttlSecondsAfterFinished").is_some() => Ok(()),
                    Ok(None) => Err(readiness::failed("it has been deleted")),
                    Err(error) => Err(error.finally()),
                };
                state.err().map(|error| (*item, error))
            });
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
