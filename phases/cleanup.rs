//! Stops a node and deletes what `init` or `join` put on it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::future::join_all;

use crate::config::hardening::HardeningFile;
use crate::config::{Component, Layout, UnmountFlag};
use crate::engine::resolve::reset::ResetSpec;
use crate::engine::{Action, Context};
use crate::error::{Code, Error, Result};
use crate::host::systemd::KUBELET;
use crate::host::{files, machine, mounts};
use crate::pki::table::{ACCOUNTS, AUTHORITIES, LEAVES};
use crate::retry::Patience;

type Cx = Context<ResetSpec>;

const TMP: &str = "/etc/kubernetes/tmp";

pub async fn preflight(cx: &Cx) -> Result<()> {
    let runtime = match cx.supervisor().runtime() {
        // Containers that cannot be stopped would go on using what is deleted.
        Some(runtime) if cx.exists(&cx.layout().kubelet.join("pods")) => runtime.check_ready().await.err(),
        _ => None,
    };
    let findings = [
        (!machine::is_root())
            .then(|| super::preflight::Finding::error("IsPrivilegedUser", "resetting a node needs root")),
        runtime.map(|error| {
            super::preflight::Finding::error("CRI", format!("{error}; start it, so that its containers can be stopped"))
        }),
    ];
    super::preflight::report(cx, &cx.spec().config.ignored_checks, findings.into_iter().flatten())
}

pub fn check_mounts(cx: &Cx) -> Result<()> {
    let users = mounts::users(&mounts::inside(&cx.layout().kubelet)?);
    if users.is_empty() || cx.spec().config.unmount_flags.contains(&UnmountFlag::Detach) {
        return Ok(());
    }
    Err(Error::new(Code::MountBusy, format!("nothing was changed, because {}", users.join(", and ")))
        .hint("end that use, and run this again"))
}

/// Pods are removed before the static ones, since their network plugin may need the API server for that.
async fn remove_pods(cx: &Cx) -> Result<()> {
    let Some(runtime) = cx.supervisor().runtime() else { return Ok(()) };
    let hint = "no file has been deleted; mend the runtime, or pass --ignore-preflight-errors=CRI";
    let tolerated = crate::config::ignores(&cx.spec().config.ignored_checks, "CRI")
        || !cx.exists(&cx.layout().kubelet.join("pods"));
    let list =
        async || runtime.pods().await.or_else(|error| if tolerated { Ok(Vec::new()) } else { Err(error.hint(hint)) });
    let (pinned, scheduled): (Vec<_>, Vec<_>) = list().await?.into_iter().partition(|pod| pod.is_static());
    if pinned.is_empty() && scheduled.is_empty() {
        return Ok(());
    }
    let removal = async {
        for pods in [&scheduled, &pinned] {
            let results = join_all(pods.iter().map(|pod| runtime.remove_pod(pod))).await;
            results
                .into_iter()
                .filter_map(Result::err)
                .for_each(|error| cx.warn(format!("a pod could not be removed: {error}")));
        }
        for component in Component::ALL.into_iter().filter(|_| !tolerated) {
            if runtime
                .latest(component)
                .await
                .map_err(|error| error.hint(hint))?
                .is_some_and(|container| container.is_running())
            {
                return Err(Error::new(Code::RuntimeFailed, format!("{component} could not be stopped")).hint(hint));
            }
        }
        Ok(())
    };
    cx.act(Action::Stopped, "all pods", "", removal).await
}

/// Everything here can be undone by starting the kubelet.
pub async fn stop(cx: &Cx) -> Result<()> {
    match KUBELET.state().await {
        Some(state) if state.is_wanted => cx.act(Action::Stopped, "kubelet", "", KUBELET.stop()).await?,
        Some(_) => {}
        None => cx.warn("this machine is not run by systemd, so stop the kubelet yourself"),
    }
    remove_pods(cx).await?;
    let folder = &cx.layout().kubelet;
    if mounts::inside(folder)?.is_empty() {
        return Ok(());
    }
    let unmount = || async {
        mounts::inside(folder)?.iter().try_for_each(|point| mounts::unmount(point, &cx.spec().config.unmount_flags))
    };
    let result = cx
        .act(
            Action::Unmounted,
            format!("the volumes under {}", folder.display()),
            "",
            Patience::up_to(Duration::from_secs(2)).retry(unmount),
        )
        .await;
    result.map_err(|error| {
        Error { code: Code::MountBusy, ..error }
            .hint("no file has been deleted; end the use of that mount, and run this again")
    })
}

pub async fn delete_etcd_data(cx: &Cx) -> Result<()> {
    let Some(folder) = &cx.layout().etcd_data else { return Ok(()) };
    // Run by itself, this phase finds the kubelet still keeping etcd alive.
    if KUBELET.is_running().await && !cx.has_acted(Action::Stopped, "kubelet") {
        cx.remove(&cx.layout().manifest(Component::Etcd), "").await?;
        let gone = async || {
            cx.supervisor()
                .running_since(Component::Etcd)
                .await
                .map_or(Ok(()), |_| Err(Error::pending("it is still running")))
        };
        cx.wait("etcd to stop", cx.spec().config.timeouts.etcd_call, gone).await?;
    }
    for file in cx.spec().node.etcd_log.iter().flat_map(|log| files::list(log)).flatten() {
        if file.extension().is_some_and(|extension| extension == "wal" || extension == "tmp") {
            cx.remove(&file, "").await?;
        }
    }
    // All else that etcd writes is in there, and the folder may hold other things.
    cx.remove(&folder.join("member"), "").await
}

/// Removes files with their backups.
async fn remove_with_leftovers(cx: &Cx, paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    for path in paths {
        let siblings = files::list(path.parent().unwrap_or(&path))?;
        for file in siblings.iter().filter(|sibling| **sibling == path || files::is_leftover_of(sibling, &path)) {
            cx.remove(file, "").await?;
        }
    }
    Ok(())
}

/// The key of a hardened cluster's Secrets, if they outlive this reset: in an external etcd, or in data that is kept.
fn needed_key(cx: &Cx) -> Option<PathBuf> {
    let is_left = |data: &PathBuf| {
        cx.exists(&data.join("member")) && !cx.has_acted(Action::Deleted, data.join("member").display())
    };
    Some(HardeningFile::Encryption.path(cx.layout()))
        .filter(|key| cx.exists(key) && cx.layout().etcd_data.as_ref().is_none_or(is_left))
}

/// Empties the usual folder, or one that the user named for this. Any other may be shared, and loses only our files.
async fn delete_certificates(cx: &Cx) -> Result<()> {
    let (layout, usual) = (cx.layout(), Layout::standard(None).certificates);
    let emptied = cx.spec().config.certificates_dir.as_deref().map_or(usual, PathBuf::from);
    if layout.certificates != emptied && cx.spec().config.certificates_dir.is_none() {
        let stems = AUTHORITIES.iter().map(|ca| ca.stem).chain(LEAVES.iter().map(|leaf| leaf.stem)).chain(["sa"]);
        let pairs = stems.flat_map(|stem| [layout.certificate(stem), layout.key(stem)]);
        remove_with_leftovers(
            cx,
            pairs
                .chain([
                    layout.service_account_public_key(),
                    layout.certificate_key(),
                    layout.lone_ca_certificate(),
                    layout.next_keys(),
                ])
                .chain(needed_key(cx).is_none().then(|| HardeningFile::Encryption.path(layout))),
        )
        .await?;
    }
    cx.empty_but(&emptied, needed_key(cx).as_deref()).await
}

fn left_behind(cx: &Cx, was_a_node: bool) -> Result<Vec<String>> {
    let (layout, config) = (cx.layout(), &cx.spec().config);
    let holds_files = |folder: &&Path| files::list(folder).is_ok_and(|entries| !entries.is_empty());
    let folders = [Path::new("/etc/cni/net.d"), Path::new(TMP), &layout.audit_logs]
        .into_iter()
        .filter(|folder| !(config.cleans_tmp && *folder == Path::new(TMP)));
    let mut left: Vec<_> = folders.filter(holds_files).map(|folder| folder.display().to_string()).collect();
    let data = layout.etcd_data.clone().or(Layout::standard(None).etcd_data).unwrap_or_default().join("member");
    if cx.exists(&data) && !cx.has_acted(Action::Deleted, data.display()) {
        left.push(format!("etcd's data in {}", data.display()));
    }
    if config.certificates_dir.as_deref().is_some_and(|named| Path::new(named) != layout.certificates)
        && holds_files(&layout.certificates.as_path())
    {
        left.push(format!("the keys in {}", layout.certificates.display()));
    }
    let earlier = layout.etcd_data.iter().flat_map(|data| files::list(data)).flatten().filter(|entry| {
        entry.file_name().is_some_and(|name| name.to_string_lossy().starts_with(super::restore::KEPT_PREFIX))
    });
    left.extend(earlier.map(|folder| format!("etcd's data from before a restore, in {}", folder.display())));
    left.extend(needed_key(cx).map(|key| format!("{}, without which etcd's Secrets cannot be read", key.display())));
    for folder in [&layout.kubeconfigs].into_iter().chain(&layout.etcd_data) {
        left.extend(mounts::inside(folder)?.iter().map(|point| format!("the mount at {}", point.display())));
    }
    if was_a_node {
        left.push("the packet-filter rules and network interfaces of kube-proxy and the network add-on".to_owned());
        left.push("copies of admin.conf, such as ~/.kube/config".to_owned());
        left.push(format!(
            "the Node object, if the cluster lives on: `kubectl delete node {}`",
            cx.spec().node.node_name
        ));
    }
    Ok(left)
}

/// What says where the other things are goes last, so that a killed run can be finished.
pub async fn delete_files(cx: &Cx) -> Result<()> {
    let layout = cx.layout();
    let was_a_node = cx.exists(&layout.kubelet_config());
    delete_certificates(cx).await?;
    remove_with_leftovers(
        cx,
        ACCOUNTS.iter().map(|account| account.name).chain(["bootstrap-kubelet"]).map(|name| layout.kubeconfig(name)),
    )
    .await?;
    remove_with_leftovers(cx, HardeningFile::ALL.map(|file| layout.policies().join(file.name()))).await?;
    if cx.spec().config.cleans_tmp {
        cx.empty(Path::new(TMP)).await?;
    }
    cx.empty(&layout.manifests).await?;
    cx.empty(&layout.kubelet).await?;
    left_behind(cx, was_a_node)?.iter().for_each(|thing| cx.note(format!("Left behind: {thing}")));
    Ok(())
}
