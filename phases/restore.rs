//! Putting a snapshot in the place of etcd's data, as a new cluster of this one member.
//!
//! The snapshot is unpacked beside the data while everything still runs, and the two are exchanged in one step.

use std::path::{Path, PathBuf};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{etcd_access, wait};
use crate::cluster::etcd::Health;
use crate::config::{Component, yaml};
use crate::engine::{Action, Context};
use crate::error::{Code, Error, Result};
use crate::host::systemd::KUBELET;
use crate::host::{Runtime, etcd_data, files, logs};
use crate::pki::Certificate;
use crate::render::{SYSTEM, pod};

/// Takes the revision past any that a client has seen, so that every watch and cache starts again.
const REVISION_LEAP: u64 = 1_000_000_000;
/// Images from etcd 3.6 on restore only with the first, and some older ones hold only the second.
const TOOLS: [&str; 2] = ["etcdutl", "etcdctl"];
const ANSWER_TIME: Duration = Duration::from_secs(2);
pub const KEPT_PREFIX: &str = "before-restore-";

pub struct Restore {
    snapshot: PathBuf,
    data: PathBuf,
    etcd: Value,
}

/// A line of each CA certificate that this cluster has, or has had. Its ConfigMaps hold them as text.
fn fingerprints(cx: &Context) -> Result<Vec<String>> {
    let path = cx.layout().certificate("ca");
    let versions = files::list(&cx.layout().certificates)?
        .into_iter()
        .filter(|file| *file == path || files::is_leftover_of(file, &path));
    let certificates = versions.filter_map(|file| Certificate::all_from_pem(&cx.read(&file).ok()??).ok()).flatten();
    Ok(certificates.filter_map(|certificate| certificate.pem().lines().nth_back(2).map(str::to_owned)).collect())
}

/// Members that are left running would go on serving the data that the snapshot is to replace.
async fn check_alone(cx: &Context, name: &str) -> Result<()> {
    let Ok(etcd) = etcd_access::connect(cx, &cx.layout().kubeconfig("admin")).await else { return Ok(()) };
    let Ok(known) = etcd.members_as_last_known().await else { return Ok(()) };
    let members = known.with_health().await;
    let others = members
        .iter()
        .filter(|(member, health)| member.name != name && !matches!(health, Health::Unreachable | Health::NotStarted));
    let others: Vec<_> = others.map(|(member, _)| member.label()).collect();
    if others.is_empty() {
        return Ok(());
    }
    Err(Error::new(
        Code::UnsafeChange,
        format!("the etcd members {} are running, and would form a second cluster", others.join(", ")),
    )
    .hint("run `bootstrap reset` on them first, and join them again afterwards"))
}

impl Restore {
    /// Looks for every reason to refuse, and touches nothing.
    pub async fn check(cx: &Context, snapshot: &Path, allows_other_cluster: bool) -> Result<Self> {
        let refuse =
            |why: &str| Error::new(Code::BadSnapshot, format!("{} cannot be restored: {why}", snapshot.display()));
        let (etcd, data) = etcd_access::manifest(cx).zip(cx.layout().etcd_data.clone()).ok_or_else(|| {
            Error::new(Code::Usage, "this node does not run etcd").hint("run this on a control plane; on a new one, put the cluster's keys in place and run `bootstrap init` first")
        })?;
        if pod::flag(&etcd, "wal-dir").is_some() {
            return Err(Error::new(
                Code::UnsafeChange,
                "etcd has a --wal-dir, and two folders cannot be replaced in one step",
            )
            .hint("restore with etcdutl"));
        }
        let snapshot = snapshot.canonicalize().map_err(|error| Error::file("read", snapshot, &error))?;
        if !etcd_data::check_snapshot(&snapshot, &fingerprints(cx)?).map_err(|why| refuse(&why))?
            && !allows_other_cluster
        {
            return Err(refuse("it does not hold this cluster's CA, so it seems to be of another cluster")
                .hint("to restore it all the same, pass --allow-other-cluster"));
        }
        check_alone(cx, pod::flag(&etcd, "name").unwrap_or_default()).await?;
        Ok(Self { snapshot, data, etcd })
    }

    fn scratch(&self) -> PathBuf {
        self.data.join(".restoring")
    }

    /// A pod that runs once, with etcd's image and security settings.
    fn unpacker(&self, tool: &str, name: &str) -> Value {
        let flag = |name| pod::flag(&self.etcd, name).unwrap_or_default();
        let (member, peers) = (flag("name"), flag("initial-advertise-peer-urls"));
        let cluster: Vec<_> = peers.split(',').map(|url| format!("{member}={url}")).collect();
        let leap = REVISION_LEAP + etcd_data::revision(&self.data).unwrap_or_default();
        let settings = [
            "--data-dir=/data/.restoring".to_owned(),
            format!("--name={member}"),
            format!("--initial-advertise-peer-urls={peers}"),
            format!("--initial-cluster={}", cluster.join(",")),
            // Another id, so that a member which comes back is not taken for one of the new cluster.
            format!("--initial-cluster-token={name}"),
            format!("--bump-revision={leap}"),
        ];
        let words = [tool, "snapshot", "restore", "/snapshot.db", "--mark-compacted"].map(str::to_owned);
        let volume = |name, path: &Path, kind| json!({"name": name, "hostPath": {"path": path, "type": kind}});
        let (own, spec) = (pod::container(&self.etcd), &self.etcd["spec"]);
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": SYSTEM},
            "spec": {
                "containers": [{
                    "name": name, "image": own["image"], "imagePullPolicy": "IfNotPresent", "securityContext": own["securityContext"],
                    "command": ([&words[..], &settings].concat()),
                    "volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "snapshot", "mountPath": "/snapshot.db", "readOnly": true}],
                }],
                "hostNetwork": true, "restartPolicy": "Never", "securityContext": spec["securityContext"],
                "priority": spec["priority"], "priorityClassName": spec["priorityClassName"],
                "volumes": [volume("data", &self.data, "DirectoryOrCreate"), volume("snapshot", &self.snapshot, "File")],
            },
        })
    }

    async fn unpack(&self, cx: &Context, runtime: &Runtime) -> Result<()> {
        let (manifest, mut cause) = (cx.layout().manifests.join("etcd-restore.yaml"), String::new());
        if !KUBELET.is_running().await {
            KUBELET.restart().await?;
        }
        let is_serving =
            matches!(tokio::time::timeout(ANSWER_TIME, wait::health(cx, Component::ApiServer)).await, Ok(Ok(())));
        for tool in TOOLS {
            files::remove(&manifest)?;
            files::remove(&self.scratch())?;
            let name = format!("restore-{tool}-{}", Timestamp::now().as_millisecond());
            files::write(&manifest, yaml::write(&self.unpacker(tool, &name)).as_bytes(), 0o600)?;
            if !is_serving {
                // The kubelet reports a pod before it starts it, and a server without its etcd would keep it waiting.
                tokio::time::sleep(Duration::from_millis(300)).await;
                runtime.discard(Component::ApiServer, Duration::ZERO).await?;
            }
            let ended = async || {
                runtime
                    .latest_named(&name)
                    .await?
                    .filter(|it| it.has_exited())
                    .ok_or_else(|| Error::pending("it has not ended"))
            };
            let ended = cx
                .watch(
                    crate::host::Watch::Kubelet,
                    format!("the pod {name}"),
                    cx.spec().init().timeouts.upgrade_manifests,
                    ended,
                )
                .await;
            let log = ended
                .as_ref()
                .ok()
                .and_then(Option::as_ref)
                .map(|container| logs::tail(container.log_path.as_ref()))
                .unwrap_or_default();
            files::remove(&manifest)?;
            match ended? {
                Some(container) if container.exit_code != 0 => {
                    cause += &format!("\n  {tool}: {}{}", container.message, logs::cause(&log))
                }
                _ => return Ok(()),
            }
        }
        files::remove(&self.scratch())?;
        Err(Error::new(
            Code::BadSnapshot,
            format!("etcd's own tools could not unpack the snapshot, and nothing was changed:{cause}"),
        ))
    }

    pub async fn run(&self, cx: &Context) -> Result<()> {
        let Some(runtime) = cx.supervisor().runtime() else { return Ok(()) };
        cx.quietly(self.unpack(cx, runtime)).await?;
        cx.act(Action::Stopped, "kubelet", "", KUBELET.stop()).await?;
        // All that they hold in memory is about to be wrong, so there is nothing to finish.
        for component in Component::ALL.into_iter().rev() {
            cx.act(Action::Stopped, component, "", runtime.discard(component, Duration::ZERO)).await?;
        }
        let kept = self.data.join(Timestamp::now().strftime(&format!("{KEPT_PREFIX}%Y%m%dT%H%M%SZ")).to_string());
        let (member, reason) = (self.data.join("member"), format!("restored; the old data is in {}", kept.display()));
        let exchange = async {
            files::rename(&self.scratch(), &kept).and_then(|()| files::exchange(&kept.join("member"), &member))
        };
        cx.act(Action::Updated, member.display(), &reason, exchange).await?;
        cx.act(Action::Started, "kubelet", "", KUBELET.restart()).await?;
        for component in Component::ALL {
            cx.quietly(wait::recovered(cx, component)).await?;
        }
        Ok(())
    }
}
