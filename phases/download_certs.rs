//! Fetches the shared keys that `upload-certs` stored.

use std::path::PathBuf;

use k8s_openapi::api::core::v1::Secret;

use crate::cluster::ObjectRef;
use crate::engine::{Context, File};
use crate::error::{Code, Error, Result};
use crate::pki::sealed::{self, SECRET_NAME};
use crate::render::{SYSTEM, secret_entry};

const UPLOAD: &str = "run `bootstrap init phase upload-certs --upload-certs` on a control plane, and pass the key that it prints with --certificate-key";

/// The shared files that this node lacks and cannot do without.
fn missing(cx: &Context) -> Vec<PathBuf> {
    let required = sealed::shared_files(cx.spec()).into_iter().filter(|(name, _)| !sealed::is_optional(name));
    required.map(|(_, path)| path).filter(|path| !cx.exists(path)).collect()
}

pub fn require_shared_files(cx: &Context) -> Result<()> {
    let missing: Vec<_> = missing(cx).iter().map(|path| path.display().to_string()).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::new(
        Code::KeyMaterial,
        format!("a control plane needs the cluster's shared keys, and this node lacks {}", missing.join(", ")),
    )
    .hint(format!("copy them and the CAs' keys from a control plane, or {UPLOAD}")))
}

pub async fn download(cx: &Context) -> Result<()> {
    let spec = cx.spec();
    let (Some(key), Some(join)) = (&spec.init().certificate_key, &spec.join) else { return require_shared_files(cx) };
    let files = sealed::shared_files(spec);
    if files.iter().all(|(_, path)| cx.exists(path)) {
        return Ok(());
    }
    let secret = match cx.connect(&join.kubeconfig)?.get(&ObjectRef::new::<Secret>(Some(SYSTEM), SECRET_NAME)).await {
        Ok(Some(secret)) => secret,
        // What is missing is an external CA's key, and the Secret has expired since the first run.
        _ if missing(cx).is_empty() => return Ok(()),
        Ok(None) => {
            return Err(Error::new(
                Code::CertificateKeyRefused,
                "the cluster has no uploaded certificates; they expire after two hours",
            )
            .hint(UPLOAD));
        }
        Err(error) => return Err(error.hint(UPLOAD)),
    };
    let mut opened = Vec::new();
    for (name, path) in files {
        let refuse = |why: &str| Error::new(Code::CertificateKeyRefused, why).hint(UPLOAD);
        let sealed =
            secret_entry(&secret, &name).ok_or_else(|| refuse(&format!("the uploaded certificates lack {name}")))?;
        let content = sealed::open(key, &sealed)
            .ok_or_else(|| refuse("the certificate key does not open the uploaded certificates"))?;
        match cx.read(&path)? {
            _ if content.is_empty() => {}
            Some(present) if present != content => {
                return Err(Error::new(
                    Code::KeyMaterial,
                    format!("{} is not the cluster's, and keys are never replaced", path.display()),
                )
                .hint("move it away, or run `bootstrap reset`"));
            }
            _ => opened.push(if name.ends_with(".crt") {
                File::public(path, content)
            } else {
                File::private(path, content)
            }),
        }
    }
    // Each key comes before its certificate, so that a run killed in between does not leave an external CA.
    opened.into_iter().try_for_each(|file| cx.ensure(file, ""))
}
