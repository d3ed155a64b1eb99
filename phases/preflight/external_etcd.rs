//! An etcd that others run: every endpoint has to answer, be new enough, and be of the same cluster.

use std::path::Path;
use std::time::Duration;

use futures::future::join_all;

use super::Finding;
use crate::cluster::etcd::Etcd;
use crate::cluster::{Api, Route};
use crate::config::kubeconfig::{Kubeconfig, Material};
use crate::config::{AbsolutePath, Version};
use crate::engine::Context;
use crate::retry::Patience;

const CHECK: &str = "ExternalEtcdVersion";
const OLDEST: (u64, u64) = (3, 4);
const PATIENCE: Patience = Patience { interval: Duration::from_millis(500), timeout: Duration::from_secs(5) };

pub async fn check(cx: &Context) -> Vec<Finding> {
    let Some(etcd) = &cx.spec().cluster().etcd.external else { return Vec::new() };
    let (files, mut findings) = ([&etcd.ca_file, &etcd.cert_file, &etcd.key_file], Vec::new());
    // A joining node's come with the uploaded certificates.
    let is_to_come = cx.spec().join.is_some() && cx.spec().init().certificate_key.is_some();
    let read = |path: &Option<AbsolutePath>| cx.read(Path::new(path.as_deref()?)).ok()?;
    let missing: Vec<_> = files.into_iter().filter(|path| read(path).is_none()).flatten().collect();
    if !missing.is_empty() {
        let finding = |path| Finding::error("ExternalEtcdClientCertificates", format!("{path} cannot be read"));
        return missing.into_iter().filter(|_| !is_to_come).map(finding).collect();
    }
    let [ca, certificate, key] = files.map(read);
    let client = Etcd::new(ca.as_deref(), certificate.as_deref().zip(key.as_deref()), Vec::new());
    let answers = join_all(etcd.endpoints.0.iter().map(|url| PATIENCE.retry(|| client.identify(url)))).await;
    let mut clusters = Vec::new();
    for (url, answer) in etcd.endpoints.0.iter().zip(answers) {
        match answer {
            Ok((_, version)) if Version::find_in(&version).is_some_and(|version| version.major_minor() < OLDEST) => {
                findings.push(Finding::error(
                    CHECK,
                    format!("etcd at {url} is {version}, older than {}.{}", OLDEST.0, OLDEST.1),
                ));
            }
            Ok((cluster, _)) => clusters.push((cluster, url)),
            Err(error) => findings.push(Finding::error(CHECK, error)),
        }
    }
    // A running cluster lives through the loss of a member, and so does a re-run.
    if cx.spec().running.is_some() && !clusters.is_empty() {
        findings.iter_mut().for_each(|finding| finding.is_fatal = false);
    }
    if let Some(pair) = clusters.windows(2).find(|pair| pair[0].0 != pair[1].0) {
        findings.push(Finding::error(
            "ExternalEtcdCluster",
            format!("{} and {} are members of different etcd clusters", pair[0].1, pair[1].1),
        ));
    }
    for url in &etcd.http_endpoints {
        let [ca, certificate, key] = [&ca, &certificate, &key].map(|pem| pem.clone().map(Material::Embedded));
        let answer =
            match Api::connect(&Kubeconfig { ca, certificate, key, ..Kubeconfig::default() }, Route::Local(url)) {
                Ok(api) => api.fetch("/version").await.map_err(|error| error.to_string()),
                Err(why) => Err(why),
            };
        findings.extend(answer.err().map(|why| Finding::error(CHECK, format!("etcd at {url}: {why}"))));
    }
    findings
}
