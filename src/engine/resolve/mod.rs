//! Turns flags, a file, what the node was set up with and what can be detected into one [`Spec`].

pub mod init;
pub mod join;
pub mod node;
pub mod reset;
mod stored;
pub mod upgrade;

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

pub use self::stored::has_served;
use super::{Phase, Selection};
use crate::cluster::{Api, ObjectRef, Route};
use crate::config::kubeconfig::Kubeconfig;
use crate::config::{
    ClusterConfig, Configuration, DEFAULT_API_PORT, Documents, InitConfig, Kind, Layout, Machine, Patches, Ports,
    PullPolicy, RunOptions, SandboxSpec, Spec, Version,
};
use crate::error::{Code, Error, Result};
use crate::host::{files, machine, manifests};
use crate::render::SYSTEM;
use crate::render::stored::PLACES;

const VERSION: &str = "kubernetesVersion";

/// A flag's value, as the field that it sets.
pub struct Setting {
    pub kind: Kind,
    pub path: &'static str,
    pub value: Value,
    pub flag: String,
}

/// What the command line asks for.
#[derive(Default)]
pub struct Request {
    pub sandbox: Option<PathBuf>,
    pub file: Option<PathBuf>,
    pub settings: Vec<Setting>,
    pub kubeconfig_dir: Option<PathBuf>,
    /// The phase or group that was named, if only that is to run.
    pub only: Option<String>,
    pub skipped_phases: Option<Vec<String>>,
    pub options: RunOptions,
    pub hardened: Option<bool>,
    pub manifests: Vec<PathBuf>,
}

impl Request {
    pub fn file_documents(&self) -> Result<Option<Documents>> {
        self.file.as_deref().map(read_documents).transpose()
    }

    /// Asking the kubelet takes longer than most single phases do, so only those that need to do it.
    async fn kubelet_version(&self) -> Option<Version> {
        let is_needed = self.only.as_deref().is_none_or(|phase| ["preflight", "kubelet-start"].contains(&phase));
        if is_needed && self.sandbox.is_none() { machine::kubelet_version().await } else { None }
    }

    /// The phases to run. `configured` is the file's `skipPhases`, which the flag replaces.
    pub fn selection<S>(&self, configured: &[String], phases: &[Phase<S>]) -> Result<Selection> {
        match &self.only {
            Some(name) => Ok(Selection::Only(name.clone())),
            None => Selection::skipping(self.skipped_phases.as_deref().unwrap_or(configured), phases),
        }
    }

    /// The flags, laid over documents.
    pub fn apply(&self, documents: &mut Documents) {
        for setting in &self.settings {
            documents.set(setting.kind, setting.path, &setting.value, &setting.flag);
        }
    }
}

pub fn read_documents(path: &Path) -> Result<Documents> {
    Documents::parse(&path.to_string_lossy(), &files::read_required(path)?)
}

/// The configuration that a kubeconfig's cluster stores.
pub async fn stored_in_cluster(kubeconfig: &Path) -> Result<Documents> {
    let unusable = |why| Error::new(Code::BadKubeconfig, format!("{} is unusable: {why}", kubeconfig.display()));
    let api = Api::connect(&read_kubeconfig(kubeconfig)?, Route::AsWritten).map_err(unusable)?;
    let ids = PLACES.map(|(_, name, _)| ObjectRef::new::<k8s_openapi::api::core::v1::ConfigMap>(Some(SYSTEM), name));
    stored::documents_of(&futures::future::try_join_all(ids.iter().map(|id| api.get(id))).await?)
}

/// A spec that is good for naming and pulling images, on any machine.
pub async fn images(request: &Request, mut documents: Documents, warn: &dyn Fn(String)) -> Result<Spec> {
    documents.update(request.file_documents()?.unwrap_or_default());
    request.apply(&mut documents);
    settle_installed_version(&mut documents, warn).await;
    let (mut config, warnings) = documents.configuration()?;
    warnings.into_iter().for_each(warn);
    // The command asks for a pull, whatever the node's policy is.
    (config.init.patches, config.init.node.pull_policy) = (None, PullPolicy::Always);
    complete(config, request, Place::Unadvertised, warn)
}

pub async fn settle_installed_version(documents: &mut Documents, warn: &dyn Fn(String)) {
    settle_version(documents, machine::kubelet_version, warn).await;
}

/// A kubeconfig with its files read in. `source` names it in messages.
fn parse_kubeconfig(source: &str, bytes: &[u8], folder: &Path) -> Result<Kubeconfig> {
    let unusable = |why| Error::new(Code::BadKubeconfig, format!("{source} is unusable: {why}"));
    Kubeconfig::parse(bytes, folder).map_err(unusable)?.embed(files::read_required)
}

pub fn read_kubeconfig(path: &Path) -> Result<Kubeconfig> {
    parse_kubeconfig(&path.to_string_lossy(), &files::read_required(path)?, path.parent().unwrap_or(path))
}

/// The version to use where the documents name none, or only a release label such as `stable-1`.
async fn settle_version(
    documents: &mut Documents,
    installed: impl AsyncFnOnce() -> Option<Version>,
    warn: &dyn Fn(String),
) {
    let given = documents.text(Kind::Cluster, VERSION).map(str::to_owned);
    let label = given.as_deref().and_then(|text| text.strip_prefix("stable").or(text.strip_prefix("latest")));
    if given.is_some() && label.is_none() {
        return;
    }
    let version = installed().await.unwrap_or(Version::FALLBACK);
    let (major, minor) = version.major_minor();
    // A label for another minor version stays, and is refused as not being a version.
    if label.is_none_or(|series| {
        ["".to_owned(), format!("-{major}"), format!("-{major}.{minor}")].iter().any(|fits| fits == series)
    }) {
        given.inspect(|label| {
            warn(format!("using the installed {version} for {label:?}; release labels are not looked up"))
        });
        documents.set(Kind::Cluster, VERSION, &json!(version), "the installed Kubernetes");
    }
}

fn read_patches(init: &mut InitConfig, warn: &dyn Fn(String)) -> Result<Patches> {
    let mut patches = Patches::default();
    let Some(folder) = init.patches.as_mut().filter(|folder| !folder.directory.is_empty()) else { return Ok(patches) };
    let given = Path::new(&folder.directory);
    let path = given.canonicalize().map_err(|error| Error::file("read the patches in", given, &error))?;
    for file in files::list(&path)?.iter().filter(|file| !file.is_dir()) {
        patches.add(&file.to_string_lossy(), || files::read_required(file))?.map(warn);
    }
    // It is stored, and a later run may start in another folder.
    folder.directory = path.to_string_lossy().into_owned();
    Ok(patches)
}

fn detect_address(given: Option<IpAddr>, cluster: &ClusterConfig) -> Result<IpAddr> {
    match given {
        Some(address) if address.is_loopback() => Err(Error::new(
            Code::InvalidConfig,
            format!("the advertise address {address} cannot be reached by pods or other nodes"),
        )
        .hint("give one of this machine's other addresses, or use `--sandbox DIR` for a control plane on loopback")),
        Some(address) if !address.is_unspecified() => Ok(address),
        _ => machine::default_address(given.unwrap_or(cluster.networking.service_subnet.address(0)).is_ipv4()),
    }
}

enum Place {
    ControlPlane,
    /// A worker, or any machine on which nothing is written that holds its address. It needs no default route.
    Unadvertised,
    Sandbox(SandboxSpec, Ports),
}

/// Fills in what the configuration leaves to be detected.
fn complete(mut config: Configuration, request: &Request, place: Place, warn: &dyn Fn(String)) -> Result<Spec> {
    let invalid = |why| Error::new(Code::InvalidConfig, why);
    let hostname = machine::hostname();
    // Stored without a port, the endpoint would mean something else on a node with another bindPort.
    let bind_port = config.init.api.port.unwrap_or(DEFAULT_API_PORT);
    config.cluster.endpoint = config.cluster.endpoint.map(|endpoint| endpoint.or_port(bind_port));
    let (init, cluster) = (&mut config.init, &config.cluster);
    let node_name = match &init.node.name {
        Some(name) => name.clone(),
        None if matches!(place, Place::Sandbox(..)) => "sandbox".parse().map_err(invalid)?,
        None => hostname
            .parse()
            .map_err(|why| invalid(format!("the host name {why}")).hint("name the node with --node-name"))?,
    };
    init.node.name = Some(node_name.clone());
    let (sandbox, ports) = match place {
        Place::Sandbox(sandbox, ports) => {
            init.api.address = Some(Ipv4Addr::LOCALHOST.into());
            (Some(sandbox), ports)
        }
        Place::ControlPlane | Place::Unadvertised => {
            init.node.cri_socket = Some(init.node.cri_socket.clone().map_or_else(machine::cri_socket, Ok)?);
            if matches!(place, Place::ControlPlane) {
                (init.api.address, init.api.port) = (Some(detect_address(init.api.address, cluster)?), Some(bind_port));
            }
            (None, Ports::STANDARD)
        }
    };
    let mut layout = Layout::new(cluster, sandbox.as_ref().map(|sandbox| sandbox.root.as_path()));
    layout.kubeconfigs = request.kubeconfig_dir.clone().unwrap_or(layout.kubeconfigs);
    let version = cluster.version.clone().unwrap_or(Version::FALLBACK);
    let proxy_variables = if sandbox.is_some() { Default::default() } else { machine::proxy_variables() };
    Ok(Spec {
        running: None,
        unconfirmed: false,
        release: version.release().map_err(invalid)?,
        version,
        node_name: node_name.to_string(),
        address: init.api.address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
        cri_socket: init.node.cri_socket.clone().unwrap_or_default(),
        ports: Ports { api_server: init.api.port.unwrap_or(ports.api_server), ..ports },
        layout,
        patches: read_patches(init, warn)?,
        machine: Machine {
            hostname,
            trust_folders: machine::trust_folders(),
            uses_systemd_resolved: machine::uses_systemd_resolved(),
            kubelet_version: None,
            proxy_variables,
        },
        sandbox,
        join: None,
        upgrade: None,
        installed: Default::default(),
        manifests: if request.manifests.is_empty() { Vec::new() } else { manifests::read(&request.manifests)? }.into(),
        options: RunOptions { is_one_phase: request.only.is_some(), ..request.options.clone() },
        config,
    })
}
