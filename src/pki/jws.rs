//! The detached signatures by which a token's holder knows that `cluster-info` is genuine.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::config::Token;

/// The key of a token's signature in `cluster-info`.
pub fn entry_name(token: &Token) -> String {
    format!("jws-kubeconfig-{}", token.id())
}

/// Byte for byte what the controller manager writes, so that it finds nothing to correct.
pub fn sign(content: &str, token: &Token) -> String {
    let header = URL_SAFE_NO_PAD.encode(format!(r#"{{"alg":"HS256","kid":"{}"}}"#, token.id()));
    let key = hmac::Key::new(hmac::HMAC_SHA256, token.secret().as_bytes());
    let signature = hmac::sign(&key, format!("{header}.{}", URL_SAFE_NO_PAD.encode(content)).as_bytes());
    format!("{header}..{}", URL_SAFE_NO_PAD.encode(signature))
}
