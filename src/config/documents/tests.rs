use serde_json::json;

use super::*;
use crate::config::{Component, GoDuration};

const CLUSTER: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n";
const INIT: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n";

fn read(text: &str) -> Result<(Configuration, Vec<String>)> {
    Documents::parse("f", text.as_bytes())?.configuration()
}

fn samples(folder: &str) -> Vec<(String, String)> {
    let entries = std::fs::read_dir(format!("{}/testdata/configs/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths
        .map(|path| (path.file_name().unwrap().to_string_lossy().into_owned(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

#[test]
fn every_valid_sample_is_read_without_warnings_and_stored_whole() {
    for (name, text) in samples("valid") {
        let (mut config, warnings) = read(&text).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(warnings, [] as [String; 0], "{name}");
        let stored = config.to_stored_yaml();
        config.init.certificate_key = None;
        config.init.tokens.iter_mut().for_each(|entry| entry.token = None);
        assert_eq!(read(&stored).unwrap().0, config, "{name}");
        assert!(!stored.contains("0123456789abcdef"), "{name} is stored with a secret");
    }
}

#[test]
fn a_file_as_typed_means_what_its_clean_twin_does() {
    let files: BTreeMap<_, _> = samples("as-typed").into_iter().collect();
    for (name, clean) in files.iter().filter(|(name, _)| name.contains(".clean")) {
        assert_eq!(read(&files[&name.replace(".clean", "")]).unwrap(), read(clean).unwrap(), "{name}");
    }
}

#[test]
fn every_mistake_is_named_with_its_line_and_field() {
    let expected: BTreeMap<_, &[_]> = BTreeMap::from([
        ("bad-token-format", &["f:8: bootstrapTokens.0.token: a token is 6 "][..]),
        ("duplicate-key", &["f:16: ", "networking"]),
        ("extra-args-map-in-v1beta4", &["f:12: apiServer.extraArgs: v1beta4 wants a list"]),
        ("field-in-the-wrong-document", &["f:3: controlPlaneEndpoint: this field belongs in ClusterConfiguration"]),
        (
            "misspelt-fields",
            &[
                "f:11: controlPlaneEndPoint: ",
                "f:13: apiServer.certSans: ",
                "f:16: networking.podSubnets: unknown field; did you mean `podSubnet`?",
            ],
        ),
        ("old-api-v1beta2", &["f:1: apiVersion: ", "f:8: apiVersion: kubeadm.k8s.io/v1beta2 is not supported"]),
        (
            "service-subnets-too-small-and-too-large",
            &["f:13: networking.serviceSubnet: the subnet 10.96.0.0/29", "2001:db8:43::/64 is too large"],
        ),
        ("subnet-without-mask", &["f:12: networking.serviceSubnet: \"10.96.0.0\" is not a subnet with a mask"]),
        ("tab-indentation", &["f:12: ", "tab"]),
    ]);
    for (name, text) in samples("invalid") {
        let error = read(&text).unwrap_err();
        assert_eq!(error.code, Code::InvalidConfig);
        for part in expected[name.trim_end_matches(".yaml")] {
            assert!(error.message.contains(part), "{name}: {error}");
        }
    }
}

#[test]
fn text_keeps_its_spelling_whatever_it_looks_like() {
    for typed in ["1.10", "0644", "no", "1e6", "0x1F", "30", "True", "12345678901234567890123"] {
        let (config, _) = read(&format!(
            "{CLUSTER}# é\nscheduler:\n  extraArgs:\n  - {{name: a, value: &v {typed}}}\n  - {{name: b, value: *v}}\n"
        ))
        .unwrap();
        assert_eq!(["a", "b"].map(|name| config.cluster.arg(Component::Scheduler, name)), [Some(typed); 2]);
    }
}

#[test]
fn line_ends_encodings_and_quoted_numbers_change_nothing() {
    let clean = format!(
        "{INIT}localAPIEndpoint:\n  bindPort: 443\n---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 9\n"
    );
    let utf16: Vec<_> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts =
        [clean.replace('\n', "\r\n"), clean.replace('\n', "\r"), clean.replace("443", "'443'").replace('9', "\"9\"")];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(Documents::parse("f", &bytes).unwrap().configuration().unwrap(), read(&clean).unwrap());
    }
}

#[test]
fn damaged_samples_are_read_or_refused_and_what_is_read_can_be_stored() {
    let (samples, mut random) = (samples("valid"), fastrand::Rng::with_seed(5));
    let pieces = [
        ": ", "\n", "- ", "  ", "{", "[", "'", "*a", "&a ", "null", "0", "/", ",", "---\n", "é", "\\n", "[]", "-1",
        "1e99",
    ];
    let mut accepted = 0;
    for _ in 0..1500 {
        let mut text = samples[random.usize(..samples.len())].1.clone();
        let start = text.floor_char_boundary(random.usize(..text.len()));
        text.replace_range(
            start..text.floor_char_boundary(start + random.usize(..12)),
            pieces[random.usize(..pieces.len())],
        );
        let Ok((config, _)) = read(&text) else { continue };
        assert_eq!(read(&config.to_stored_yaml()).unwrap().0.to_stored_yaml(), config.to_stored_yaml(), "{text}");
        accepted += 1;
    }
    assert!((100..1400).contains(&accepted), "{accepted}");
}

#[test]
fn text_cannot_add_a_flag_or_a_line() {
    let args = |arg| format!("{INIT}nodeRegistration: {{kubeletExtraArgs: [{arg}]}}");
    for text in [
        args(r#"{name: v, value: "1\nEVIL=1"}"#),
        args(r#"{name: v, value: "1' '--evil"}"#),
        args("{name: 'v=1 --evil'}"),
    ] {
        assert!(read(&text).unwrap_err().message.starts_with("f:3: nodeRegistration.kubeletExtraArgs.0."), "{text}");
    }
}

#[test]
fn a_no_break_space_or_a_wrong_keyword_is_named() {
    let proxy = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nmode: IPVS";
    let cases = [
        ("networking:\n\u{a0}\u{a0}\u{a0}\u{a0}podSubnet: 10.0.0.0/16", "no-break space"),
        ("clusterName:\u{a0}a\ndns: {}", "line 3 has a no-break space"),
    ];
    for (text, saying) in cases
        .map(|(text, saying)| (format!("{CLUSTER}{text}"), saying))
        .into_iter()
        .chain([(proxy.to_owned(), "f:3: mode: \"IPVS\" is not one of")])
    {
        assert!(read(&text).unwrap_err().message.contains(saying), "{text}");
    }
}

#[test]
fn kubelet_settings_of_the_wrong_type_are_listed_in_line_order() {
    let settings = "reservedMemory: [{limits: {memory: 1GB}}]\nmaxPods: 1.5\nregisterWithTaints: ['a=b:NoSchedule']\nlogging: {flushFrequency: 5x}";
    let error = read(&format!(
        "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\ncgroupDriver: x\n{settings}"
    ))
    .unwrap_err();
    assert_eq!(
        error.message.lines().skip(1).map(|line| &line[2..5]).collect::<Vec<_>>(),
        ["f:3", "f:4", "f:5", "f:6", "f:7"]
    );
}

#[test]
fn an_empty_list_of_taints_differs_from_none() {
    let taints = |typed| read(&format!("{INIT}nodeRegistration:\n  taints: {typed}\n")).unwrap().0.init.node.taints;
    assert_eq!((taints("[]"), taints("null")), (Some(vec![]), None));
}

#[test]
fn a_v1beta3_timeout_moves_to_its_v1beta4_place() {
    let (config, _) =
        read(&format!("{}apiServer: {{timeoutForControlPlane: 7m}}", CLUSTER.replace("beta4", "beta3"))).unwrap();
    assert_eq!(config.init.timeouts.component_health, GoDuration::minutes(7));
}

#[test]
fn a_field_that_resembles_no_known_one_is_a_warning() {
    assert_eq!(read(&format!("{CLUSTER}colour: blue\n")).unwrap().1, ["f:3: colour: unknown field, ignored"]);
}

#[test]
fn a_mistake_in_a_flag_is_blamed_on_the_flag() {
    let mut documents = Documents::parse("f", CLUSTER.as_bytes()).unwrap();
    documents.set(Kind::Cluster, "networking.dnsDomain", &json!("a {\n}"), "--service-dns-domain");
    assert!(
        documents
            .configuration()
            .unwrap_err()
            .message
            .starts_with("--service-dns-domain: \"a {\\n}\" is not a DNS name")
    );
}
