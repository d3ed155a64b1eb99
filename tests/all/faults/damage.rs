//! Damaged files, and input past the limits.

use super::QUICK;
use crate::support::{Machine, Sandbox, is_long};

const IRREPLACEABLE: [&str; 7] =
    ["ca.crt", "ca.key", "front-proxy-ca.crt", "front-proxy-ca.key", "etcd/ca.crt", "etcd/ca.key", "sa.key"];

#[test]
fn each_file_in_turn_empty_cut_short_missing_or_swapped_is_repaired_or_refused() {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(8));
    sandbox.write("c.yaml", QUICK);
    let run = "for phase in certs kubeconfig; do bootstrap init phase $phase all --config c.yaml; done";
    let listing = sandbox.sh(&format!("({run}) >&2; cp -a $K whole; cd $K; find pki *.conf -type f | sort")).ok();
    let files: Vec<_> = listing.lines().collect();
    let mut cases: Vec<_> = files.iter().flat_map(|file| (0..4).map(move |damage| (*file, damage))).collect();
    random.shuffle(&mut cases);
    cases.truncate(if is_long() { usize::MAX } else { 24 });
    for (file, damage) in cases {
        let others: Vec<_> = files
            .iter()
            .filter(|other| **other != file && other.rsplit('.').next() == file.rsplit('.').next())
            .collect();
        let other = random.choice(others).unwrap_or(&"pki/apiserver.crt");
        let script = [": >$a", "truncate -s 100 $a", "rm $a", "mv $a x; mv $b $a; mv x $b"][damage];
        let case = format!("a={file} b={other}; {script}");
        sandbox.sh(&format!("rm -r $K; cp -a whole $K; cd $K; {case}")).ok();
        let kept = format!("cd $K/pki; cat {} 2>&1 || true", IRREPLACEABLE.join(" "));
        let (before, outcome) = (sandbox.sh(&kept).ok(), sandbox.sh(run));
        assert_eq!(sandbox.sh(&kept).ok(), before, "{case}");
        let is_irreplaceable = |file: &str| IRREPLACEABLE.contains(&file.trim_start_matches("pki/"));
        // A CA without its key is an external one.
        if (is_irreplaceable(file) || (damage == 3 && is_irreplaceable(other)))
            && !(damage == 2 && file.ends_with("ca.key"))
        {
            outcome.fails(1, &["restore it from a backup"]);
        } else {
            outcome.ok();
            let expiries = sandbox.bootstrap("certs check-expiration").ok();
            assert!(!expiries.contains('!') && !sandbox.sh(run).ok().contains("ated"), "{case}: {expiries}");
        }
    }
}

#[test]
fn endless_input_is_refused_within_a_memory_cap() {
    let sandbox = Sandbox::new();
    let levels: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    sandbox.write("bomb.yaml", format!("{QUICK}a0: &a0 x\n{levels}"));
    sandbox.write("deep.yaml", "[".repeat(1 << 20));
    for words in ["config validate --config", "apply -f"] {
        for (file, saying) in
            [("/dev/zero", "larger than the limit"), ("bomb.yaml", "bomb.yaml:"), ("deep.yaml", "deep.yaml:")]
        {
            sandbox.sh(&format!("ulimit -v 800000; ulimit -t 20; bootstrap {words} {file}")).fails(1, &[saying]);
        }
    }
}
