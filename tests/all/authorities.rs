//! Other people's CAs, and certificates for other users.

use crate::support::{Machine, Sandbox, assert_converged, changes, predicted};

#[test]
fn an_intermediate_with_repeated_names_and_an_old_key_format_signs_a_working_cluster() {
    let sandbox = Sandbox::new();
    sandbox.sh("bootstrap init phase certs sa
        openssl req -x509 -newkey rsa:2048 -nodes -keyout root.key -out root.crt -subj /CN=root
        openssl ecparam -name secp384r1 -genkey -out $K/pki/ca.key
        openssl req -x509 -key $K/pki/ca.key -CA root.crt -CAkey root.key -subj /DC=com/DC=example/OU=a/OU=b/CN=k8s -out $K/pki/ca.crt
        cat root.crt >>$K/pki/ca.crt
        openssl genrsa -traditional -out $K/pki/front-proxy-ca.key 3072
        cp -a $K/pki before; bootstrap init").ok();
    sandbox.sh("openssl verify -CAfile root.crt -untrusted $K/pki/ca.crt $K/pki/apiserver.crt; for file in $(ls before); do cmp before/$file $K/pki/$file; done").ok();
    assert_eq!(sandbox.kubectl("auth can-i '*' '*'"), "yes\n");
    // The controller manager signs with it too.
    sandbox.sh(r#"request=$(openssl req -new -newkey rsa:2048 -nodes -keyout key -subj /CN=ada | base64 -w0)
        echo "{apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {name: ada},
            spec: {request: $request, signerName: kubernetes.io/kube-apiserver-client, usages: [client auth]}}" | sed '1i ---' | kubectl create -f -
        kubectl certificate approve ada; kubectl wait csr/ada --for jsonpath={.status.certificate} --timeout 60s"#).ok();
    assert_converged(&sandbox, "init");
}

#[test]
fn requests_are_valid_and_follow_the_configuration_with_the_same_keys() {
    let sandbox = Sandbox::new();
    sandbox.sh("bootstrap certs generate-csr; for request in $(find $K -name '*.csr'); do openssl req -verify -noout -in $request; done").ok();
    sandbox.write("c", "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\napiServer: {certSANs: [more]}");
    assert_eq!(
        changes(&predicted(&sandbox, "certs generate-csr --config c")),
        [format!("updated {}", sandbox.path("pki/apiserver.csr"))]
    );
    assert!(sandbox.sh("openssl req -noout -text -in $K/pki/apiserver.csr").ok().contains("DNS:more"));
    sandbox.sh("bootstrap reset --force; test ! -e $K").ok();
}

#[test]
fn a_user_is_in_every_group_that_was_asked_for() {
    let sandbox = Sandbox::running();
    let user = sandbox.sh("bootstrap kubeconfig user --client-name 'ada: é' --org b,a --org c --validity-period 1h >user; kubectl --kubeconfig user auth whoami -o json").json();
    assert_eq!(user["status"]["userInfo"]["username"], "ada: é");
    assert_eq!(user["status"]["userInfo"]["groups"], serde_json::json!(["a", "b", "c", "system:authenticated"]));
    sandbox.sh("grep client-certificate-data user | cut -d: -f2 | tr -d ' \"' | base64 -d | openssl x509 -noout -checkend 3700").fails(1, &[]);
    sandbox.sh("bootstrap kubeconfig user --client-name t --token $(bootstrap token create) >user; kubectl --kubeconfig user auth whoami | grep system:bootstrappers").ok();
}
