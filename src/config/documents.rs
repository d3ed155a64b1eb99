//! The documents of a configuration, gathered from a file, the cluster and flags, and read as one.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::cluster::ClusterConfig;
use super::field::{Field, Reader, problem};
use super::join::{JoinConfig, ResetConfig};
use super::kind::{Kind, identify, intended};
use super::node::InitConfig;
use super::tree::{Content, Node, Origin};
use super::upgrade::UpgradeConfig;
use super::{fields, passthrough, security, v1beta3, validate, yaml};
use crate::error::{Code, Error, Result, SHOWN};

/// Documents that are well-formed YAML but whose fields have not been looked at.
#[derive(Clone, Default)]
pub struct Documents {
    trees: BTreeMap<Kind, Node>,
    /// The documents that a cluster stores. A newer kubeadm may have written them, so a strange field is no typo.
    from_cluster: BTreeSet<Kind>,
    has_v1beta3: bool,
    warnings: Vec<String>,
}

/// What `init` is asked for, with defaults, before anything is detected.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Configuration {
    pub init: InitConfig,
    pub cluster: ClusterConfig,
    /// The settings that differ from kubeadm's defaults. Fields that this program does not know are kept.
    pub kubelet: Value,
    pub kube_proxy: Value,
}

fn invalid(mut problems: Vec<String>) -> Result<()> {
    // Each starts with its place, which for a file is `NAME:LINE: `.
    problems.sort_by_cached_key(|problem| problem.split_once(": ")?.0.rsplit_once(':')?.1.parse::<u64>().ok());

    Error::all(problems.into_iter().map(|problem| Error::new(Code::InvalidConfig, problem)))
}

impl Documents {
    /// `source` names the input in messages.
    pub fn parse(source: &str, bytes: &[u8]) -> Result<Self> {
        let nodes = Node::parse_all(source, bytes).map_err(|error| {
            Error::new(Code::InvalidConfig, problem(&Origin { line: error.line, ..Origin::named(source) }, "", error))
        })?;
        let (mut documents, mut problems, mut moved) = (Self::default(), Vec::new(), Vec::new());
        for mut node in nodes {
            match identify(&mut node) {
                Err(problem) => problems.push(problem),
                Ok(None) => documents.warnings.push(problem(
                    &node.origin,
                    "",
                    "ignoring a document that is not a kubeadm configuration",
                )),
                Ok(Some((kind, _))) if documents.has(kind) => {
                    problems.push(problem(&node.origin, "kind", format!("a second {kind}; merge the two documents")));
                }
                Ok(Some((kind, older))) => {
                    documents.has_v1beta3 |= older;
                    if older {
                        moved.extend(v1beta3::convert(kind, &mut node));
                    }
                    documents.trees.insert(kind, node);
                }
            }
        }
        for (kind, path, node) in moved {
            documents.put_unless_set(kind, path, node);
        }
        if documents.trees.is_empty() && problems.is_empty() {
            problems.push(format!("{source}: holds no configuration document"));
        }
        invalid(problems).map(|()| documents)
    }

    pub fn stored_by_cluster(self) -> Self {
        Self { from_cluster: self.trees.keys().copied().collect(), ..self }
    }

    pub fn is_deprecated(&self) -> bool {
        self.has_v1beta3
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.trees.contains_key(&kind)
    }

    pub fn retain(&mut self, keep: impl Fn(Kind) -> bool) {
        self.trees.retain(|kind, _| keep(*kind));
    }

    /// Takes every document that `newer` has in place of this one's.
    pub fn update(&mut self, newer: Self) {
        self.from_cluster.retain(|kind| !newer.has(*kind));
        self.from_cluster.extend(newer.from_cluster);
        self.trees.extend(newer.trees);
        self.warnings.extend(newer.warnings);
    }

    pub fn is_set(&self, kind: Kind, path: &str) -> bool {
        self.trees.get(&kind).is_some_and(|tree| tree.get(path).is_some())
    }

    pub fn text(&self, kind: Kind, path: &str) -> Option<&str> {
        self.trees.get(&kind)?.get(path)?.text()
    }

    fn put(&mut self, kind: Kind, path: &str, node: Node) {
        let tree =
            self.trees.entry(kind).or_insert_with(|| Node { origin: node.origin.clone(), content: Content::Null });
        // Where there is no slot the document has the wrong shape, which reading it reports.
        if let Some(slot) = tree.slot(path) {
            *slot = node;
        }
    }

    fn put_unless_set(&mut self, kind: Kind, path: &str, node: Node) {
        if !self.is_set(kind, path) {
            self.put(kind, path, node);
        }
    }

    /// Sets the field at a dotted path. `source` is the flag or place that messages blame for the value.
    pub fn set(&mut self, kind: Kind, path: &str, value: &Value, source: &str) {
        self.put(kind, path, Node::from_value(value, &Origin::named(source)));
    }

    pub fn set_default(&mut self, kind: Kind, path: &str, value: &Value, source: &str) {
        self.put_unless_set(kind, path, Node::from_value(value, &Origin::named(source)));
    }

    /// Takes one field from `stored` unless it is set here.
    pub fn inherit(&mut self, stored: &Self, kind: Kind, path: &str) {
        self.inherit_as(stored, (kind, path), (kind, path));
    }

    pub fn inherit_as(&mut self, stored: &Self, from: (Kind, &str), to: (Kind, &str)) {
        if let Some(node) = stored.trees.get(&from.0).and_then(|tree| tree.get(from.1)) {
            self.put_unless_set(to.0, to.1, node.clone());
        }
    }

    /// A message about a field, with the place where it was set.
    pub(super) fn blame(&self, kind: Kind, path: &str, why: impl std::fmt::Display) -> String {
        let origin =
            self.trees.get(&kind).map_or_else(|| Origin::named(kind.word()), |tree| tree.nearest(path).origin.clone());
        problem(&origin, path, why)
    }

    fn read<T: Field + Default>(&self, kind: Kind, findings: &mut Findings) -> T {
        self.read_with(kind, findings, T::read)
    }

    fn read_with<T: Default>(
        &self,
        kind: Kind,
        findings: &mut Findings,
        read: impl Fn(&Node, &mut Reader) -> Option<T>,
    ) -> T {
        let mut reader = Reader::default();
        let value = self.trees.get(&kind).and_then(|tree| read(tree, &mut reader));
        let fate = if matches!(kind, Kind::Kubelet | Kind::KubeProxy) {
            "unknown field, passed on as it is"
        } else {
            "unknown field, ignored"
        };
        findings.problems.extend(reader.problems);
        for unknown in &reader.unknown {
            match intended(kind, unknown).filter(|_| !self.from_cluster.contains(&kind)) {
                Some(fix) => findings.problems.push(problem(&unknown.origin, &unknown.path, fix)),
                None => findings.warnings.push(problem(&unknown.origin, &unknown.path, fate)),
            }
        }
        value.unwrap_or_default()
    }

    /// Reads and checks what `init` uses. Returns it with the warnings.
    pub fn configuration(&self) -> Result<(Configuration, Vec<String>)> {
        let mut findings = self.findings();
        let init: InitConfig = self.read(Kind::Init, &mut findings);
        let mut cluster: ClusterConfig = self.read(Kind::Cluster, &mut findings);
        if cluster.etcd.external.is_none() {
            cluster.etcd.local.get_or_insert_default();
        }
        if self
            .trees
            .get(&Kind::Kubelet)
            .and_then(|tree| tree.get("rotateCertificates"))
            .is_some_and(|node| node.to_value() == false)
        {
            let why = "kubeadm's clusters always rotate; to turn that off, use a patch or the kubelet's flag";
            findings.warnings.push(self.blame(Kind::Kubelet, "rotateCertificates", why));
        }
        let kubelet = self.read_with(Kind::Kubelet, &mut findings, |tree, reader| fields::KUBELET.read(tree, reader));
        let kube_proxy =
            self.read_with(Kind::KubeProxy, &mut findings, |tree, reader| fields::KUBE_PROXY.read(tree, reader));
        let kubelet = passthrough::kubelet_overrides(&cluster, &kubelet);
        let kube_proxy = passthrough::kube_proxy_overrides(&cluster, &kube_proxy);
        let configuration = Configuration { init, cluster, kubelet, kube_proxy };
        let mistakes = validate::mistakes(&configuration);
        self.conclude(configuration, findings, mistakes)
    }

    /// Refuses the API server's security flags if it would not start with them. What a cluster runs with already
    /// is not held to this, so it is no part of [`Self::configuration`].
    pub fn check_security(&self, cluster: &ClusterConfig) -> Result<()> {
        let (args, Ok(release)) = (&cluster.api_server.extra_args, cluster.release()) else { return Ok(()) };
        let mut flags: Vec<_> = args.iter().map(|arg| (&*arg.name, arg.value.as_str())).collect();
        if flags.iter().all(|(name, _)| *name != security::ENABLE_PLUGINS) {
            flags.push((security::ENABLE_PLUGINS, security::USUAL_PLUGINS));
        }
        let blame = |(flag, why)| {
            let index = flags.iter().position(|(name, _)| *name == flag).unwrap_or_default();
            self.blame(Kind::Cluster, &format!("apiServer.extraArgs.{index}.value"), why)
        };
        invalid(security::mistakes(&flags, release).into_iter().map(blame).collect())
    }

    /// Reads and checks what `join` uses. Only a single phase can do without a way to find the cluster.
    pub fn join(&self, needs_discovery: bool) -> Result<(JoinConfig, Vec<String>)> {
        let mut findings = self.findings();
        let config: JoinConfig = self.read(Kind::Join, &mut findings);
        let mistakes = validate::join_mistakes(&config, needs_discovery);
        self.conclude(config, findings, mistakes)
    }

    pub fn upgrade(&self) -> Result<(UpgradeConfig, Vec<String>)> {
        let mut findings = self.findings();
        self.conclude(self.read(Kind::Upgrade, &mut findings), findings, Vec::new())
    }

    pub fn reset(&self) -> Result<(ResetConfig, Vec<String>)> {
        let mut findings = self.findings();
        self.conclude(self.read(Kind::Reset, &mut findings), findings, Vec::new())
    }

    /// Checks every document, and returns each in the current format with its defaults.
    pub fn everything(&self) -> Result<(Vec<Value>, Vec<String>)> {
        let upgrade = self.upgrade();
        let (config, join, reset) = (self.configuration(), self.join(self.has(Kind::Join)), self.reset());
        let errors = [config.as_ref().err(), join.as_ref().err(), reset.as_ref().err(), upgrade.as_ref().err()];
        Error::all(errors.into_iter().flatten().cloned())?;
        let ((config, first), (join, second), (reset, third), (upgrade, fourth)) = (config?, join?, reset?, upgrade?);
        self.check_security(&config.cluster)?;
        let document = |kind: Kind| match kind {
            Kind::Init => kind.document(&config.init),
            Kind::Cluster => kind.document(&config.cluster),
            Kind::Join => kind.document(&join),
            Kind::Reset => kind.document(&reset),
            Kind::Upgrade => kind.document(&upgrade),
            Kind::Kubelet => kind.document(&config.kubelet),
            Kind::KubeProxy => kind.document(&config.kube_proxy),
        };
        let warnings: BTreeSet<_> = [first, second, third, fourth].into_iter().flatten().collect();
        Ok((self.trees.keys().copied().map(document).collect(), warnings.into_iter().collect()))
    }

    fn findings(&self) -> Findings {
        Findings { problems: Vec::new(), warnings: self.warnings.clone() }
    }

    fn conclude<T>(
        &self,
        value: T,
        mut findings: Findings,
        mistakes: Vec<validate::Mistake>,
    ) -> Result<(T, Vec<String>)> {
        let unreadable = findings.problems.len();
        for (kind, path, why) in mistakes {
            // A field that could not be read has its default here, and has been reported already.
            let place = self.blame(kind, &path, "");
            if !findings.problems[..unreadable].iter().take(SHOWN).any(|problem| problem.starts_with(&place)) {
                findings.problems.push(place + &why);
            }
        }
        invalid(findings.problems).map(|()| (value, findings.warnings))
    }
}

struct Findings {
    problems: Vec<String>,
    warnings: Vec<String>,
}

impl Configuration {
    /// A file with what all nodes share.
    pub fn to_shared_yaml(&self) -> String {
        let components = [(Kind::Kubelet, &self.kubelet), (Kind::KubeProxy, &self.kube_proxy)];
        let components = components
            .into_iter()
            .filter(|(_, settings)| !settings.is_null())
            .map(|(kind, settings)| kind.document(settings));
        yaml::write_all([Kind::Cluster.document(&self.cluster)].into_iter().chain(components))
    }

    /// A file that gives this configuration again, but for secrets and what holds for one run only.
    pub fn to_stored_yaml(&self) -> String {
        let mut init = InitConfig { certificate_key: None, dry_run: false, ..self.init.clone() };
        init.tokens.iter_mut().for_each(|entry| entry.token = None);
        yaml::write_all([
            Kind::Init.document(&init),
            Kind::Cluster.document(&self.cluster),
            Kind::Kubelet.document(&self.kubelet),
            Kind::KubeProxy.document(&self.kube_proxy),
        ])
    }
}

#[cfg(test)]
mod tests;
