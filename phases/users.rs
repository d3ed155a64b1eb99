//! Kubeconfigs for other users.

use k8s_openapi::jiff::Timestamp;

use super::authorities;
use crate::config::GoDuration;
use crate::config::kubeconfig::{Kubeconfig, Material};
use crate::engine::Context;
use crate::error::Result;
use crate::pki::Profile;
use crate::pki::table::CLUSTER_CA;

pub enum Credential<'a> {
    Token(&'a str),
    Certificate { groups: Vec<String>, validity: Option<GoDuration> },
}

pub async fn kubeconfig(cx: &Context, name: &str, credential: Credential<'_>) -> Result<Kubeconfig> {
    let (cluster, ca) = (cx.spec().cluster(), authorities::load(cx, &CLUSTER_CA)?);
    let mut kubeconfig = Kubeconfig::public(cx.spec().cluster_endpoint().url(), ca.pem());
    (kubeconfig.cluster_name, kubeconfig.user_name) = (cluster.name.clone(), name.to_owned());
    match credential {
        Credential::Token(token) => drop(kubeconfig.user_extras.insert("token".to_owned(), token.into())),
        Credential::Certificate { groups, validity } => {
            let profile = Profile { organizations: groups.into_iter().collect(), ..Profile::client(name, &[]) };
            let key = cx.new_key(cluster.key_algorithm()).await;
            let certificate =
                ca.issue(&profile, &key, validity.unwrap_or(cluster.leaf_validity).0, Timestamp::now())?;
            (kubeconfig.certificate, kubeconfig.key) =
                (Some(Material::Embedded(certificate.into())), Some(Material::Embedded(key.pem().to_vec())));
        }
    }
    Ok(kubeconfig)
}
