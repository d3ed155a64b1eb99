//! Turns flags, a file, what the node was set up with and what can be detected into one [`Spec`].

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

pub use super::stored::kubelet_has_enrolled;
use super::stored::{self, Stored};
use crate::config::{
    ClusterConfig, Component, Configuration, DEFAULT_API_PORT, Documents, InitConfig, Kind, Layout, Machine, Patches,
    Ports, RunOptions, SandboxSpec, Spec, Version,
};
use crate::error::{Code, Error, Result};
use crate::host::{Lock, files, machine, sandbox};

const VERSION: &str = "kubernetesVersion";

/// What a file need not repeat, because it was detected the first time.
const KEPT: [(Kind, &str); 4] = [
    (Kind::Cluster, VERSION),
    (Kind::Init, "localAPIEndpoint.advertiseAddress"),
    (Kind::Init, "nodeRegistration.name"),
    (Kind::Init, "nodeRegistration.criSocket"),
];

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
    pub skipped_phases: Option<Vec<String>>,
    pub options: RunOptions,
}

impl Request {
    pub fn file_documents(&self) -> Result<Option<Documents>> {
        self.file
            .as_ref()
            .map(|path| Documents::parse(&path.to_string_lossy(), &files::read_required(path)?))
            .transpose()
    }

    /// The flags, laid over documents.
    pub fn apply(&self, documents: &mut Documents) {
        for setting in &self.settings {
            documents.set(setting.kind, setting.path, &setting.value, &setting.flag);
        }
    }

    /// With a file, the file is the whole wish. Without one, whatever the flags do not mention stays.
    fn wish(&self, file: Option<Documents>, stored: &Stored) -> Result<Documents> {
        let mut documents = match file {
            Some(file) if file.has(Kind::Init) || file.has(Kind::Cluster) => file,
            Some(_) => {
                return Err(Error::new(
                    Code::InvalidConfig,
                    "--config: the file has no InitConfiguration or ClusterConfiguration",
                ));
            }
            None if stored.has_cluster && !stored.documents.has(Kind::Cluster) => {
                let why = "this node is part of a cluster whose configuration cannot be read, and the defaults could break it";
                return Err(Error::new(Code::UnsafeChange, why)
                    .hint("on a control plane, pass the cluster's configuration with --config"));
            }
            None => stored.documents.clone(),
        };
        for (kind, path) in KEPT.into_iter().filter(|_| stored.has_cluster) {
            documents.inherit(&stored.documents, kind, path);
        }
        self.apply(&mut documents);
        Ok(documents)
    }
}

/// The version to use where the documents name none, or only a release label such as `stable-1`.
pub async fn settle_version(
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

/// Skipping an add-on is remembered as turning it off, as kubeadm does, so that no later run installs it.
fn disable_skipped_addons(cluster: &mut ClusterConfig, skipped: &[String]) {
    let is_skipped = |name| skipped.iter().any(|phase| ["addon", "addon/all", name].contains(&phase.as_str()));
    cluster.dns.disabled |= is_skipped("addon/coredns");
    cluster.proxy.disabled |= is_skipped("addon/kube-proxy");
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

/// Says which settings a sandbox replaces with its own.
fn warn_of_sandbox_overrides(config: &Configuration, warn: &dyn Fn(String)) {
    let (cluster, usual) = (&config.cluster, Layout::standard(None));
    let layout = Layout::new(cluster, None);
    let moved = |component| cluster.extras(component).1.iter().any(|mount| mount.host_path != mount.mount_path);
    let overridden = [
        (
            layout.certificates != usual.certificates,
            "certificatesDir is not used: a sandbox keeps its certificates in its own folder",
        ),
        (
            layout.etcd_data.is_some() && layout.etcd_data != usual.etcd_data,
            "dataDir is not used: a sandbox keeps etcd's data in its own folder",
        ),
        (
            config.init.api.address.is_some_and(|address| address != Ipv4Addr::LOCALHOST),
            "advertiseAddress is not used: a sandbox listens on 127.0.0.1",
        ),
        (
            cluster.endpoint.is_some(),
            "controlPlaneEndpoint only goes into the certificate: a sandbox is reached at 127.0.0.1",
        ),
        (
            Component::ALL.into_iter().any(moved),
            "extraVolumes are not mounted: a sandbox's programs see files at their hostPath",
        ),
    ];
    overridden.into_iter().filter(|(applies, _)| *applies).for_each(|(_, text)| warn(text.to_owned()));
}

/// The versions of a sandbox's API server and etcd. Every missing program is reported at once.
async fn sandbox_versions(needs_etcd: bool) -> Result<(Version, Option<Version>)> {
    let needed = Component::ALL.into_iter().filter(|component| needs_etcd || *component != Component::Etcd);
    Error::all(needed.filter_map(|component| sandbox::find_program(component.word()).err()))?;
    let etcd = async { if needs_etcd { sandbox::program_version("etcd").await.map(Some) } else { Ok(None) } };
    tokio::try_join!(sandbox::program_version(Component::ApiServer.word()), etcd)
}

/// Fills in what the configuration leaves to be detected.
pub(super) fn complete(
    mut config: Configuration,
    request: &Request,
    sandbox: Option<(SandboxSpec, Ports)>,
    warn: &dyn Fn(String),
) -> Result<Spec> {
    let invalid = |why| Error::new(Code::InvalidConfig, why);
    let hostname = machine::hostname();
    // Stored without a port, the endpoint would mean something else on a node with another bindPort.
    let bind_port = config.init.api.port.unwrap_or(DEFAULT_API_PORT);
    config.cluster.endpoint = config.cluster.endpoint.map(|endpoint| endpoint.or_port(bind_port));
    let (init, cluster) = (&mut config.init, &config.cluster);
    let node_name = match &init.node.name {
        Some(name) => name.clone(),
        None if sandbox.is_some() => "sandbox".parse().map_err(invalid)?,
        None => hostname
            .parse()
            .map_err(|why| invalid(format!("the host name {why}")).hint("name the node with --node-name"))?,
    };
    let (address, cri_socket, ports) = match &sandbox {
        Some((_, ports)) => (Ipv4Addr::LOCALHOST.into(), Default::default(), *ports),
        None => {
            let socket = init.node.cri_socket.clone().map_or_else(machine::cri_socket, Ok)?;
            init.node.cri_socket = Some(socket.clone());
            init.api.port.get_or_insert(DEFAULT_API_PORT);
            (detect_address(init.api.address, cluster)?, socket, Ports::STANDARD)
        }
    };
    (init.node.name, init.api.address) = (Some(node_name.clone()), Some(address));
    let sandbox = sandbox.map(|(sandbox, _)| sandbox);
    let mut layout = Layout::new(cluster, sandbox.as_ref().map(|sandbox| sandbox.root.as_path()));
    layout.kubeconfigs = request.kubeconfig_dir.clone().unwrap_or(layout.kubeconfigs);
    let version = cluster.version.clone().unwrap_or(Version::FALLBACK);
    let proxy_variables = if sandbox.is_some() { Default::default() } else { machine::proxy_variables() };
    Ok(Spec {
        running: None,
        release: version.release().map_err(invalid)?,
        version,
        node_name: node_name.to_string(),
        address,
        cri_socket,
        ports: Ports { api_server: init.api.port.unwrap_or(ports.api_server), ..ports },
        layout,
        patches: read_patches(init, warn)?,
        machine: Machine { hostname, trust_folders: machine::trust_folders(), proxy_variables },
        sandbox,
        options: request.options.clone(),
        config,
    })
}

/// The spec for `init` and its phases, with the locks that reserve a new sandbox's ports.
pub async fn init(request: &Request, warn: &dyn Fn(String)) -> Result<(Spec, Vec<Lock>)> {
    let (root, file) = (request.sandbox.as_deref(), request.file_documents()?);
    let ports = root
        .map(|root| sandbox::stored_ports(root)?.map_or_else(sandbox::free_ports, |ports| Ok((ports, Vec::new()))))
        .transpose()?;
    let (ports, locks) = ports.map_or((None, Vec::new()), |(ports, locks)| (Some(ports), locks));
    let stored = stored::load(root, warn).await?;
    let mut documents = request.wish(file, &stored)?;

    let mut sandbox = None;
    if let Some((root, ports)) = root.zip(ports) {
        let (installed, etcd_version) =
            sandbox_versions(documents.text(Kind::Cluster, "etcd.external.endpoints.0").is_none()).await?;
        settle_version(&mut documents, async || Some(installed.clone()), warn).await;
        if let Some(wanted) =
            documents.text(Kind::Cluster, VERSION).and_then(Version::find_in).filter(|wanted| *wanted != installed)
        {
            let why = format!("the sandbox is for Kubernetes {wanted}, but the kube-apiserver on PATH is {installed}");
            return Err(Error::new(Code::ProgramMissing, why)
                .hint(format!("put {wanted} on PATH, or ask for {installed} in a new sandbox")));
        }
        sandbox = Some((SandboxSpec { root: root.to_owned(), etcd_version }, ports));
    } else {
        settle_version(&mut documents, machine::kubelet_version, warn).await;
    }
    let (mut config, warnings) = documents.configuration()?;
    warnings.into_iter().for_each(warn);
    disable_skipped_addons(&mut config.cluster, request.skipped_phases.as_ref().unwrap_or(&config.init.skip_phases));
    if sandbox.is_some() {
        warn_of_sandbox_overrides(&config, warn);
    }

    let mut spec = complete(config, request, sandbox, warn)?;
    if stored.has_cluster && stored.documents.has(Kind::Cluster) {
        let (running, _) = stored.documents.configuration()?;
        spec.machine.proxy_variables = stored::proxy_variables(&spec.layout, [&running.cluster, spec.cluster()]);
        spec.running = Some(running);
    }
    Ok((spec, locks))
}
