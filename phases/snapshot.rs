//! Saving etcd's data to a file.

use std::path::Path;

use super::etcd_access;
use crate::engine::{Action, Effects};
use crate::error::{Code, Error, Result};
use crate::host::{etcd_data, files};

/// Replaces the file only with a whole snapshot, from a member that a majority agrees with.
pub async fn save(cx: &Effects, path: &Path) -> Result<()> {
    let etcd = etcd_access::connect(cx, &cx.layout().kubeconfig("admin")).await?;
    let membership = etcd.members().await.map_err(Error::finally)?;
    let download = async {
        let mut file = files::Replacement::begin(path, 0o600)?;
        membership.snapshot(|part| file.write(part)).await?;
        let damaged = |why| Error::new(Code::EtcdFailed, format!("etcd's snapshot is unusable: {why}"));
        etcd_data::check_snapshot(file.draft()).map_err(damaged)?;
        file.finish()
    };
    let action = if cx.exists(path) { Action::Updated } else { Action::Created };
    cx.act(action, path.display(), "a snapshot of etcd", download).await
}
