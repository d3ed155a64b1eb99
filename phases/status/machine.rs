//! The node's programs and certificates.

use tokio::time::timeout;

use super::{PATIENCE, Program, Status};
use crate::config::Component;
use crate::engine::Context;
use crate::error::Error;
use crate::host::machine;
use crate::host::systemd::KUBELET;
use crate::phases::{credentials, renewal, static_pods, wait};
use crate::render::pod;

/// What the renewal timer goes by too.
const NEAR_EXPIRY: i64 = 30 * 24 * 3600;

pub async fn kubelet(cx: &Context, status: &mut Status) {
    let Some(runtime) = cx.supervisor().runtime() else { return };
    if let Err(error) = runtime.check_ready().await {
        status.add("RuntimeDown", error, "systemctl restart containerd, or whichever runtime this node has");
    }
    let (unit, version) = tokio::join!(KUBELET.state(), machine::kubelet_version());
    let state = match KUBELET.check().await {
        Err(crash) => {
            status.add("KubeletCrashing", crash, "correct the cause, and then: systemctl restart kubelet");
            "crashing"
        }
        Ok(()) if unit.is_some_and(|unit| unit.running_since.is_none()) => {
            status.add("KubeletStopped", "the kubelet is stopped", "systemctl start kubelet");
            "stopped"
        }
        Ok(()) => match wait::kubelet_health(cx).await {
            Ok(()) => "healthy",
            Err(error) => {
                status.add("KubeletUnhealthy", format!("the kubelet is not healthy: {error}"), "journalctl -u kubelet");
                "unhealthy"
            }
        },
    };
    status.components.push(Program {
        name: "kubelet".to_owned(),
        state,
        version: version.map(|version| version.to_string()),
    });
}

pub async fn components(cx: &Context, status: &mut Status) {
    let look = async |component: Component| {
        let (manifest, supervisor) = (static_pods::on_disk(cx, component).ok().flatten(), cx.supervisor());
        let version = manifest
            .as_ref()
            .and_then(|manifest| pod::tag(pod::container(manifest)["image"].as_str()?))
            .map(str::to_owned);
        let (state, why) = match (manifest, supervisor.running_since(component).await) {
            (None, _) => ("missing", Some(format!("{component} has no usable manifest"))),
            (_, None) => match supervisor.last_failure(component, cx.layout()).await {
                Some(failure) => ("crashing", Some(failure.message)),
                None => ("stopped", Some(format!("{component} is not running"))),
            },
            _ => match timeout(PATIENCE, wait::health(cx, component))
                .await
                .unwrap_or_else(|_| Err(Error::pending("it does not answer")))
            {
                Ok(()) => ("healthy", None),
                Err(error) => ("unhealthy", Some(format!("{component} is not healthy: {error}"))),
            },
        };
        (Program { name: component.to_string(), state, version }, why)
    };
    let local =
        Component::ALL.into_iter().filter(|component| *component != Component::Etcd || cx.layout().etcd_data.is_some());
    for (program, why) in futures::future::join_all(local.map(look)).await {
        let (kind, fix) = match program.state {
            "crashing" => ("ComponentCrashing", "correct the cause, and then: bootstrap init"),
            _ => ("ComponentDown", "bootstrap init"),
        };
        why.into_iter().for_each(|why| status.add(kind, why, fix));
        status.components.push(program);
    }
}

pub fn certificates(cx: &Context, status: &mut Status) {
    let (leaves, cas) = renewal::expiries(cx);
    let rejoin = "bootstrap join, with a new token";
    // A kubelet renews its own, after 90% of a lifetime that the cluster chooses.
    let own = credentials::KUBELET.read(cx).ok().flatten().map(|held| held.certificate);
    let own_margin = own.map_or(0, |own| own.not_after().duration_since(own.issued()).as_secs() / 10);
    for entry in leaves.iter().chain(&cas) {
        let (name, is_kubelets) = (&entry.name, entry.name == credentials::KUBELET.name());
        let fix = match entry.ca_name {
            None => "bootstrap certs rotate-ca extend",
            Some(_) if cx.spec().is_worker() && entry.residual_time <= 0 => rejoin,
            Some(_) if entry.externally_managed && !is_kubelets => "bootstrap certs generate-csr, for the external CA",
            Some(_) => "bootstrap certs renew all",
        };
        match entry.expiration_date {
            None if name == "super-admin.conf" && entry.error.is_none() => {}
            None => {
                let fix = if entry.ca_name.is_none() {
                    "restore it from a backup"
                } else if cx.spec().is_worker() {
                    rejoin
                } else {
                    "bootstrap init"
                };
                status.add("CertificateUnusable", entry.error.clone().unwrap_or(format!("{name} is missing")), fix);
            }
            Some(end) if entry.residual_time <= 0 => {
                status.add("CertificateExpired", format!("{name} expired at {end}"), fix)
            }
            Some(end) if entry.residual_time < if is_kubelets { own_margin.min(NEAR_EXPIRY) } else { NEAR_EXPIRY } => {
                status.add("CertificateExpiring", format!("{name} expires at {end}"), fix);
            }
            Some(_) => {}
        }
    }
    status.certificates = leaves.into_iter().chain(cas).collect();
}
