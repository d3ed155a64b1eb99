//! A node's certificates as they are, by the names that `kubeadm certs` has for them. Reissuing one keeps what it
//! says, so none of this needs the cluster or its configuration.

use std::path::PathBuf;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{kubeconfigs, kubelet, signing};
use crate::config::kubeconfig::{Kubeconfig, Material, embedded};
use crate::engine::{Context, File};
use crate::error::{Code, Error, Result};
use crate::pki::table::{ACCOUNTS, CLUSTER_CA, Ca, LEAVES, phase_name};
use crate::pki::{Authority, Certificate, Key};

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Pair(&'static str),
    Kubeconfig(&'static str),
}

#[derive(Clone, Copy)]
pub struct Credential {
    pub ca: &'static Ca,
    place: Place,
}

pub struct Held {
    pub certificate: Certificate,
    /// Nothing if it is unusable, or another certificate's.
    key: Option<Key>,
}

pub const KUBELET: Credential = Credential { ca: &CLUSTER_CA, place: Place::Kubeconfig("kubelet") };

pub fn every() -> Vec<Credential> {
    let pairs = LEAVES.iter().map(|leaf| Credential { ca: leaf.signer, place: Place::Pair(leaf.stem) });
    let accounts =
        ACCOUNTS.iter().map(|account| Credential { ca: &CLUSTER_CA, place: Place::Kubeconfig(account.name) });
    let mut all: Vec<_> = pairs.chain(accounts).collect();
    all.sort_by_key(Credential::name);
    all
}

/// Those that this node is meant to have.
pub fn of_node(cx: &Context) -> Vec<Credential> {
    let (spec, layout) = (cx.spec(), cx.layout());
    let is_expected = |credential: &Credential| match credential.place {
        _ if credential.is_kubelets() => spec.sandbox.is_none(),
        _ if spec.is_worker() => false,
        _ => {
            credential.ca.stem != "etcd/ca" || layout.etcd_data.is_some() || cx.exists(&layout.certificate("etcd/peer"))
        }
    };
    every().into_iter().filter(is_expected).collect()
}

impl Credential {
    pub fn name(&self) -> String {
        match self.place {
            Place::Pair(stem) => phase_name(stem),
            Place::Kubeconfig(name) => format!("{name}.conf"),
        }
    }

    pub fn is_kubelets(&self) -> bool {
        self.place == KUBELET.place
    }

    /// The cluster works without it.
    pub fn is_optional(&self) -> bool {
        self.place == Place::Kubeconfig("super-admin")
    }

    pub fn path(&self, cx: &Context) -> PathBuf {
        match self.place {
            Place::Pair(stem) => cx.layout().certificate(stem),
            Place::Kubeconfig(name) => cx.layout().kubeconfig(name),
        }
    }

    fn damaged(&self, cx: &Context, why: String) -> Error {
        let command = if cx.spec().is_worker() { "`bootstrap join` with a new token" } else { "`bootstrap init`" };
        Error::new(Code::KeyMaterial, format!("{} is unusable: {why}", self.path(cx).display()))
            .hint(format!("{command} makes it again"))
    }

    /// Nothing if the file is missing.
    pub fn read(&self, cx: &Context) -> Result<Option<Held>> {
        let Some(content) = cx.read(&self.path(cx))? else { return Ok(None) };
        let (certificate, key) = match self.place {
            Place::Pair(stem) => (content, cx.read(&cx.layout().key(stem)).ok().flatten().unwrap_or_default()),
            Place::Kubeconfig(name) => {
                let whole =
                    kubeconfigs::read(cx, name)?.and_then(|kubeconfig| kubeconfigs::with_files(cx, &kubeconfig));
                let whole = whole.map_err(|why| self.damaged(cx, why))?;
                (embedded(&whole.certificate).to_vec(), embedded(&whole.key).to_vec())
            }
        };
        let certificate = Certificate::from_pem(&certificate).map_err(|why| self.damaged(cx, why))?;
        Ok(Some(Held { key: Key::from_pem(&key).ok().filter(|key| certificate.belongs_to(key)), certificate }))
    }

    fn write(&self, cx: &Context, certificate: &str, key: &Key, reason: &str) -> Result<()> {
        let (certificate_file, key_file) = match self.place {
            Place::Pair(stem) => (cx.layout().certificate(stem), cx.layout().key(stem)),
            Place::Kubeconfig(name) => match kubeconfigs::read(cx, name)?.map_err(|why| self.damaged(cx, why))? {
                Kubeconfig {
                    certificate: Some(Material::File(certificate)), key: Some(Material::File(key)), ..
                } => (certificate, key),
                present => {
                    let (certificate, key) =
                        (Some(Material::Embedded(certificate.into())), Some(Material::Embedded(key.pem().to_vec())));
                    return cx.ensure(
                        File::private(self.path(cx), Kubeconfig { certificate, key, ..present }.to_yaml()),
                        reason,
                    );
                }
            },
        };
        if certificate_file == key_file {
            // The kubelet keeps both in one file, behind a link that it insists on.
            let store = key_file.canonicalize().unwrap_or(key_file);
            return cx.ensure(File::private(store, [certificate.as_bytes(), key.pem()].concat()), reason);
        }
        // A server reloads when its certificate is replaced, so the key has to be there by then.
        cx.ensure(File::private(key_file, key.pem()), reason)?;
        cx.ensure(File::public(certificate_file, certificate), reason)
    }

    /// Without `ca`, the cluster is asked to sign, which it does for a kubelet that still has a valid credential.
    pub async fn reissue(&self, cx: &Context, held: Held, ca: Option<&Authority>, reason: &str) -> Result<()> {
        let (profile, cluster) = (held.certificate.profile(), cx.spec().cluster());
        let key = match held.key {
            Some(key) => key,
            None => cx.new_key(held.certificate.key_algorithm().unwrap_or(cluster.key_algorithm())).await,
        };
        let certificate = match ca {
            Some(ca) => ca.issue(&profile, &key, cluster.leaf_validity.0, Timestamp::now())?,
            // A dry run has no answer, and any other text stands for it.
            None => signing::ask_cluster(cx, &profile, &key).await?.unwrap_or_else(|| held.certificate.pem() + "\n"),
        };
        if self.is_kubelets() {
            kubelet::note_new_credential(cx)?;
        }
        self.write(cx, &certificate, &key, reason)
    }
}

impl Held {
    pub fn expires_within(&self, period: Duration) -> bool {
        self.certificate.not_after().duration_since(Timestamp::now()) < period.try_into().unwrap_or_default()
    }

    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// So that reissuing makes a new one.
    pub fn without_key(self) -> Self {
        Self { key: None, ..self }
    }
}
