//! Random configurations and patches, from a seed, for comparing with kubeadm.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::support::project;

/// Text that YAML, a shell or a flag parser could take for something else.
const AWKWARD: [&str; 12] =
    ["", "x", "yes", "0644", "1e3", "a=b,c=d", "a: b", "#c", "--v=9", "two\nlines", "\"q\" 'r'", "é ☃"];

pub struct Generator(pub Rng);

impl Generator {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())].clone()
    }

    /// Some of the choices, in any order.
    fn some<T: Clone>(&mut self, choices: &[T]) -> Vec<T> {
        let mut chosen: Vec<_> = choices.iter().filter(|_| self.0.u8(..3) == 0).cloned().collect();
        self.0.shuffle(&mut chosen);
        chosen
    }

    /// About half of an object's fields.
    fn thinned(&mut self, object: Value) -> Value {
        object.as_object().unwrap().clone().into_iter().filter(|_| self.0.bool()).collect::<Map<_, _>>().into()
    }

    fn pairs(&mut self, names: &[&str]) -> Value {
        self.some(names).into_iter().map(|name| json!({"name": name, "value": self.pick(&AWKWARD)})).collect()
    }

    fn extras(&mut self, known: &[(&str, &str)]) -> Value {
        let mut args = self.pairs(&["v", "v", "profiling", "client-ca-file", "kubeconfig", "zzz"]);
        args.as_array_mut()
            .unwrap()
            .extend(self.some(known).iter().map(|(name, value)| json!({"name": name, "value": value})));
        let volume = |(name, kind)| json!({"name": name, "hostPath": format!("/h/{name}"), "mountPath": format!("/m/{name}"), "readOnly": kind == "File", "pathType": kind});
        let volumes: Vec<_> = self
            .some(&[("a", ""), ("k8s-certs", "Directory"), ("zz", "File"), ("kubeconfig", "Socket")])
            .into_iter()
            .map(volume)
            .collect();
        let extras = json!({"extraArgs": args, "extraVolumes": volumes, "extraEnvs": self.pairs(&["B", "A", "A", "https_proxy"])});
        self.thinned(extras)
    }

    fn etcd(&mut self) -> Value {
        if self.0.u8(..4) == 0 {
            let mut file = |name| {
                format!(
                    "{}/{name}",
                    self.pick(&[
                        "/etc/kubernetes/pki/etcd",
                        "/etc/etcd",
                        "/etc/etcd/client",
                        "/etc/ssl/certs",
                        "/opt/x"
                    ])
                )
            };
            return json!({"external": {"endpoints": ["https://b:2379", "https://a:2379"], "caFile": file("ca"), "certFile": file("c"), "keyFile": file("k")}});
        }
        let metrics = self.pick(&["http://0.0.0.0:2381", "https://192.0.2.10:9,http://127.0.0.1:8", "http://[::1]:7"]);
        let mut local = self.extras(&[
            ("listen-metrics-urls", metrics),
            ("advertise-client-urls", "https://192.0.2.10:1"),
            ("name", "other"),
        ]);
        local.as_object_mut().unwrap().remove("extraVolumes");
        let image = json!({"dataDir": "/var/lib/etcd/a", "imageRepository": "r.example.com/e", "imageTag": self.pick(&["v3.5.21", "3.6.4-0"]), "peerCertSANs": ["p", "::2"]});
        local.as_object_mut().unwrap().extend(self.thinned(image).as_object().unwrap().clone());
        json!({"local": local})
    }

    /// Some of the known fields of the kubelet's configuration, each with a value of its type.
    fn kubelet(&mut self) -> Value {
        let mut config = json!({});
        for line in std::fs::read_to_string(project("src/config/fields/kubelet.txt")).unwrap().lines() {
            let (kind, paths) = line.split_once(' ').unwrap();
            // These are newer than the lab's kubeadm.
            for path in paths.split(' ').filter(|path| !["memoryReservationPolicy", "defaultPodSysctls"].contains(path))
            {
                let choices = match kind {
                    "duration" => json!(["90s", "1.5h", "0s", "250ms"]),
                    "flag" | "bool" => json!([true, false]),
                    "number" => json!([1, 70]),
                    "text" if path == "cgroupDriver" => json!(["systemd", "cgroupfs"]),
                    "text" => json!(["on", "1.10", "/a b"]),
                    "texts" => json!([[], ["y", "n"]]),
                    "map" => json!([{}, {"memory.available": "10%"}]),
                    "gates" => json!([{"A": false, "B": true}]),
                    _ => continue,
                };
                if self.0.u8(..6) == 0 {
                    *path.split('.').fold(&mut config, |value, key| &mut value[key]) =
                        self.pick(choices.as_array().unwrap());
                }
            }
        }
        config
    }

    pub fn configuration(&mut self, patches: &str) -> String {
        let binds = [("bind-address", self.pick(&["0.0.0.0", "::", "192.0.2.10"])), ("secure-port", "1234")];
        let mut api_server =
            self.extras(&[binds[0], binds[1], ("authorization-mode", "RBAC"), ("authorization-config", "/a")]);
        api_server["certSANs"] = json!(self.some(&["A.example.com", "*.b", "10.0.0.1", "::1", "cp1"]));
        let networking = json!({
            "serviceSubnet": self.pick(&["10.0.0.7/16", "fd00::/112", "fd00::/112,10.1.0.0/24"]),
            "podSubnet": self.pick(&["10.244.0.0/16", "10.244.0.0/16,fd01::/56"]),
            "dnsDomain": "k8s.example.com",
        });
        let gates = json!({"NodeLocalCRISocket": self.0.bool(), "ControlPlaneKubeletLocalMode": self.0.bool()});
        let cluster = json!({
            "clusterName": self.pick(&["on", "a b"]), "controlPlaneEndpoint": self.pick(&["lb", "lb:443", "[::2]:1", "10.0.0.2"]),
            "imageRepository": "r.example.com:5000/k", "certificatesDir": "/etc/kubernetes/ssl", "certificateValidityPeriod": "100h",
            "networking": self.thinned(networking), "featureGates": self.thinned(gates), "etcd": self.etcd(),
            "apiServer": api_server, "controllerManager": self.extras(&binds), "scheduler": self.extras(&binds),
        });
        let mut cluster = self.thinned(cluster);
        cluster["kubernetesVersion"] = self.pick(&["v1.34.3", "1.34.0", "v1.33.4"]).into();
        cluster["encryptionAlgorithm"] = self.pick(&["ECDSA-P256", "ECDSA-P384"]).into();
        let args = self.some(&[
            ("node-ip", "192.0.2.10"),
            ("v", "2"),
            ("hostname-override", "third"),
            ("pod-infra-container-image", "p:1"),
        ]);
        let node = json!({"name": "Second", "criSocket": "unix:///run/x.sock", "kubeletExtraArgs": args.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>()});
        let api = json!({"advertiseAddress": self.pick(&["192.0.2.10", "2001:db8::10"]), "bindPort": self.pick(&[6443, 443])});
        let timeouts = json!({"controlPlaneComponentHealthCheck": self.pick(&["4m", "31s", "1h"])});
        let init = json!({"localAPIEndpoint": api, "nodeRegistration": self.thinned(node), "timeouts": timeouts, "patches": {"directory": patches}});
        let documents = [
            ("kubeadm.k8s.io/v1beta4", "Init", init),
            ("kubeadm.k8s.io/v1beta4", "Cluster", cluster),
            ("kubelet.config.k8s.io/v1beta1", "Kubelet", self.kubelet()),
        ];
        let with_header = |(version, kind, mut document): (&str, &str, Value)| {
            (document["apiVersion"], document["kind"]) = (version.into(), format!("{kind}Configuration").into());
            document.to_string()
        };
        documents.map(with_header).join("\n---\n")
    }

    fn strategic(&mut self, target: &str) -> Value {
        let delete = |key: &str, value: &str| json!({key: value, "$patch": "delete"});
        let container = json!({
            "env": self.pairs(&["C", "A", "B"]), "args": ["--x"], "resources": {"limits": {"cpu": "2"}, "requests": null}, "livenessProbe": {"periodSeconds": 3},
            "volumeMounts": self.some(&[json!({"mountPath": "/p", "name": "p"}), json!({"mountPath": "/etc/ssl/certs", "subPath": "s", "name": "ca-certs"}), delete("mountPath", "/var/lib/etcd")]),
            "ports": [{"containerPort": 9, "name": "nine"}],
        });
        let mut container = self.thinned(container);
        container["name"] = target.into();
        let containers = [vec![container], self.some(&[json!({"name": "side", "image": "s"})])].concat();
        let volumes = self.some(&[
            json!({"name": "p", "emptyDir": {"medium": "Memory"}}),
            json!({"name": "ca-certs", "hostPath": {"path": "/c"}}),
            delete("name", "etcd-certs"),
        ]);
        let spec = json!({"containers": containers, "volumes": volumes, "securityContext": {"$patch": "replace", "runAsUser": 1}, "tolerations": [{"operator": "Exists"}]});
        json!({"metadata": {"labels": {"tier": null, "a": "y"}}, "spec": self.thinned(spec)})
    }

    /// Files by name.
    pub fn patches(&mut self) -> Vec<(String, String)> {
        let mut files = Vec::new();
        for target in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
            let json = json!([{"op": "add", "path": "/spec/containers/0/command/-", "value": "--last=1"}, {"op": "remove", "path": "/spec/priority"}]);
            let choices = [
                ("0+json.json", json.to_string()),
                ("1.yaml", format!("{}\n---\n{}", self.strategic(target), self.strategic(target))),
                ("2+strategic.json", self.strategic(target).to_string()),
                ("3+merge.yaml", "metadata: {annotations: {a: 'no'}}\nspec: {priorityClassName: null}".to_owned()),
            ];
            files.extend(self.some(&choices).into_iter().map(|(suffix, text)| (format!("{target}{suffix}"), text)));
        }
        let kubelet = [
            ("kubeletconfiguration.yaml", "maxPods: 7\nclusterDNS: [10.0.0.9]"),
            ("kubeletconfiguration9+json.yaml", "- {op: add, path: /port, value: 9}"),
        ];
        files
            .into_iter()
            .chain(self.some(&kubelet).into_iter().map(|(name, text)| (name.to_owned(), text.to_owned())))
            .collect()
    }
}
