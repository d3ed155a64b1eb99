//! No command prints a secret that it was not asked for.

use super::HEADER;
use crate::support::{Machine, Sandbox};

const TOKEN: &str = "abcdef.s3cr3ts3cr3ts3cr";
const KEY: &str = "5ec7e75ec7e75ec7e75ec7e75ec7e75ec7e75ec7e75ec7e75ec7e75ec7e75ec7";

#[test]
fn no_output_holds_a_key_a_token_or_a_secrets_value() {
    let sandbox = Sandbox::new();
    sandbox.write("c.yaml", format!("{HEADER}scheduler: {{extraEnvs: [{{name: PASSWORD, value: swordfish}}]}}"));
    sandbox.write("secret.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: swordfish}}");
    let init = format!(
        "init --config c.yaml --hardened --token {TOKEN} --upload-certs --certificate-key {KEY} --skip-token-print --skip-certificate-key-print"
    );
    let commands = [
        &init,
        &format!("{init} --apiserver-cert-extra-sans a.example --token-ttl 1h"),
        "apply -f secret.yaml",
        "certs renew all",
        "certs check-expiration",
        "certs rotate-ca trust",
        "certs rotate-ca sign",
        "certs generate-csr",
        "config validate --config c.yaml",
        "etcd members",
        "etcd snapshot saved.db",
        "status",
        &format!("init --token {TOKEN}x"),
        &format!("token delete {TOKEN}"),
    ];
    let mut printed = String::new();
    for words in commands {
        let modes = "'--dry-run -v 9' '--dry-run -o json' '-v 9' '-o json'";
        printed += &sandbox.sh(&format!("for mode in {modes}; do bootstrap {words} $mode 2>&1 || true; done")).ok();
    }
    assert!(
        printed.contains("Would create") && printed.contains("the new CA signs") && printed.contains("Deleted Secret")
    );
    // A line of each key, as it is in its file and as a kubeconfig or a Secret would hold it.
    let material = "for key in $(find $K -name '*.key' -o -name '.*.key.*'); do sed -n 3p $key; base64 -w0 $key | cut -c200-260; echo; done
        sed -n 's/.*client-key-data: //p' $K/*.conf | cut -c200-260; sed -n 's/.*secret: //p' $K/pki/encryption.yaml | tr -d '\"'";
    let material = sandbox.sh(material).ok();
    assert!(material.lines().count() > 40);
    let typed = ["PRIVATE KEY", &TOKEN[7..], "czNjcjN0", KEY, "swordfish", "c3dvcmRmaXNo"];
    for secret in material.lines().filter(|line| !line.is_empty()).chain(typed) {
        assert_eq!(printed.lines().find(|line| line.contains(secret)), None, "{secret}");
    }
}
