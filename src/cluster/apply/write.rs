//! Carrying a plan out.

use serde_json::json;
use tokio::time::Instant;

use super::Outcome;
use super::catalog::Item;
use super::check::{Plan, Step, version};
use super::session::Session;
use super::stages::RBAC;
use crate::error::Result;

impl Session<'_> {
    pub async fn write(&self, item: &Item, Plan { step, live, preview, mut remark }: Plan) -> Result<Outcome> {
        let after = if self.dry_run {
            preview.unwrap_or_else(|| item.wanted.clone())
        } else {
            if let Some(live) = &live {
                // Left on a role, another's aggregation rule would replace the rules again at once.
                let is_stray = live.get("aggregationRule").is_some() && item.wanted.get("aggregationRule").is_none();
                if step == Step::Recreate {
                    self.delete(item, live).await?;
                } else if step == Step::TakeOver {
                    self.take_over(item).await?;
                }
                if step != Step::Recreate && is_stray && item.is((RBAC, "ClusterRole")) {
                    self.api.patch(&item.id, &json!({"aggregationRule": null}), false).await?;
                }
            }
            if step == Step::Apply {
                remark.clear();
            }
            self.send_apply(item, false).await.map_err(|error| self.explain(item, error, &[]))?
        };
        if !self.dry_run && live.as_ref().is_some_and(|live| version(live) == version(&after)) {
            return Ok(Outcome::Unchanged(after));
        }
        item.note(&after);
        self.written.borrow_mut().insert(item.key(), Instant::now());
        Ok(Outcome::Written { before: live, after, remark })
    }
}
