//! The detached signatures by which a token's holder knows that `cluster-info` is genuine.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::config::Token;

/// The key of a token's signature in `cluster-info`.
pub fn entry_name(token: &Token) -> String {
    format!("jws-kubeconfig-{}", token.id())
}

fn key(token: &Token) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, token.secret().as_bytes())
}

fn signed_text(header: &str, content: &str) -> String {
    format!("{header}.{}", URL_SAFE_NO_PAD.encode(content))
}

/// Byte for byte what the controller manager writes, so that it finds nothing to correct.
pub fn sign(content: &str, token: &Token) -> String {
    let header = URL_SAFE_NO_PAD.encode(format!(r#"{{"alg":"HS256","kid":"{}"}}"#, token.id()));
    format!("{header}..{}", URL_SAFE_NO_PAD.encode(hmac::sign(&key(token), signed_text(&header, content).as_bytes())))
}

/// The algorithm is always HS256, whatever the header says.
pub fn verify(content: &str, signature: &str, token: &Token) -> bool {
    let parts = signature.split_once("..").and_then(|(header, tag)| Some((header, URL_SAFE_NO_PAD.decode(tag).ok()?)));
    parts.is_some_and(|(header, tag)| hmac::verify(&key(token), signed_text(header, content).as_bytes(), &tag).is_ok())
}
