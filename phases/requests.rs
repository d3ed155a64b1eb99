//! Keys and signing requests for an external CA. A key that exists is kept, since its request may be out for signing.

use std::path::PathBuf;

use futures::future::try_join_all;

use super::{authorities, kubeconfigs, settings};
use crate::config::kubeconfig::{Kubeconfig, Material, embedded};
use crate::engine::{Context, File};
use crate::error::{Code, Error, Result};
use crate::pki::table::{ACCOUNTS, Account, LEAVES, Leaf};
use crate::pki::{self, Key, Profile};

fn ensure_request(cx: &Context, path: PathBuf, profile: &Profile, key: &Key) -> Result<()> {
    let request = pki::request(profile, key)?;
    if cx.read(&path)?.is_some_and(|present| pki::ask_the_same(&present, request.as_bytes())) {
        return Ok(());
    }
    cx.ensure(File::private(path, request).without_backup(), "it asks for something else")
}

async fn for_leaf(cx: &Context, leaf: &Leaf) -> Result<()> {
    let key = authorities::key_of(cx, leaf.stem).await?;
    ensure_request(cx, cx.layout().key(leaf.stem).with_extension("csr"), &(leaf.profile)(cx.spec()), &key)
}

/// The key goes into a kubeconfig that lacks only its certificate and CA.
async fn for_account(cx: &Context, account: &Account) -> Result<()> {
    let (spec, path, profile) = (cx.spec(), cx.layout().kubeconfig(account.name), (account.profile)(cx.spec()));
    let key = if cx.exists(&path) {
        let whole =
            kubeconfigs::read(cx, account.name)?.and_then(|kubeconfig| kubeconfigs::with_files(cx, &kubeconfig));
        let key = whole.and_then(|whole| Key::from_pem(embedded(&whole.key)));
        key.map_err(|why| {
            Error::new(Code::BadKubeconfig, format!("{} has no usable key: {why}", path.display())).hint("move it away")
        })?
    } else {
        let key = cx.new_key(spec.cluster().key_algorithm()).await;
        let kubeconfig = Kubeconfig {
            cluster_name: spec.cluster().name.clone(),
            server: account.server(spec),
            user_name: profile.common_name.clone(),
            key: Some(Material::Embedded(key.pem().to_vec())),
            ..Kubeconfig::default()
        };
        cx.ensure(File::private(path.clone(), kubeconfig.to_yaml()), "")?;
        key
    };
    ensure_request(cx, path.with_added_extension("csr"), &profile, &key)
}

pub async fn generate(cx: &Context) -> Result<()> {
    settings::mark_sandbox(cx).await?;
    let leaves =
        try_join_all(LEAVES.iter().filter(|leaf| leaf.signer.is_needed(cx.spec())).map(|leaf| for_leaf(cx, leaf)));
    tokio::try_join!(leaves, try_join_all(ACCOUNTS.iter().map(|account| for_account(cx, account)))).map(drop)
}
