//! Making clients. They are built field by field, because kube's own loading takes a proxy from the
//! environment even for the node's own address.

use std::path::Path;
use std::time::Duration;

use k8s_openapi::ByteString;
use kube::client::ConfigExt;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use serde_json::json;
use tower::Layer;

use super::Api;
use crate::config::kubeconfig::{Kubeconfig, embedded};
use crate::error::{Code, Error, Result, root_cause};
use crate::pki::{Certificate, Key};

/// How to reach a kubeconfig's cluster.
#[derive(Clone, Copy)]
pub enum Route<'a> {
    /// At this URL on this machine, whatever the kubeconfig says.
    Local(&'a str),
    /// At the kubeconfig's server, through its proxy or the environment's.
    AsWritten,
}

fn base_config(server: &str) -> Result<kube::Config, String> {
    let mut config = kube::Config::new(server.parse().map_err(|_| format!("{server:?} is not a URL"))?);
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(5));
    Ok(config)
}

fn finish(config: kube::Config) -> Result<Api, String> {
    let server = config.cluster_url.to_string();
    let client = kube::Client::try_from(config).map_err(|error| root_cause(&error))?;
    Ok(Api::new(client, &server))
}

/// Kubernetes accepts an X.509 v1 client certificate, but kube's own client cannot parse one. This client
/// presents it without looking, and goes through no proxy.
fn with_v1_certificate(
    config: &kube::Config,
    chain: &[Certificate],
    key: &Key,
) -> Result<Api, Box<dyn std::error::Error>> {
    let mut tls = config.rustls_client_config()?;
    let key = tls.crypto_provider().key_provider.load_private_key(key.der().to_vec().try_into()?)?;
    let identity = CertifiedKey::new(chain.iter().map(|certificate| certificate.der().to_vec().into()).collect(), key);
    tls.client_auth_cert_resolver = std::sync::Arc::new(SingleCertAndKey::from(identity));
    let connector = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http1().build();
    let http = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new()).build(connector);
    let service = config.base_uri_layer().layer(config.extra_headers_layer()?.layer(http));
    Ok(Api::new(kube::Client::new(service, "default"), &config.cluster_url.to_string()))
}

/// The proxy that Go programs would use for a URL.
fn proxy_from_environment(url: &http::Uri) -> Option<http::Uri> {
    let host = url.host()?.trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback()) {
        return None;
    }
    hyper_util::client::proxy::matcher::Matcher::from_env().intercept(url)?;
    // The matcher's own URL has lost the proxy's credentials.
    let proxy = ["HTTPS_PROXY", "https_proxy"]
        .iter()
        .find_map(|name| std::env::var(name).ok().filter(|url| !url.is_empty()))?;
    if proxy.contains("://") { proxy } else { format!("http://{proxy}") }.parse().ok()
}

impl Api {
    /// A client for a kubeconfig whose files have been embedded.
    pub fn connect(kubeconfig: &Kubeconfig, route: Route) -> Result<Self, String> {
        let extra = |key: &str| kubeconfig.cluster_extras.get(key);
        let mut config = base_config(if let Route::Local(url) = route { url } else { &kubeconfig.server })?;
        if matches!(route, Route::AsWritten) {
            let own_proxy = extra("proxy-url").and_then(|url| url.as_str()?.parse().ok());
            config.proxy_url = own_proxy.or_else(|| proxy_from_environment(&config.cluster_url));
            config.tls_server_name = extra("tls-server-name").and_then(|name| name.as_str()).map(str::to_owned);
        }
        config.accept_invalid_certs = extra("insecure-skip-tls-verify").is_some_and(|skip| *skip == true);
        if kubeconfig.ca.is_some() {
            let authorities = Certificate::all_from_pem(embedded(&kubeconfig.ca))
                .map_err(|why| format!("its CA is unusable: {why}"))?;
            config.root_cert = Some(authorities.iter().map(|authority| authority.der().to_vec()).collect());
        } else if config.accept_invalid_certs {
            config.root_cert = Some(Vec::new());
        }
        let mut user = kubeconfig.user_extras.clone();
        let credential = |user: serde_json::Map<_, _>| {
            serde_json::from_value(user.into()).map_err(|_| "its user has a field of the wrong type")
        };
        if let Some(chain) =
            Certificate::all_from_pem(embedded(&kubeconfig.certificate)).ok().filter(|chain| chain[0].is_v1())
        {
            config.auth_info = credential(user)?;
            return with_v1_certificate(&config, &chain, &Key::from_pem(embedded(&kubeconfig.key))?)
                .map_err(|error| root_cause(&*error));
        }
        for (key, material) in
            [("client-certificate-data", &kubeconfig.certificate), ("client-key-data", &kubeconfig.key)]
        {
            user.extend(material.is_some().then(|| (key.to_owned(), json!(ByteString(embedded(material).to_vec())))));
        }
        config.auth_info = credential(user)?;
        finish(config)
    }

    /// A client for the kubeconfig at `path`. `read` gives a file's content, or nothing if it is missing.
    pub fn from_file(
        path: &Path,
        route: Route,
        read: impl Fn(&Path) -> Result<Option<Vec<u8>>>,
    ) -> Result<Option<Self>> {
        let unusable = |why: String| Error::new(Code::BadKubeconfig, format!("{} is unusable: {why}", path.display()));
        let Some(bytes) = read(path)? else { return Ok(None) };
        let kubeconfig = Kubeconfig::parse(&bytes, path.parent().unwrap_or(path)).map_err(unusable)?;
        let kubeconfig =
            kubeconfig.embed(|file| read(file)?.ok_or_else(|| unusable(format!("{} is missing", file.display()))))?;
        Self::connect(&kubeconfig, route).map(Some).map_err(unusable)
    }

    /// A client with no credentials and no checks, for a health port on this machine.
    pub fn probe(server: &str) -> Result<Self, String> {
        let mut config = base_config(server)?;
        (config.accept_invalid_certs, config.root_cert) = (true, Some(Vec::new()));
        finish(config)
    }
}
