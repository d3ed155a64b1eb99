//! The kubelet's files and its service.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::edits::{self, Editable};
use super::{authorities, kubeconfigs, wait};
use crate::config::kubeconfig::{Kubeconfig, Material};
use crate::config::{Component, GoDuration, PatchTarget, Spec, last_value, yaml};
use crate::engine::{Action, Context, File};
use crate::error::{Code, Error, Result};
use crate::host::systemd::KUBELET;
use crate::pki::table::{CLUSTER_CA, KUBELET_ACCOUNT};
use crate::render::kubelet;

/// One of the kubelet's YAML files.
fn editable<'a>(cx: &Context, path: PathBuf, render: &'a dyn Fn(&Spec) -> Result<Value>) -> Result<Editable<'a>> {
    let present = cx.read(&path)?.and_then(|bytes| yaml::read::<Value>(&bytes).ok()).filter(Value::is_object);
    Ok(Editable { path, present, render, target: PatchTarget::Kubelet })
}

fn write(cx: &Context, settings: Editable, has_worked: bool) -> Result<()> {
    let Some(text) = settings.due(cx)?.as_ref().map(yaml::write) else { return Ok(()) };
    edits::claim(cx, &settings.path, &[&text])?;
    cx.ensure(File::public(settings.path, text).with_diff().revertible(has_worked && settings.present.is_some()), "")
}

fn present_flags(cx: &Context) -> Result<Option<String>> {
    Ok(cx.read(&cx.layout().kubelet_flags())?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

fn check_flags(cx: &Context) -> Result<()> {
    let (path, present) = (cx.layout().kubelet_flags(), present_flags(cx)?.unwrap_or_default());
    if cx.spec().running.is_none() || edits::may_overwrite(cx, &path) || edits::is_claimed(cx, &path)? {
        return Ok(());
    }
    let known: Vec<_> = cx.spec().precedents().iter().chain([cx.spec()]).map(kubelet::flags_file).collect();
    // These two come and go with the versions.
    let is_known = |flag: &(&str, &str)| {
        ["pod-infra-container-image", "container-runtime-endpoint"].contains(&flag.0)
            || known.iter().any(|file| kubelet::flags_in(file).contains(flag))
    };
    let added: Vec<_> = kubelet::flags_in(&present)
        .into_iter()
        .filter(|flag| !is_known(flag))
        .map(|(name, value)| json!({"name": name, "value": value}))
        .collect();
    if added.is_empty() {
        return Ok(());
    }
    let advice = yaml::write(&json!({"nodeRegistration": {"kubeletExtraArgs": added}}));
    Err(Error::new(Code::FileEdited, format!("{} was edited, and this run would undo that. To keep the edit, add this to the node's configuration, or put those flags in /etc/default/kubelet:\n{}", path.display(), advice.trim_end())).hint("to drop the edit, pass --force"))
}

pub fn check(cx: &Context) -> Result<()> {
    Error::all(
        [check_flags(cx), editable(cx, cx.layout().kubelet_config(), &kubelet::config)?.check(cx)]
            .into_iter()
            .filter_map(Result::err),
    )
}

/// Starts the kubelet unless it is running with its files as they are now.
pub async fn restart_if_stale(cx: &Context) -> Result<()> {
    restart_if_due(cx, &[]).await
}

/// Also ends the crash back-off of any of `components`.
async fn restart_if_due(cx: &Context, components: &[Component]) -> Result<()> {
    let Some(state) = KUBELET.state().await else {
        cx.warn("this machine is not run by systemd, so start or restart the kubelet yourself");
        return Ok(());
    };
    let Some(since) = cx.started("kubelet", state.running_since) else {
        return cx.act(Action::Started, "kubelet", "", KUBELET.restart()).await;
    };
    let layout = cx.layout();
    // After a TLS bootstrap it is the kubelet that has written kubelet.conf, under this name.
    let is_its_own = kubeconfigs::read(cx, "kubelet")?.is_ok_and(|kubeconfig| kubeconfig.user_name == "default-auth");
    let mut inputs = vec![
        layout.kubelet_config(),
        layout.kubelet_flags(),
        layout.kubeconfig("bootstrap-kubelet"),
        layout.kubelet_credential_marker(),
    ];
    inputs.extend((!is_its_own).then(|| layout.kubeconfig("kubelet")));
    let mut reason = cx.changed_since(since, &inputs).map(|input| format!("{} changed", input.display()));
    for &component in components {
        // A back-off lasts up to five minutes, and lives only in the kubelet's memory.
        if reason.is_none() && since < cx.began() && cx.supervisor().is_backing_off(component).await {
            reason = Some(format!("{component} is in a crash back-off"));
        }
    }
    match reason {
        Some(reason) => cx.act(Action::Restarted, "kubelet", &reason, KUBELET.restart()).await,
        None => Ok(()),
    }
}

/// Comes before a change to the kubelet's credential. The kubelet changes that too, so its time says nothing.
pub fn note_new_credential(cx: &Context) -> Result<()> {
    cx.record(&File::private(cx.layout().kubelet_credential_marker(), ""))
}

/// Restarts a running kubelet that has been given a new credential.
pub async fn take_up_credential(cx: &Context) -> Result<()> {
    let since = cx.started("kubelet", KUBELET.state().await.and_then(|state| state.running_since));
    if since.is_some_and(|since| cx.changed_since(since, &[cx.layout().kubelet_credential_marker()]).is_some()) {
        cx.act(Action::Restarted, "kubelet", "its credential changed", KUBELET.restart()).await?;
        wait::kubelet_alone(cx).await?;
    }
    Ok(())
}

/// Restarts the kubelet to get a restarted component going. That is a step of the component's restart and no change of
/// its own: the need depends on timing, which no dry run can know.
pub async fn unblock(cx: &Context, why: &str) -> Result<()> {
    cx.quietly(async {
        cx.warn(format!("restarting the kubelet, because {why}"));
        KUBELET.restart().await
    })
    .await
}

/// Ends the pause before the kubelet, or a component, that was failing is tried again.
pub async fn end_back_offs(cx: &Context) -> Result<()> {
    let backing_off =
        futures::future::join_all(Component::ALL.map(|component| cx.supervisor().is_backing_off(component))).await;
    if backing_off.contains(&true) || !KUBELET.is_running().await {
        if cx.has_acted(Action::Restarted, Component::ApiServer) {
            unblock(cx, "a component ended while the API server restarted").await?;
        } else {
            cx.act(Action::Restarted, "kubelet", "it, or a component, was not running", KUBELET.restart()).await?;
        }
    }
    wait::kubelet_alone(cx).await
}

pub async fn start(cx: &Context) -> Result<()> {
    let (spec, layout) = (cx.spec(), cx.layout());
    // The kubelet notices new manifests at once only in a folder that was there when it started.
    cx.make_private_folder(&layout.manifests)?;
    let (present, flags) = (present_flags(cx)?, kubelet::flags_file(spec));
    let has_worked = present.is_some() && super::static_pods::has_cluster(cx) && KUBELET.check().await.is_ok();
    if present.is_some_and(|present| !present.is_empty() && kubelet::flags_in(&present) == kubelet::flags_in(&flags)) {
        edits::adopt(cx, &layout.kubelet_flags())?;
    } else {
        edits::claim(cx, &layout.kubelet_flags(), &[&flags])?;
        cx.ensure(File::public(layout.kubelet_flags(), flags).with_diff().revertible(has_worked), "")?;
    }
    if kubelet::has_instance_config(spec) {
        write(
            cx,
            editable(cx, layout.kubelet_instance_config(), &|spec| Ok(kubelet::instance_config(spec)))?,
            has_worked,
        )?;
    }
    write(cx, editable(cx, layout.kubelet_config(), &kubelet::config)?, has_worked)?;
    restart_if_due(cx, &Component::ALL).await
}

/// Points kubelet.conf at the file in which the kubelet keeps its credential renewed.
pub async fn enable_rotation(cx: &Context) -> Result<()> {
    let (spec, layout) = (cx.spec(), cx.layout());
    let flag = |name| last_value(&spec.init().node.kubelet_args, name);
    let configured = kubelet::config(spec)?["rotateCertificates"] == true;
    if !flag("rotate-certificates").map_or(configured, |value| value != "false") {
        cx.skip("the kubelet does not rotate its certificates");
        return Ok(());
    }
    let path = layout.kubeconfig("kubelet");
    let present = kubeconfigs::read(cx, "kubelet")?
        .map_err(|why| Error::new(Code::BadKubeconfig, format!("{}: {why}", path.display())))?;
    let store = flag("cert-dir").map_or(layout.kubelet.join("pki"), PathBuf::from).join("kubelet-client-current.pem");
    let renewed = Some(Material::File(store.clone()));
    let wanted = Kubeconfig { certificate: renewed.clone(), key: renewed, ..present.clone() };
    if wanted != present {
        let ca = authorities::load(cx, &CLUSTER_CA)?;
        let usable =
            async || kubeconfigs::credential(cx, &KUBELET_ACCOUNT, &ca, &Ok(wanted.clone())).1.map_err(Error::pending);
        cx.wait(format!("the kubelet to write {}", store.display()), GoDuration::minutes(1), usable).await?;
        cx.ensure(File::private(path, wanted.to_yaml()).without_backup(), "the kubelet now renews its own credential")?;
        restart_if_due(cx, &Component::ALL).await?;
    }
    wait::kubelet(cx).await
}
