//! Saving etcd's data to a file.

use std::path::Path;

use super::etcd_access;
use crate::engine::{Action, Effects};
use crate::error::{Code, Error, Result};
use crate::host::{Lock, etcd_data, files};

/// Replaces the file only with a whole snapshot.
pub async fn save(cx: &Effects, path: &Path) -> Result<()> {
    if cx.exists(path)
        && !etcd_data::is_database(path)
        && path.metadata().is_ok_and(|entry| !entry.is_file() || entry.len() > 0)
    {
        return Err(Error::new(Code::FileAccess, format!("{} exists, and is not a snapshot", path.display()))
            .hint("name another file"));
    }
    if cx.layout().etcd_data.as_ref().is_some_and(|data| path.canonicalize().is_ok_and(|real| real.starts_with(data))) {
        return Err(
            Error::new(Code::FileAccess, format!("{} is etcd's own data", path.display())).hint("name another file")
        );
    }
    let etcd = etcd_access::connect(cx, &cx.layout().kubeconfig("admin")).await?;
    let membership = match etcd.members().await {
        Ok(agreed) => agreed,
        Err(_) => {
            let known = etcd.members_as_last_known().await.map_err(Error::finally)?;
            cx.warn("etcd has no quorum, so the snapshot may lack the last changes that other members have");
            known
        }
    };
    // Two runs would share one temporary file.
    let _lock = Lock::take(Some(path), false)?;
    let download = async {
        let mut file = files::Replacement::begin(path, 0o600)?;
        membership.snapshot(|part| file.write(part)).await?;
        let damaged = |why| Error::new(Code::EtcdFailed, format!("etcd's snapshot is unusable: {why}"));
        etcd_data::check_snapshot(file.draft(), &[]).map_err(damaged)?;
        file.finish()
    };
    let action = if cx.exists(path) { Action::Updated } else { Action::Created };
    cx.act(action, path.display(), "a snapshot of etcd", download).await
}
