//! The phases of `reset`.

use std::time::Duration;

use super::{cleanup, etcd_members};
use crate::config::Component;
use crate::engine::resolve::reset::ResetSpec;
use crate::engine::{Action, Context, Phase};
use crate::error::Result;
use crate::host::{Processes, files, sandbox};

/// Stops a sandbox's programs and removes its files. Anything else in its folder stays.
async fn remove_sandbox(cx: &Context<ResetSpec>) -> Result<()> {
    let root = &cx.layout().kubeconfigs;
    sandbox::stored_ports(root)?;
    let processes = Processes::new(root);
    for component in Component::ALL.into_iter().rev().filter(|component| processes.running_since(*component).is_some())
    {
        // Their data is about to go, so there is nothing to shut down gracefully for.
        cx.act(Action::Stopped, component, "", processes.stop(component, Duration::ZERO)).await?;
    }
    let (ours, all) = (sandbox::entries(root)?, files::list(root)?);
    for entry in &ours {
        cx.remove(entry, "").await?;
    }
    match all.len() - ours.len() {
        0 if !ours.is_empty() => cx.remove(root, "").await?,
        0 => {}
        others => cx.note(format!("Kept {}, which holds {others} other entries", root.display())),
    }
    Ok(())
}

pub fn sandbox_phases() -> Vec<Phase<ResetSpec>> {
    let of_nodes = phases().into_iter().filter(|phase| !phase.help.is_empty() && phase.name != "cleanup-node");
    let skipped = of_nodes.map(|phase| Phase::group(phase.name, phase.help));
    skipped.chain([Phase::new("cleanup-node", "Stop the sandbox and remove its files", remove_sandbox)]).collect()
}

/// All that can refuse comes first, then what can be undone, and deletion last.
pub fn phases() -> Vec<Phase<ResetSpec>> {
    vec![
        Phase::new("preflight", "Ask, and check that the node can be reset", cleanup::preflight),
        Phase::group("remove-etcd-member", "Take this node out of etcd, and delete its etcd data"),
        Phase::new("remove-etcd-member/leave", "", etcd_members::leave).after(["preflight"]),
        Phase::new("remove-etcd-member/data", "", cleanup::delete_etcd_data).after(["cleanup-node/stop"]),
        Phase::group("cleanup-node", "Stop the kubelet and the pods, and delete the node's files"),
        Phase::new("cleanup-node/stop", "", cleanup::stop)
            .after(["remove-etcd-member/leave"])
            .unless(cleanup::check_mounts),
        Phase::new("cleanup-node/files", "", cleanup::delete_files).after(["remove-etcd-member"]),
    ]
}
