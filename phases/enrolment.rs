//! How a joining kubelet gets a credential of its own.

use k8s_openapi::jiff::Timestamp;

use super::{authorities, kubeconfigs, kubelet, node, wait};
use crate::config::kubeconfig::{Kubeconfig, embedded};
use crate::engine::{Context, File};
use crate::error::{Code, Error, Result};
use crate::pki::Certificate;
use crate::pki::table::{CLUSTER_CA, KUBELET_ACCOUNT};

const BOOTSTRAP: &str = "bootstrap-kubelet";

/// kubelet.conf with its files read in, or why it does not work yet.
fn credential(cx: &Context) -> Result<Kubeconfig> {
    let whole = kubeconfigs::read(cx, "kubelet")?.and_then(|kubeconfig| kubeconfigs::with_files(cx, &kubeconfig));
    let usable = whole.and_then(|whole| {
        Certificate::from_pem(embedded(&whole.certificate))?.out_of_date(Timestamp::now()).map_or(Ok(whole), Err)
    });
    usable.map_err(|why| Error::pending(format!("kubelet.conf is not usable: {why}")))
}

/// For a node that has joined, and so is not waiting for one.
pub fn valid_credential(cx: &Context) -> Result<Kubeconfig> {
    credential(cx).map_err(|error| {
        Error::new(Code::BadKubeconfig, error).hint("enrol the node again, with `bootstrap join` and a new token")
    })
}

/// A control plane that holds the CA's key signs its kubelet's first certificate itself, as `init` does.
fn signs_its_own(cx: &Context) -> Result<bool> {
    Ok(!cx.spec().is_worker() && authorities::find(cx, &CLUSTER_CA)?.is_some_and(|ca| ca.can_sign()))
}

pub async fn begin(cx: &Context) -> Result<()> {
    let spec = cx.spec();
    let Some(join) = &spec.join else { return Ok(()) };
    if spec.is_worker() || !cx.exists(&join.ca_path) {
        cx.ensure(File::public(join.ca_path.clone(), embedded(&join.kubeconfig.ca)), "the cluster's CA changed")?;
    }
    if signs_its_own(cx)? {
        kubeconfigs::ensure(cx, &KUBELET_ACCOUNT).await?;
    } else if credential(cx).is_err() {
        let server = if spec.is_worker() { join.kubeconfig.server.clone() } else { KUBELET_ACCOUNT.server(spec) };
        let file = File::private(
            cx.layout().kubeconfig(BOOTSTRAP),
            Kubeconfig { server, ..join.kubeconfig.clone() }.to_yaml(),
        );
        cx.ensure(file.without_backup(), "the token is another")?;
    }
    kubelet::start(cx).await
}

pub async fn finish(cx: &Context) -> Result<()> {
    let (spec, token_file) = (cx.spec(), cx.layout().kubeconfig(BOOTSTRAP));
    if signs_its_own(cx)? {
        kubelet::enable_rotation(cx).await?;
    }
    let unapproved = |error: Error| match error.code {
        Code::Timeout => {
            error.hint("see `journalctl -u kubelet` here, and `kubectl get csr` for a request that nobody approves")
        }
        _ => error,
    };
    let own = cx
        .wait("the kubelet's credential", spec.init().timeouts.tls_bootstrap, async || credential(cx))
        .await
        .map_err(unapproved)?;
    cx.remove(&token_file, "the kubelet has a credential of its own").await?;
    let cluster = cx.objects(own.map(|own| cx.connect(&own)).transpose()?);
    node::wait_until_registered(cx, &cluster).await?;
    node::annotate_cri_socket(cx, &cluster).await?;
    wait::kubelet(cx).await
}
