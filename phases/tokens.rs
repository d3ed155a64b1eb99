//! The `token` commands.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;

use super::bootstrap_token;
use crate::cluster::{ObjectRef, discovery};
use crate::config::kubeconfig::Kubeconfig;
use crate::config::{GoDuration, Token, TokenConfig};
use crate::engine::{Effects, Objects};
use crate::error::{Code, Error, Result};
use crate::render::SYSTEM;
use crate::render::token::{TokenSecret, secret_name};
use crate::retry::Patience;

const PATIENCE: Patience = Patience { interval: Duration::from_millis(10), timeout: Duration::from_secs(5) };

/// Returns once the token works: the server accepts it, and `cluster-info` is signed for it.
pub async fn create(
    cx: &Effects,
    cluster: &Objects<'_>,
    kubeconfig: &Kubeconfig,
    entry: &TokenConfig,
) -> Result<Token> {
    let token = entry.token.clone().unwrap_or_else(Token::generate);
    let object = cluster.get(&ObjectRef::new::<Secret>(Some(SYSTEM), &secret_name(token.id()))).await?;
    let live = object
        .and_then(|object| Some((TokenSecret::from_object(&object)?, object)))
        .filter(|(secret, _)| secret.is_valid_at(Timestamp::now()));
    if live.as_ref().is_some_and(|(secret, _)| secret.token != token) {
        return Err(Error::new(
            Code::UnsafeChange,
            format!("a token with the id {} exists, and has another secret", token.id()),
        )
        .hint(format!("delete it first, with `bootstrap token delete {}`", token.id())));
    }
    let secret = bootstrap_token::ensure_token(
        cluster,
        live.as_ref(),
        &TokenConfig { token: Some(token.clone()), ..entry.clone() },
        None,
    )
    .await?;
    if !secret.is_valid_at(Timestamp::now()) {
        return Err(Error::new(Code::InvalidConfig, format!("the token {} would have expired already", token.id())));
    }
    // The token exists by now, so its holder has to be told of it whatever else happens.
    if let Err(error) =
        bootstrap_token::sign_cluster_info(cluster, std::slice::from_ref(&secret), GoDuration(PATIENCE.timeout)).await
    {
        cx.warn(format!("the token works for discovery only once the controller manager has signed for it: {error}"));
    }
    let api = discovery::connect(&kubeconfig.with_token(&token)).map_err(|why| Error::new(Code::BadKubeconfig, why))?;
    let accepted = || async {
        match api.fetch("/version").await {
            Err(error) if error.is(|status| status.code == 401) && secret.is_valid_at(Timestamp::now()) => {
                Err(Error::pending(
                    "the API server does not accept the new token; it needs --enable-bootstrap-token-auth=true",
                ))
            }
            _ => Ok(()),
        }
    };
    if secret.usages.iter().any(|usage| usage == "authentication") {
        cx.quietly(PATIENCE.retry(accepted)).await.unwrap_or_else(|error| cx.warn(error));
    }
    Ok(token)
}

pub async fn list(cluster: &Objects<'_>) -> Result<Vec<TokenSecret>> {
    Ok(bootstrap_token::list(cluster).await?.into_iter().map(|(secret, _)| secret).collect())
}

pub async fn delete(cx: &Effects, cluster: &Objects<'_>, id: &str) -> Result<()> {
    if !cluster.delete(&ObjectRef::new::<Secret>(Some(SYSTEM), &secret_name(id))).await? {
        cx.warn(format!("the cluster has no token {id}"));
    }
    Ok(())
}
