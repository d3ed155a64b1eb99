//! The phases of `reset`.

use std::path::PathBuf;
use std::time::Duration;

use crate::config::Component;
use crate::engine::{Action, Context, Phase};
use crate::error::Result;
use crate::host::{Processes, files, sandbox};

/// Stops a sandbox's programs and removes its files. Anything else in its folder stays.
async fn remove_sandbox(cx: &Context<PathBuf>) -> Result<()> {
    let root = cx.spec();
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

pub fn sandbox_phases() -> Vec<Phase<PathBuf>> {
    vec![Phase::new("cleanup-node", "Stop the sandbox and remove its files", remove_sandbox)]
}
