//! The tools that drive kubeadm, replayed through a link of that name.

use std::collections::BTreeSet;

use super::{CLUSTER_HEADER, INIT, INIT_HEADER, JOIN_HEADER, members};
use crate::support::{BOOTSTRAP, Host, Lab, Machine, Run, project};

fn as_kubeadm(host: Host, script: &str) -> Run {
    host.sh(&format!("mkdir -p ~/bin; ln -sf {BOOTSTRAP} ~/bin/kubeadm; PATH=~/bin:$PATH\n{script}"))
}

#[test]
#[ignore = "needs the lab"]
fn kind_uses_one_file_everywhere_and_copies_the_cas() {
    let lab = Lab::new();
    let hosts = lab.up(["cp1", "cp2", "w1"]);
    let [cp1, cp2, w1] = hosts;
    for (host, address, role) in [
        (cp1, 10, ""),
        (cp2, 11, "controlPlane: {localAPIEndpoint: {advertiseAddress: 192.0.2.11, bindPort: 6443}}"),
        (w1, 21, ""),
    ] {
        let node = format!(
            "nodeRegistration: {{criSocket: 'unix:///run/containerd/containerd.sock', kubeletExtraArgs: {{node-ip: 192.0.2.{address}, node-labels: ''}}}}"
        );
        let documents = [
            format!("{CLUSTER_HEADER}kubernetesVersion: v1.34.3\ncontrolPlaneEndpoint: 192.0.2.10:6443\napiServer: {{certSANs: [localhost], extraArgs: {{runtime-config: ''}}}}"),
            format!("{INIT_HEADER}bootstrapTokens: [{{token: abcdef.0123456789abcdef}}]\nlocalAPIEndpoint: {{advertiseAddress: 192.0.2.{address}}}\n{node}\nskipPhases: [preflight]"),
            format!("{JOIN_HEADER}{role}\n{node}\nskipPhases: [preflight]\ndiscovery: {{bootstrapToken: {{apiServerEndpoint: '192.0.2.10:6443', token: abcdef.0123456789abcdef, unsafeSkipCAVerification: true}}}}"),
            "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nfailSwapOn: false\nevictionHard: {nodefs.available: 0%}".to_owned(),
            "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nmode: iptables\nconntrack: {maxPerCore: 0}".to_owned(),
        ];
        host.write(
            "kubeadm.conf",
            documents.map(|text| text.replace("v1beta4", "v1beta3") + "\nmetadata: {name: config}\n").join("---\n"),
        );
    }
    assert_eq!(as_kubeadm(cp1, "kubeadm config images list --config kubeadm.conf").ok().lines().count(), 7);
    let printed = as_kubeadm(cp1, "kubeadm init --config=kubeadm.conf --skip-token-print --v=6 2>&1").ok();
    assert!(
        printed.contains("kubeadm join 192.0.2.10:6443 --token <value withheld>")
            && !printed.contains("0123456789abcdef"),
        "{printed}"
    );
    cp2.write(
        "keys",
        cp1.sh("cd $K; tar c admin.conf pki/ca.* pki/sa.* pki/front-proxy-ca.* pki/etcd/ca.* | base64").ok(),
    );
    cp2.sh("mkdir -p $K; base64 -d keys | tar x -C $K").ok();
    for host in [cp2, w1] {
        as_kubeadm(host, "kubeadm join --config kubeadm.conf --v=6").ok();
    }
    cp1.wait_for_nodes(&hosts);
    assert_eq!(members(cp1), ["cp1 voter", "cp2 voter"]);
}

#[test]
#[ignore = "needs the lab"]
fn kubespray_puts_flags_first_and_reads_keys_from_the_output() {
    let lab = Lab::new();
    let [cp1, cp2] = lab.up(["cp1", "cp2"]);
    cp1.write("c.yaml", format!("{INIT_HEADER}---\n{CLUSTER_HEADER}kubernetesVersion: v1.34.3\ncontrolPlaneEndpoint: 192.0.2.10:6443\ncertificatesDir: /etc/kubernetes/ssl"));
    let script = "kubeadm version -o short; kubeadm config validate --config c.yaml
        kubeadm init --config=c.yaml --ignore-preflight-errors= --skip-phases=addon/coredns --upload-certs | grep -o -e '--certificate-key [^ ]*'
        kubeadm init phase --config c.yaml upload-certs --upload-certs | tail -n 1
        kubeadm --kubeconfig $K/admin.conf token create
        kubeadm token list -o 'jsonpath={.token} '";
    let printed = as_kubeadm(cp1, script).ok();
    let ["v1.34.3", "ok", flag, key, token, listed] = printed.lines().collect::<Vec<_>>()[..] else {
        panic!("{printed}")
    };
    assert!(flag == format!("--certificate-key {key}") && listed.split(' ').any(|one| one == token), "{printed}");

    let discovery = format!(
        "discovery: {{bootstrapToken: {{apiServerEndpoint: '192.0.2.10:6443', token: {token}, unsafeSkipCAVerification: true}}, tlsBootstrapToken: {token}}}"
    );
    cp2.write("c.yaml", format!("{JOIN_HEADER}{discovery}\ncaCertPath: /etc/kubernetes/ssl/ca.crt\ncontrolPlane: {{certificateKey: '{key}'}}"));
    as_kubeadm(
        cp2,
        "kubeadm join --config c.yaml --ignore-preflight-errors=DirAvailable--etc-kubernetes-manifests --skip-phases=",
    )
    .ok();
    cp1.wait_for_nodes(&[cp1, cp2]);
    cp1.sh("kubectl -n kube-system get deployment coredns").fails(1, &["NotFound"]);
    as_kubeadm(cp2, "kubeadm reset -f --cert-dir /etc/kubernetes/ssl").ok();
    assert_eq!(members(cp1), ["cp1 voter"]);
}

#[test]
#[ignore = "needs the lab"]
fn minikube_brings_its_own_certificates_and_runs_single_phases() {
    let lab = Lab::new();
    let [cp1, w1] = lab.up(["cp1", "w1"]);
    let cluster = "kubernetesVersion: v1.34.3\ncontrolPlaneEndpoint: 192.0.2.10:8443\ncertificatesDir: /var/lib/minikube/certs\netcd: {local: {dataDir: /var/lib/minikube/etcd}}";
    let kubelet = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nauthentication: {x509: {clientCAFile: /var/lib/minikube/certs/ca.crt}}";
    cp1.write("c.yaml", format!("{INIT_HEADER}localAPIEndpoint: {{bindPort: 8443}}\nnodeRegistration: {{taints: []}}\n---\n{CLUSTER_HEADER}{cluster}\n---\n{kubelet}"));
    cp1.sh("mkdir -p /var/lib/minikube/certs; cd /var/lib/minikube/certs; new='openssl req -x509 -newkey rsa:2048 -nodes'
        $new -keyout ca.key -out ca.crt -subj /CN=minikubeCA
        names=DNS:mine,DNS:cp1,DNS:kubernetes$(printf ',DNS:kubernetes.default%s' '' .svc .svc.cluster.local),IP:10.96.0.1,IP:192.0.2.10
        $new -keyout apiserver.key -out apiserver.crt -subj /O=system:masters/CN=minikube -CA ca.crt -CAkey ca.key \
            -addext basicConstraints=CA:false -addext subjectAltName=$names; cp apiserver.crt ~").ok();
    let printed = as_kubeadm(cp1, "kubeadm init --config c.yaml --ignore-preflight-errors=DirAvailable--var-lib-minikube-etcd,Port-10250,Swap,NumCPU,Mem").ok();
    assert!(
        ["[certs]", "[kubeconfig]", "[control-plane]", "[bootstrap-token]"]
            .iter()
            .all(|prefix| printed.contains(&format!("\n{prefix} "))),
        "{printed}"
    );

    // A restart: the processes are gone, and so are the kubeconfigs that minikube distrusts.
    as_kubeadm(cp1, "systemctl stop kubelet; pkill -KILL '^(kube-|etcd)'; rm $K/admin.conf $K/kubelet.conf $K/scheduler.conf $K/controller-manager.conf
        for phase in 'certs all' 'kubeconfig all' kubelet-start 'control-plane all' 'etcd local' 'addon all'; do kubeadm init phase $phase --config c.yaml; done
        cmp apiserver.crt /var/lib/minikube/certs/apiserver.crt").ok();
    let join = as_kubeadm(cp1, "kubeadm token create --print-join-command --ttl=0").ok().trim().replacen(
        "kubeadm",
        "env PATH=$PATH kubeadm",
        1,
    );
    w1.write("/var/lib/minikube/certs/ca.crt", cp1.sh("cat /var/lib/minikube/certs/ca.crt").ok());
    as_kubeadm(
        w1,
        &format!("{join} --ignore-preflight-errors=all --cri-socket /run/containerd/containerd.sock --node-name=w1"),
    )
    .ok();
    cp1.wait_for_nodes(&[cp1, w1]);
}

#[test]
#[ignore = "needs the lab"]
fn what_scripts_read_is_what_kubeadm_prints() {
    let lab = Lab::new();
    let [cp1] = lab.up(["cp1"]);
    cp1.sh(&format!("bootstrap {INIT}; bootstrap token create --ttl 0 --description 'a b' --usages signing")).ok();
    let mirror = project("testdata/configs/valid/kubespray-v1beta4-stacked-etcd.yaml");
    let images = "config images list --kubernetes-version v1.34.3 --image-repository r.example.com";
    let lines = [
        format!("config images list --config {}", mirror.display()),
        format!(
            r#"{images} -o 'jsonpath={{range .images[*]}}{{@}}{{"\n"}}{{end}}{{.images[0]}} {{.images[1:3]}} {{.images}} {{.nothing}}'"#
        ),
        format!(
            r#"{images} -o 'go-template={{{{range $i, $e := .images}}}}{{{{printf "%d %s\n" $i $e}}}}{{{{end}}}}{{{{len .images}}}}'"#
        ),
        format!("{images} -o yaml | sort"),
        "token list -o 'jsonpath={.token} {.usages[*]} {.groups[*]} {.expires} {.description};'".to_owned(),
        "token list -o json | tr -d ' ,' | sort".to_owned(),
        "version -o short".to_owned(),
    ];
    for words in lines {
        let script = format!("kubeadm {words}");
        assert_eq!(as_kubeadm(cp1, &script).ok(), cp1.sh(&script).ok(), "{words}");
    }
    for kind in ["init", "join", "reset", "upgrade"] {
        cp1.sh(&format!("bootstrap config print {kind}-defaults >ours; kubeadm config validate --config ours")).ok();
        cp1.sh(&format!("kubeadm config print {kind}-defaults >theirs; bootstrap config validate --config theirs 2>said; test ! -s said")).ok();
    }
}

/// Adds each runnable command below `words`, with each of its flags.
fn flags_below(host: Host, words: &str, found: &mut Vec<(String, BTreeSet<String>)>) {
    let help = host.sh(&format!("kubeadm {words} --help")).ok();
    let listing = help.split_once("Available Commands:\n").map_or("", |(_, rest)| rest.split("\n\n").next().unwrap());
    if listing.is_empty() || ["init", "join", "reset", "upgrade apply", "upgrade node"].contains(&words) {
        let lines = help.rsplit("Usage:").next().unwrap().lines().filter(|line| line.trim_start().starts_with('-'));
        let flags = lines.filter_map(|line| line.split_whitespace().find(|word| word.starts_with("--")));
        found.push((words.to_owned(), flags.filter(|flag| *flag != "--vmodule").map(str::to_owned).collect()));
    }
    for child in listing.lines().filter_map(|line| line.split_whitespace().next()) {
        if child != "help" {
            flags_below(host, format!("{words} {child}").trim(), found);
        }
    }
}

#[test]
#[ignore = "needs the lab"]
fn every_command_has_kubeadms_flags() {
    let lab = Lab::new();
    let ([cp1], mut commands) = (lab.up(["cp1"]), Vec::new());
    flags_below(cp1, "", &mut commands);
    assert!(commands.len() > 70, "{}", commands.len());
    for (words, flags) in commands {
        let help = cp1.bootstrap(&format!("{words} --help")).ok();
        let ours: BTreeSet<_> = help.split([' ', '[', '\n']).map(str::to_owned).collect();
        assert_eq!(flags.difference(&ours).collect::<Vec<_>>(), [] as [&String; 0], "{words}");
    }
}
