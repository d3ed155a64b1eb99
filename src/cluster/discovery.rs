//! How a joining node comes to trust a cluster.
//!
//! With a token: `cluster-info` is fetched from a server that cannot be verified yet; its signature shows
//! that the writer knows the token; the pin shows that its CA is the expected one; and a second fetch, over
//! TLS that only the pinned CA can pass, shows that the server holds that CA's certificate. The token is
//! never sent to a server that has not been verified.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Api, ApiError, ObjectRef, Route, clock};
use crate::config::kubeconfig::{Kubeconfig, embedded};
use crate::config::{CaPin, GoDuration, Token};
use crate::error::{Code, Error, Result};
use crate::pki::{Certificate, jws};
use crate::render::PUBLIC;
use crate::retry::Patience;

/// How long an address may stay unreachable, unless the user chose the timeout.
const UNREACHABLE_GRACE: Duration = Duration::from_secs(8);
/// How long a server that is up may take to learn of a new token.
const TOKEN_GRACE: Duration = Duration::from_secs(2);
/// How long a controller manager that has signed for other tokens may take to sign for a new one.
const SIGNER_GRACE: Duration = Duration::from_secs(8);

pub const NEW_TOKEN: &str =
    "get a new join command with `bootstrap token create --print-join-command` on a control plane";

pub struct Discoverer<'a> {
    pub timeout: GoDuration,
    /// The user set the timeout, and so expects to wait for an address that does not exist yet.
    pub waits_for_route: bool,
    /// Told each new reason for waiting.
    pub say: &'a dyn Fn(String),
    pub connect: &'a dyn Fn(&Kubeconfig) -> Result<Api, String>,
}

pub fn connect(kubeconfig: &Kubeconfig) -> Result<Api, String> {
    Api::connect(kubeconfig, Route::AsWritten)
}

fn untrusted(why: impl std::fmt::Display) -> Error {
    Error::new(Code::DiscoveryFailed, why)
}

pub fn cluster_info() -> ObjectRef {
    ObjectRef::new::<ConfigMap>(Some(PUBLIC), "cluster-info")
}

fn published(info: &Value) -> Result<Kubeconfig> {
    let text = info["data"]["kubeconfig"].as_str().unwrap_or_default();
    let kubeconfig = Kubeconfig::parse(text.as_bytes(), Path::new("/"))
        .map_err(|why| untrusted(format!("cluster-info is unusable: {why}")))?;
    // Only the server and the CA: anything else in it could name a file of this machine or a program to run.
    Ok(Kubeconfig::public(kubeconfig.server, embedded(&kubeconfig.ca)))
}

fn authorities(kubeconfig: &Kubeconfig) -> Result<Vec<Certificate>> {
    Certificate::all_from_pem(embedded(&kubeconfig.ca))
        .map_err(|why| untrusted(format!("the cluster's CA is unusable: {why}")))
}

/// The CAs of a bundle that the pins vouch for, as PEM; without pins, all of them. A leaf must not pass,
/// though the pinned CA signed it: any node has one, and TLS would take it for an authority.
pub fn pinned(bundle: &[Certificate], pins: &[CaPin]) -> Option<String> {
    let direct: Vec<_> =
        bundle.iter().filter(|ca| pins.is_empty() || pins.iter().any(|pin| **pin == ca.pin())).collect();
    let vouched =
        bundle.iter().filter(|ca| direct.iter().any(|anchor| anchor == ca || (ca.is_ca() && ca.is_signed_by(anchor))));
    (!direct.is_empty()).then(|| vouched.map(Certificate::pem).collect())
}

/// Turns a failure that has lasted too long to be passing into a final one.
#[derive(Default)]
struct Grace(Cell<Option<Instant>>);

impl Grace {
    fn allow(&self, limit: Duration, error: Error) -> Error {
        let since = self.0.get().unwrap_or_else(Instant::now);
        self.0.set(Some(since));
        if since.elapsed() < limit { error.transient() } else { error }
    }
}

impl Discoverer<'_> {
    async fn persist<T>(&self, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
        let said = RefCell::new(String::new());
        let attempt = || async {
            attempt().await.inspect_err(|error| {
                if error.is_transient() && said.replace(error.message.clone()) != error.message {
                    (self.say)(format!("waiting: {error}"));
                }
            })
        };
        let result = Patience { interval: Duration::from_millis(200), timeout: self.timeout.0 }.retry(attempt).await;
        result.map_err(|error| {
            if error.is_transient() { error.during(format!("gave up after {}", self.timeout)) } else { error }
        })
    }

    fn client(&self, kubeconfig: &Kubeconfig) -> Result<Api> {
        (self.connect)(kubeconfig).map_err(|why| untrusted(format!("cannot connect to {}: {why}", kubeconfig.server)))
    }

    fn explain(&self, server: &str, error: ApiError, unreachable: &Grace) -> Error {
        if !matches!(error, ApiError::Unreachable(_)) {
            unreachable.0.set(None);
        }
        let waiting = |why: &str| Error::new(Code::DiscoveryFailed, format!("{server} {why}: {error}")).transient();
        match &error {
            ApiError::Unreachable(_) => {
                let error = Error::new(Code::EndpointUnreachable, format!("{server} cannot be reached from this machine: {error}"))
                    .hint("check the address, the route and any firewall; to wait for one that is still to come, set timeouts.discovery");
                unreachable.allow(if self.waits_for_route { Duration::MAX } else { UNREACHABLE_GRACE }, error)
            }
            ApiError::Unanswered(_) => waiting("has no API server yet; it may be starting, or the port may be wrong"),
            ApiError::Impossible(_) => untrusted(format!("{server} is not the expected cluster's API server: {error}")),
            ApiError::Refused { status, .. } if status.code == 401 => {
                untrusted(format!("{server} refuses to show cluster-info: {error}"))
                    .hint("a cluster that turns anonymous requests off is joined with --discovery-file")
            }
            ApiError::Refused { .. } => waiting("does not show cluster-info yet"),
        }
    }

    async fn fetch(&self, api: &Api, server: &str, unreachable: &Grace) -> Result<Value> {
        let info = api.try_get(&cluster_info()).await.map_err(|error| self.explain(server, error, unreachable))?;
        info.ok_or_else(|| {
            untrusted(format!("{server} has no cluster-info yet; `init` may still be running")).transient()
        })
    }

    /// Says why a token has no signature, and whether it can still get one.
    async fn unsigned(
        &self,
        info: &Value,
        verified: Option<Kubeconfig>,
        token: &Token,
        grace: &Grace,
    ) -> Result<Error> {
        let unknown = Error::new(
            Code::TokenRefused,
            format!("the cluster has no token {}: it is mistyped, expired or deleted", token.id()),
        )
        .hint(NEW_TOKEN);
        let pending =
            untrusted(format!("the controller manager has not signed cluster-info for the token {} yet", token.id()))
                .transient();
        let Some(verified) = verified else {
            let signer_works =
                info["data"].as_object().is_some_and(|data| data.keys().any(|key| key.starts_with("jws-")));
            return Ok(if signer_works { grace.allow(SIGNER_GRACE, unknown) } else { pending });
        };
        let refused = self
            .client(&verified.with_token(token))?
            .fetch("/version")
            .await
            .is_err_and(|error| error.is(|status| status.code == 401));
        Ok(if refused { grace.allow(TOKEN_GRACE, unknown) } else { pending })
    }

    /// The cluster's server and CA, found with a token. With no pins, whoever knows the token is believed.
    pub async fn by_token(&self, server: &str, token: &Token, pins: &[CaPin]) -> Result<Kubeconfig> {
        let cluster_extras = serde_json::Map::from_iter([("insecure-skip-tls-verify".to_owned(), json!(true))]);
        let stranger =
            self.client(&Kubeconfig { server: server.to_owned(), cluster_extras, ..Kubeconfig::default() })?;
        let (unreachable, unknown) = (Grace::default(), Grace::default());
        self.persist(async || {
            let info = self.fetch(&stranger, server, &unreachable).await?;
            let content = info["data"]["kubeconfig"].as_str().unwrap_or_default();
            let signature = info["data"][jws::entry_name(token)].as_str();
            if signature.is_some_and(|signature| !jws::verify(content, signature, token)) {
                let why = format!(
                    "the token {}'s secret is wrong, or {server} is not its cluster: the signature does not match",
                    token.id()
                );
                return Err(Error::new(Code::TokenRefused, why).hint(NEW_TOKEN));
            }
            let cluster = published(&info)?;
            let bundle = authorities(&cluster)?;
            let trusted = pinned(&bundle, pins).ok_or_else(|| {
                Error::new(
                    Code::PinMismatch,
                    format!("the CA of {server} has the hash {}, which was not given", bundle[0].pin()),
                )
                .hint(format!("do not copy that hash, as an impostor would show its own; {NEW_TOKEN}"))
            })?;
            let verified = Kubeconfig::public(server.to_owned(), trusted.as_bytes());
            // The server's word is not verified yet, but all that it can bring about is this refusal.
            clock::check(stranger.clock_offset(), false)?;
            if signature.is_none() {
                return Err(self.unsigned(&info, Some(verified).filter(|_| !pins.is_empty()), token, &unknown).await?);
            }
            if self.fetch(&self.client(&verified)?, server, &unreachable).await?["data"]["kubeconfig"] != content {
                return Err(untrusted(format!("cluster-info at {server} differs once the server is verified")));
            }
            Ok(cluster)
        })
        .await
    }

    /// The cluster's server and CA as it publishes them, through a kubeconfig that is trusted already.
    /// Nothing if that kubeconfig may not read them.
    pub async fn by_trust(&self, trusted: &Kubeconfig) -> Result<Option<Kubeconfig>> {
        let (api, unreachable) = (self.client(trusted)?, Grace::default());
        self.persist(async || match api.try_get(&cluster_info()).await {
            Ok(info) => info.as_ref().map(published).transpose(),
            Err(error) if error.is(|status| matches!(status.code, 401 | 403)) => Ok(None),
            Err(error) => Err(self.explain(&trusted.server, error, &unreachable)),
        })
        .await
    }

    /// A discovery file from a server that this machine's own CAs vouch for.
    pub async fn download(&self, url: &str) -> Result<Vec<u8>> {
        let parsed: http::Uri = url.parse().map_err(|_| untrusted("the discovery file's URL is not valid"))?;
        let host = parsed.authority().map_or("", |authority| authority.as_str().rsplit('@').next().unwrap_or_default());
        let api = self
            .client(&Kubeconfig { server: format!("https://{host}"), ..Kubeconfig::default() })?
            .patient_for(UNREACHABLE_GRACE);
        let path = parsed.path_and_query().map_or("/", |path| path.as_str());
        api.download(path).await.map_err(|error| Error { code: Code::DiscoveryFailed, ..error })
    }
}

#[cfg(test)]
mod tests;
