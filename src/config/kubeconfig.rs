//! Kubeconfig files, reduced to the one cluster and user that their current context names.

use std::path::{Path, PathBuf};

use k8s_openapi::ByteString;
use serde_json::{Map, Value, json};

use super::yaml;

/// A certificate or key that a kubeconfig holds or points to.
#[derive(Clone, PartialEq)]
pub enum Material {
    Embedded(Vec<u8>),
    File(PathBuf),
}

#[derive(Clone, Default, PartialEq)]
pub struct Kubeconfig {
    pub cluster_name: String,
    pub server: String,
    pub ca: Option<Material>,
    pub user_name: String,
    /// The context's namespace.
    pub namespace: Option<String>,
    pub certificate: Option<Material>,
    pub key: Option<Material>,
    /// The cluster's other fields, such as `tls-server-name`.
    pub cluster_extras: Map<String, Value>,
    /// The user's other fields, such as `token` or `exec`.
    pub user_extras: Map<String, Value>,
}

impl std::fmt::Debug for Kubeconfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}", self.user_name, self.server)
    }
}

fn take_material(fields: &mut Map<String, Value>, key: &str, folder: &Path) -> Result<Option<Material>, String> {
    let mut take = |key: &str| fields.remove(key).filter(|value| value.as_str().is_some_and(|text| !text.is_empty()));
    match (take(&format!("{key}-data")), take(key)) {
        (Some(data), _) => match serde_json::from_value(data) {
            Ok(ByteString(bytes)) => Ok(Some(Material::Embedded(bytes))),
            Err(_) => Err(format!("its {key}-data is not base64")),
        },
        (None, path) => Ok(path.as_ref().and_then(Value::as_str).map(|path| Material::File(folder.join(path)))),
    }
}

fn put_material(fields: &mut Map<String, Value>, key: &str, material: Option<&Material>) {
    fields.extend(material.map(|material| match material {
        Material::Embedded(bytes) => (format!("{key}-data"), json!(ByteString(bytes.clone()))),
        Material::File(path) => (key.to_owned(), path.to_string_lossy().into()),
    }));
}

impl Kubeconfig {
    /// Relative paths in the file are taken from `folder`.
    pub fn parse(bytes: &[u8], folder: &Path) -> Result<Self, String> {
        let file: Value = yaml::read(bytes).map_err(|error| format!("it is not valid YAML ({error})"))?;
        let items = |list: &str| file[list].as_array().map_or(&[][..], Vec::as_slice);
        let named = |list: &str, name: &Value| items(list).iter().find(|entry| entry["name"] == *name);
        let context = named("contexts", &file["current-context"]).map(|entry| &entry["context"]);
        // cluster-info has a single cluster and no context.
        let cluster = match (context, items("clusters")) {
            (Some(context), _) => named("clusters", &context["cluster"]),
            (None, [only]) => Some(only),
            (None, _) => None,
        };
        let cluster = cluster.ok_or("it names no current cluster")?;
        let user = context.and_then(|context| named("users", &context["user"])).unwrap_or(&Value::Null);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let fields = |value: &Value| value.as_object().cloned().unwrap_or_default();
        let (mut cluster_extras, mut user_extras) = (fields(&cluster["cluster"]), fields(&user["user"]));
        Ok(Self {
            cluster_name: text(&cluster["name"]),
            server: cluster_extras.remove("server").as_ref().map(text).ok_or("its cluster has no server")?,
            ca: take_material(&mut cluster_extras, "certificate-authority", folder)?,
            user_name: text(&user["name"]),
            namespace: context.map(|context| text(&context["namespace"])).filter(|name| !name.is_empty()),
            certificate: take_material(&mut user_extras, "client-certificate", folder)?,
            key: take_material(&mut user_extras, "client-key", folder)?,
            cluster_extras,
            user_extras,
        })
    }

    /// Only the server and its CA, as `cluster-info` holds them.
    pub fn public(server: String, ca: &[u8]) -> Self {
        Self { server, ca: Some(Material::Embedded(ca.to_vec())), ..Self::default() }
    }

    pub fn to_yaml(&self) -> String {
        let (mut cluster, mut user) = (self.cluster_extras.clone(), self.user_extras.clone());
        cluster.insert("server".to_owned(), self.server.as_str().into());
        put_material(&mut cluster, "certificate-authority", self.ca.as_ref());
        put_material(&mut user, "client-certificate", self.certificate.as_ref());
        put_material(&mut user, "client-key", self.key.as_ref());
        let mut file = json!({
            "apiVersion": "v1", "kind": "Config", "clusters": [{"name": self.cluster_name, "cluster": cluster}],
            "contexts": null, "current-context": "", "users": null,
        });
        if !self.user_name.is_empty() {
            let context = format!("{}@{}", self.user_name, self.cluster_name);
            file["contexts"] =
                json!([{"name": context, "context": {"cluster": self.cluster_name, "user": self.user_name}}]);
            if let Some(namespace) = &self.namespace {
                file["contexts"][0]["context"]["namespace"] = json!(namespace);
            }
            file["current-context"] = context.into();
            file["users"] = json!([{"name": self.user_name, "user": user}]);
        }
        yaml::write(&file)
    }

    /// The same cluster, with a bootstrap token as the only credential.
    pub fn with_token(&self, token: &super::Token) -> Self {
        let user_extras = Map::from_iter([("token".to_owned(), json!(token))]);
        Self {
            user_name: "tls-bootstrap-token-user".to_owned(),
            certificate: None,
            key: None,
            user_extras,
            ..self.clone()
        }
    }

    /// Makes requests in the name of another user, in place of any whom the file names.
    pub fn impersonate(&mut self, user: &str, groups: &[String]) {
        self.user_extras.retain(|key, _| !key.starts_with("as-"));
        self.user_extras.extend([("as".to_owned(), json!(user)), ("as-groups".to_owned(), json!(groups))]);
    }

    /// Installers such as kubespray point a node's programs there on purpose.
    pub fn is_on_loopback(&self) -> bool {
        let host =
            self.server.parse::<http::Uri>().ok().and_then(|url| Some(url.host()?.trim_matches(['[', ']']).to_owned()));
        host.is_some_and(|host| {
            host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
        })
    }

    pub fn has_credential(&self) -> bool {
        self.certificate.is_some() || !self.user_extras.is_empty()
    }

    /// The same kubeconfig with every file that it points to read in.
    pub fn embed<E>(mut self, read: impl Fn(&Path) -> Result<Vec<u8>, E>) -> Result<Self, E> {
        for material in [&mut self.ca, &mut self.certificate, &mut self.key].into_iter().flatten() {
            if let Material::File(path) = material {
                *material = Material::Embedded(read(path)?);
            }
        }
        Ok(self)
    }
}

/// The bytes of embedded material; nothing for a path or no material.
pub fn embedded(material: &Option<Material>) -> &[u8] {
    match material {
        Some(Material::Embedded(bytes)) => bytes,
        _ => &[],
    }
}
