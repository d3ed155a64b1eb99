//! The API server's security flags: the mistakes with which it would not start.

use super::field::closest;
use super::release::Release;

/// The admission plugins of every supported version. A release's row has those that came later.
const PLUGINS: &str = "AlwaysAdmit AlwaysDeny AlwaysPullImages CertificateApproval CertificateSigning \
    CertificateSubjectRestriction ClusterTrustBundleAttest DefaultIngressClass DefaultStorageClass \
    DefaultTolerationSeconds DenyServiceExternalIPs EventRateLimit ExtendedResourceToleration ImagePolicyWebhook \
    LimitPodHardAntiAffinityTopology LimitRanger MutatingAdmissionPolicy MutatingAdmissionWebhook \
    NamespaceAutoProvision NamespaceExists NamespaceLifecycle NodeRestriction OwnerReferencesPermissionEnforcement \
    PersistentVolumeClaimResize PodNodeSelector PodSecurity PodTolerationRestriction PodTopologyLabels Priority \
    ResourceQuota RuntimeClass ServiceAccount StorageObjectInUseProtection TaintNodesByCondition \
    ValidatingAdmissionPolicy ValidatingAdmissionWebhook";
const MODES: [&str; 6] = ["AlwaysAllow", "AlwaysDeny", "ABAC", "Webhook", "RBAC", "Node"];

pub const ENABLE_PLUGINS: &str = "enable-admission-plugins";
pub const DISABLE_PLUGINS: &str = "disable-admission-plugins";
/// What is enabled unless the configuration has that flag.
pub const USUAL_PLUGINS: &str = "NodeRestriction";
const MODE: &str = "authorization-mode";

/// The flags that name a file which the API server reads as it starts.
pub const FILE_FLAGS: [&str; 11] = [
    "admission-control-config-file",
    "audit-policy-file",
    "audit-webhook-config-file",
    "authentication-config",
    "authentication-token-webhook-config-file",
    "authorization-config",
    "authorization-policy-file",
    "authorization-webhook-config-file",
    "encryption-provider-config",
    "oidc-ca-file",
    "token-auth-file",
];

/// The items of a flag that takes a list. Each repetition adds to it, and spaces are part of an item.
fn listed<'a>(flags: &[(&str, &'a str)], name: &str) -> Vec<&'a str> {
    let values = flags.iter().filter(|(flag, value)| *flag == name && !value.is_empty());
    values.flat_map(|(_, value)| value.split(',')).collect()
}

fn unknown(what: &str, name: &str, meant: Option<&str>) -> String {
    match meant {
        Some(meant) if meant == name.trim() => format!("{name:?} is no {what}; leave the space out"),
        Some(meant) => format!("{name:?} is no {what}; did you mean {meant}?"),
        None => format!("{name:?} is no {what}"),
    }
}

fn admission(flags: &[(&str, &str)], release: &Release) -> Vec<(&'static str, String)> {
    let known = || PLUGINS.split(' ').chain(release.later_plugins.iter().copied());
    let (mut mistakes, what) = (Vec::new(), format!("admission plugin of Kubernetes 1.{}", release.minor));
    for flag in [ENABLE_PLUGINS, DISABLE_PLUGINS] {
        for name in listed(flags, flag).into_iter().filter(|name| known().all(|plugin| plugin != *name)) {
            let meant = closest(name.trim(), known());
            mistakes
                .extend((meant.is_some() || release.lists_every_plugin).then(|| (flag, unknown(&what, name, meant))));
        }
    }
    let enabled = listed(flags, ENABLE_PLUGINS);
    for name in listed(flags, DISABLE_PLUGINS).into_iter().filter(|name| enabled.contains(name)) {
        mistakes
            .push((DISABLE_PLUGINS, format!("{name} is both enabled and disabled; set {ENABLE_PLUGINS} without it")));
    }
    mistakes
}

fn authorization(flags: &[(&str, &str)]) -> Vec<(&'static str, String)> {
    let (modes, mut mistakes) = (listed(flags, MODE), Vec::new());
    for (index, mode) in modes.iter().enumerate() {
        if !MODES.contains(mode) {
            mistakes.push((MODE, unknown("authorization mode", mode, closest(mode.trim(), MODES))));
        } else if modes[..index].contains(mode) {
            mistakes.push((MODE, format!("the mode {mode} is given twice")));
        }
    }
    for (mode, file) in [("ABAC", "authorization-policy-file"), ("Webhook", "authorization-webhook-config-file")] {
        match (modes.contains(&mode), listed(flags, file).is_empty()) {
            (true, true) => mistakes.push((MODE, format!("the mode {mode} needs {file}"))),
            (false, false) => mistakes.push((file, format!("this flag needs {mode} in {MODE}"))),
            _ => {}
        }
    }
    if !modes.is_empty() && !listed(flags, "authorization-config").is_empty() {
        mistakes.push((MODE, format!("give either {MODE} or authorization-config")));
    }
    mistakes
}

/// Each flag at fault, with the reason. `flags` is the whole command line, by name and value.
pub fn mistakes(flags: &[(&str, &str)], release: &Release) -> Vec<(&'static str, String)> {
    [admission(flags, release), authorization(flags)].concat()
}

#[cfg(test)]
mod tests {
    use crate::config::Version;

    fn found(version: &str, line: &str) -> String {
        let flags: Vec<_> = line.split(';').filter_map(|flag| flag.split_once('=')).collect();
        let mistakes = super::mistakes(&flags, version.parse::<Version>().unwrap().release().unwrap());
        mistakes.into_iter().map(|(_, why)| why).collect::<Vec<_>>().join("\n")
    }

    #[test]
    fn each_mistake_is_named() {
        let rows = [
            ("enable-admission-plugins=PodSecurity;disable-admission-plugins=;authorization-mode=Node,RBAC", ""),
            ("enable-admission-plugins=NodeRestrictions", "did you mean NodeRestriction?"),
            ("disable-admission-plugins=Priority, LimitRanger", "leave the space out"),
            ("enable-admission-plugins=PodSecurityPolicy", "is no admission plugin of Kubernetes 1.34"),
            ("enable-admission-plugins=Priority;disable-admission-plugins=Priority", "both enabled and disabled"),
            ("authorization-mode=Node,rbac", "did you mean RBAC?"),
            ("authorization-mode=RBAC;authorization-mode=RBAC", "given twice"),
            ("authorization-mode=Webhook", "needs authorization-webhook-config-file"),
            ("authorization-mode=RBAC;authorization-policy-file=/a", "needs ABAC"),
            ("authorization-mode=RBAC;authorization-config=/a", "give either"),
        ];
        for (line, expected) in rows {
            let found = found("1.34.3", line);
            assert!(found.contains(expected) && found.is_empty() == expected.is_empty(), "{line}: {found}");
        }
    }

    #[test]
    fn a_release_whose_list_may_be_short_refuses_only_what_looks_misspelt() {
        assert_eq!(found("1.37.0", "enable-admission-plugins=SomethingNew"), "");
        assert_ne!(found("1.37.0", "enable-admission-plugins=podsecurity"), "");
    }
}
