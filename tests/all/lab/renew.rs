//! Certificates that have expired, or are about to.

use super::{Cluster, INIT, VERSION};
use crate::support::{Host, Lab, Machine, assert_converged, changes, predicted, project};

/// Shell functions that sign a file's certificate again, for `$DAYS`. `$CA` holds the CAs.
pub const SHORTEN: &str = r#"
    resign() { openssl x509 -x509toreq -in $1 -key $2 -copy_extensions copy | openssl x509 -req -CA $CA/$3.crt -CAkey $CA/$3.key -copy_extensions copy -set_serial 7 -days $DAYS; }
    pair() { resign $K/pki/$1.crt $K/pki/$1.key $2 >new; cat new >$K/pki/$1.crt; }
    conf() { sed -n 's/.*client-\(certificate\|key\)-data: //p' $K/$1.conf | base64 -d >old; sed -i "s|\(client-certificate-data:\).*|\1 $(resign old old ca | base64 -w0)|" $K/$1.conf; }
    store() { own=/var/lib/kubelet/pki/kubelet-client-current.pem; { resign $own $own ca; openssl pkey -in $own; } >new; cat new >$own; }
"#;

/// Starts everything afresh, as a reboot would.
fn reboot(host: Host) {
    host.sh("systemctl stop kubelet; for id in $(ctr -n k8s.io tasks list -q); do ctr -n k8s.io tasks kill -s KILL $id || true; done; systemctl start kubelet").ok();
}

#[test]
#[ignore = "needs the lab"]
fn one_command_brings_back_a_node_on_which_everything_has_expired() {
    let lab = Lab::new();
    let [cp1, w1] = lab.up(["cp1", "w1"]);
    w1.bootstrap(&Cluster::of(&cp1.sh(&format!("kubeadm {INIT} {VERSION}")).ok()).worker).ok();
    cp1.wait_for_nodes(&[cp1, w1]);
    let summary = "certs check-expiration -o 'jsonpath={range .certificates[?(@.name!=\"kubelet.conf\")]}{.name} {.expirationDate} {.caName} {end}'";
    assert_eq!(cp1.bootstrap(summary).ok(), cp1.sh(&format!("kubeadm {summary}")).ok());

    // The timer's own unit, with nothing due.
    let (before, units) = (cp1.sh(&cp1.survey()).ok(), project("scripts/units").display().to_string());
    cp1.sh(&format!(
        "ln -s $(command -v bootstrap) /usr/local/bin; cp {units}/* /etc/systemd/system; cd /etc/systemd/system
        mkdir bootstrap-renew.service.d; printf '[Unit]\\nDefaultDependencies=no' >bootstrap-renew.service.d/lab.conf
        systemctl daemon-reload; systemctl start bootstrap-renew.service
        systemctl show bootstrap-renew.timer | grep -x -e LoadState=loaded"
    ))
    .ok();
    assert_eq!(cp1.sh(&cp1.survey()).ok(), before);
    assert_eq!(changes(&predicted(&w1, "certs renew all")).len(), 2);

    for file in ["ca.crt", "ca.key"] {
        w1.write(&format!("ca/{file}"), cp1.sh(&format!("cat $K/pki/{file}")).ok());
    }
    w1.sh(&format!("{SHORTEN} systemctl stop kubelet; CA=ca DAYS=0; store")).ok();
    cp1.sh(&format!(
        "{SHORTEN} systemctl stop kubelet; CA=$K/pki DAYS=0; store
        for name in admin super-admin controller-manager scheduler; do conf $name; done
        for name in apiserver apiserver-kubelet-client; do pair $name ca; done; pair front-proxy-client front-proxy-ca
        for name in etcd/server etcd/peer etcd/healthcheck-client apiserver-etcd-client; do pair $name etcd/ca; done; sleep 1"
    ))
    .ok();
    [cp1, w1].into_iter().for_each(reboot);
    let left = cp1.bootstrap("certs check-expiration").ok();
    assert_eq!(left.matches("<invalid>").count(), 12, "{left}");
    cp1.bootstrap("certs renew all --if-expiring-within 720h").ok();
    assert_converged(&cp1, "certs renew all --if-expiring-within 720h");

    w1.bootstrap("certs renew all").fails(1, &["it expired", "`bootstrap join` and a new token"]);
    w1.sh(&cp1.bootstrap("token create --print-join-command").ok()).ok();
    // A pod that runs, and whose log is served, has used every one of them.
    for host in [cp1, w1] {
        let spec = format!(
            r#"{{"spec": {{"nodeSelector": {{"kubernetes.io/hostname": "{}"}}, "tolerations": [{{"operator": "Exists"}}]}}}}"#,
            host.name
        );
        let job = format!(
            "kubectl run on-{0} --image lab.example/busybox:1 --restart Never --overrides '{spec}' -- echo hello; kubectl wait --for jsonpath={{.status.phase}}=Succeeded --timeout 120s pod/on-{0}",
            host.name
        );
        cp1.sh(&job).ok();
        assert_eq!(cp1.kubectl(&format!("logs on-{}", host.name)), "hello\n");
    }
    cp1.wait_for_nodes(&[cp1, w1]);
}
