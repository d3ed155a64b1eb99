//! The files and objects that `init` leaves are the ones that kubeadm's leaves.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::describe::{self, decoded, differences, pruned, yaml};
use super::generated::Generator;
use super::{INIT, VERSION};
use crate::support::{Host, Lab, Machine, project};

const FILE_PHASES: &str = "'certs all' 'kubeconfig all' 'etcd local' 'control-plane all' kubelet-start";

/// What a program's phases write, starting from nothing and with the kubelet kept from running.
fn files_written(host: Host, program: &str, phases: &str, config: &Path) -> Value {
    let copy = tempfile::tempdir().unwrap();
    let script = format!(
        "rm -rf $K /var/lib/kubelet /var/lib/etcd; mkdir -p stubs; ln -sf /bin/true stubs/systemctl; PATH=$PWD/stubs:$PATH
        for phase in {phases}; do {program} init phase $phase --config {} >&2; done
        rm -rf /var/lib/kubelet/bootstrap; find $K /var/lib/kubelet -type f 2>/dev/null | tee list; tar cP -T list | tar x -C {}",
        config.display(),
        copy.path().display()
    );
    let describe = |name: &str| {
        let path = copy.path().join(&name[1..]);
        (
            name.to_owned(),
            json!({"mode": path.metadata().unwrap().permissions().mode(), "content": describe::file(&path)}),
        )
    };
    host.sh(&script).ok().lines().map(describe).collect::<Map<_, _>>().into()
}

/// kubeadm reads the file's clean twin, if it has one.
fn file_differences(host: Host, phases: &str, config: &Path) -> Vec<String> {
    let clean = Some(config.with_extension("clean.yaml")).filter(|clean| clean.exists());
    let theirs = files_written(host, "kubeadm", phases, clean.as_deref().unwrap_or(config));
    differences(
        &config.file_name().unwrap().to_string_lossy(),
        &theirs,
        &files_written(host, "bootstrap", phases, config),
    )
}

#[test]
#[ignore = "needs the lab"]
fn the_files_are_kubeadms() {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    let folders =
        ["valid", "as-typed"].map(|folder| std::fs::read_dir(project("testdata/configs").join(folder)).unwrap());
    let samples: Vec<_> = folders
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
        .filter(|path| !path.to_string_lossy().contains(".clean."))
        .collect();
    assert!(samples.len() >= 28);
    let found: Vec<_> = samples.iter().flat_map(|sample| file_differences(cp1, FILE_PHASES, sample)).collect();
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
#[ignore = "needs the lab"]
fn generated_configurations_and_patches_give_kubeadms_files() {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    let phases = "'certs ca' 'certs apiserver' 'kubeconfig kubelet' 'etcd local' 'control-plane all' kubelet-start";
    let mut found = Vec::new();
    for seed in 0..std::env::var("PARITY_SEEDS").map_or(25, |count| count.parse().unwrap()) {
        let (folder, mut generator) = (tempfile::tempdir().unwrap(), Generator(fastrand::Rng::with_seed(seed)));
        let (config, patches) = (folder.path().join(format!("seed-{seed}.yaml")), folder.path().join("patches"));
        std::fs::create_dir(&patches).unwrap();
        std::fs::write(&config, generator.configuration(patches.to_str().unwrap())).unwrap();
        generator.patches().iter().for_each(|(name, text)| std::fs::write(patches.join(name), text).unwrap());
        found.extend(file_differences(cp1, phases, &config));
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
#[ignore = "needs the lab"]
fn the_releases_that_cannot_run_here_get_their_own_files() {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    let written = |version: &str| {
        cp1.sh(&format!(
            "rm -rf $K /var/lib/kubelet; mkdir -p stubs; ln -sf /bin/true stubs/systemctl; PATH=$PWD/stubs:$PATH
            printf '#!/bin/sh\\necho Kubernetes v{version}' >stubs/kubelet; chmod +x stubs/kubelet
            for phase in 'certs ca' 'certs apiserver-kubelet-client' 'control-plane all' kubelet-start; do bootstrap init phase $phase; done >&2
            cat $K/manifests/* /var/lib/kubelet/*.env; bootstrap init phase addon kube-proxy --print-manifest
            openssl x509 -noout -subject -in $K/pki/apiserver-kubelet-client.crt"
        )).ok()
    };
    let marks = ["pod-infra-container-image", "kubeadm:cluster-admins", "flexvolume-dir", "mode: iptables"];
    let rows = [
        ("1.34.7", [true, true, true, false]),
        ("1.35.5", [false, false, true, false]),
        ("1.36.0", [false, true, false, false]),
        ("1.37.0", [false, false, false, true]),
    ];
    for (version, expected) in rows {
        let text = written(version);
        assert_eq!(marks.map(|mark| text.contains(mark)), expected, "{version}");
    }
}

fn describe_object(mut object: Value) -> Value {
    let metadata = object["metadata"].take();
    match object["kind"].as_str().unwrap() {
        "Node" => {
            let taints = object["spec"]["taints"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|taint| !taint["key"].to_string().contains("not-ready"));
            return json!({"labels": metadata["labels"], "taints": taints.collect::<Vec<_>>()});
        }
        "Secret" => {
            let data = object["data"].as_object_mut().unwrap();
            data.remove("description");
            let is_random = |key: &str| key.contains('.') || key == "expiration";
            data.iter_mut().for_each(|(key, value)| {
                *value = if is_random(key) { true.into() } else { String::from_utf8(decoded(value)).unwrap().into() }
            });
        }
        "ConfigMap" => {
            let data = object["data"].as_object_mut().unwrap();
            data.retain(|key, _| !key.starts_with("jws-"));
            data.iter_mut()
                .filter(|(key, _)| *key != "Corefile")
                .for_each(|(_, text)| *text = yaml(text.as_str().unwrap()));
            if let Some(authority) =
                object.pointer_mut("/data/kubeconfig/clusters/0/cluster/certificate-authority-data")
            {
                *authority = true.into();
            }
        }
        _ => object["status"] = Value::Null,
    }
    object["labels"] = metadata["labels"].clone();
    pruned(object)
}

fn objects_left(program: &str) -> Value {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    cp1.sh(&format!(
        "{program} {INIT} {VERSION} --control-plane-endpoint 192.0.2.10 --upload-certs --token abcdef.0123456789abcdef"
    ))
    .ok();
    let kinds = "clusterroles,clusterrolebindings,roles,rolebindings,configmaps,serviceaccounts,services,deployments,daemonsets,secrets,nodes";
    let mut list = cp1.get(&format!("{kinds} -A --show-managed-fields"));
    let mut objects = Map::new();
    for object in list["items"].as_array_mut().unwrap().drain(..) {
        let (metadata, name) = (&object["metadata"], object["metadata"]["name"].as_str().unwrap());
        let is_the_programs =
            metadata["managedFields"].as_array().into_iter().flatten().any(|entry| entry["manager"] == program);
        let has_random_name = name.starts_with("bootstrap-token-") && !name.ends_with("abcdef");
        if (is_the_programs || ["coredns", "kube-proxy"].contains(&name)) && !has_random_name {
            objects.insert(format!("{} {}/{name}", object["kind"], metadata["namespace"]), describe_object(object));
        }
    }
    objects.into()
}

#[test]
#[ignore = "needs the lab"]
fn the_clusters_objects_are_kubeadms() {
    let theirs = objects_left("kubeadm");
    assert_eq!(theirs.as_object().unwrap().len(), 32);
    assert_eq!(differences("", &theirs, &objects_left("bootstrap")), [] as [String; 0]);
}
