//! `UpgradeConfiguration`.

use super::field::record;
use super::node::{PatchFolder, PullPolicy, Timeouts};

record!(UpgradeConfig {
    "apply" => apply: UpgradeApply,
    "diff" => diff: UpgradeDiff,
    "node" => node: UpgradeNode,
    "plan" => plan: UpgradePlan,
    "timeouts" => timeouts: Timeouts,
});

record!(UpgradeApply {
    "kubernetesVersion" => version: String,
    "allowExperimentalUpgrades" => allows_experimental: Option<bool>,
    "allowRCUpgrades" => allows_candidates: Option<bool>,
    "certificateRenewal" => renews_certificates: Option<bool> = Some(true),
    "dryRun" => dry_run: Option<bool>,
    "etcdUpgrade" => upgrades_etcd: Option<bool> = Some(true),
    "forceUpgrade" => force: Option<bool>,
    "ignorePreflightErrors" => ignored_checks: Vec<String>,
    "patches" => patches: Option<PatchFolder>,
    "printConfig" => prints_config: Option<bool>,
    "skipPhases" => skip_phases: Vec<String>,
    "imagePullPolicy" => pull_policy: PullPolicy = PullPolicy::IfNotPresent,
    "imagePullSerial" => pull_serially: bool,
});

record!(UpgradeDiff {
    "kubernetesVersion" => version: String,
    "contextLines" => context_lines: Option<u16>,
});

record!(UpgradeNode {
    "certificateRenewal" => renews_certificates: Option<bool> = Some(true),
    "dryRun" => dry_run: Option<bool>,
    "etcdUpgrade" => upgrades_etcd: Option<bool> = Some(true),
    "ignorePreflightErrors" => ignored_checks: Vec<String>,
    "skipPhases" => skip_phases: Vec<String>,
    "patches" => patches: Option<PatchFolder>,
    "imagePullPolicy" => pull_policy: PullPolicy = PullPolicy::IfNotPresent,
    "imagePullSerial" => pull_serially: bool,
});

record!(UpgradePlan {
    "kubernetesVersion" => version: String,
    "allowExperimentalUpgrades" => allows_experimental: Option<bool>,
    "allowRCUpgrades" => allows_candidates: Option<bool>,
    "dryRun" => dry_run: Option<bool>,
    "etcdUpgrade" => upgrades_etcd: Option<bool> = Some(true),
    "ignorePreflightErrors" => ignored_checks: Vec<String>,
    "printConfig" => prints_config: Option<bool>,
});
