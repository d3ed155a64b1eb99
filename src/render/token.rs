//! Bootstrap tokens as the Secrets that hold them.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::{secret, secret_entry};
use crate::config::Token;

pub const SECRET_TYPE: &str = "bootstrap.kubernetes.io/token";

#[derive(Clone, Debug, PartialEq)]
pub struct TokenSecret {
    pub token: Token,
    pub description: String,
    pub expires: Option<Timestamp>,
    pub usages: Vec<String>,
    pub groups: Vec<String>,
}

pub fn secret_name(id: &str) -> String {
    format!("bootstrap-token-{id}")
}

/// When something that lives for `ttl` from `now` ends. Zero means never.
pub fn expiry(now: Timestamp, ttl: Duration) -> Option<Timestamp> {
    (!ttl.is_zero()).then(|| now.checked_add(ttl).unwrap_or(Timestamp::MAX))
}

impl TokenSecret {
    /// Reads a Secret as the API server's authenticator does; a malformed one is no token.
    pub fn from_object(object: &Value) -> Option<Self> {
        let text = |key: &str| String::from_utf8(secret_entry(object, key)?).ok();
        let token: Token = format!("{}.{}", text("token-id")?, text("token-secret")?).parse().ok()?;
        let keys = object["data"].as_object()?.keys().filter(|key| text(key).as_deref() == Some("true"));
        let usages = keys.filter_map(|key| key.strip_prefix("usage-bootstrap-")).map(str::to_owned).collect();
        let groups =
            text("auth-extra-groups").map(|groups| groups.split(',').map(str::to_owned).collect()).unwrap_or_default();
        let expires = text("expiration").map(|time| time.parse()).transpose().ok()?;
        let is_named = object["metadata"]["name"] == secret_name(token.id());
        is_named.then(|| Self { token, description: text("description").unwrap_or_default(), expires, usages, groups })
    }

    pub fn to_object(&self) -> Value {
        let expires = self.expires.map(|time| time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string());
        let fields = [
            ("token-id", self.token.id().to_owned()),
            ("token-secret", self.token.secret().to_owned()),
            ("description", self.description.clone()),
            ("expiration", expires.unwrap_or_default()),
            ("auth-extra-groups", self.groups.join(",")),
        ];
        let set = fields.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.to_owned(), value));
        let usages = self.usages.iter().map(|usage| (format!("usage-bootstrap-{usage}"), "true".to_owned()));
        secret(&secret_name(self.token.id()), SECRET_TYPE, set.chain(usages))
    }

    pub fn is_valid_at(&self, time: Timestamp) -> bool {
        self.expires.is_none_or(|expires| expires > time)
    }

    pub fn signs(&self) -> bool {
        self.usages.iter().any(|usage| usage == "signing")
    }
}
