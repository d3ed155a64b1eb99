//! Having the cluster sign a kubelet's certificate, on a node that does not hold the CA's key.

use std::cell::RefCell;

use k8s_openapi::ByteString;
use serde_json::json;

use super::enrolment;
use crate::cluster::{ObjectRef, readiness};
use crate::engine::Context;
use crate::error::{Code, Error, Result};
use crate::pki::{self, Certificate, Key, Profile};

/// The certificate as PEM, or nothing in a dry run.
pub async fn ask_cluster(cx: &Context, profile: &Profile, key: &Key) -> Result<Option<String>> {
    let api = cx.connect(&enrolment::valid_credential(cx)?)?;
    let request = json!({
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": {"generateName": "csr-"},
        "spec": {
            "request": ByteString(pki::request(profile, key)?.into()),
            "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
            "usages": ["digital signature", "key encipherment", "client auth"],
        },
    });
    let (signed, timeouts) = (RefCell::new(None), &cx.spec().init().timeouts);
    let exchange = async {
        let create = async || Ok(ObjectRef::of(&api.try_create(&request, false).await?));
        let id = cx.observe("the cluster to take a signing request", timeouts.api_call, create).await?;
        let answer = async || {
            let live = api.get(&id).await?.unwrap_or_default();
            if ["Denied", "Failed"].iter().any(|state| readiness::is_true(&live, state)) {
                return Err(Error::new(Code::ApiFailed, format!("the cluster has refused the {id}")));
            }
            let pem =
                serde_json::from_value(live["status"]["certificate"].clone()).map_or(Vec::new(), |ByteString(pem)| pem);
            let is_ours = Certificate::from_pem(&pem).is_ok_and(|certificate| certificate.belongs_to(key));
            if is_ours {
                Ok(pem)
            } else {
                Err(Error::pending("it is not signed").hint(format!("see `kubectl describe csr {}`", id.name)))
            }
        };
        let pem = cx.observe(&id, timeouts.tls_bootstrap, answer).await?;
        signed.replace(Some(String::from_utf8_lossy(&pem).into_owned()));
        Ok(())
    };
    cx.quietly(exchange).await.map(|()| signed.take())
}
