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

impl UpgradeConfig {
    /// One command's settings, in the shape of `apply`'s, which has all that the others have.
    pub fn part_for(&self, command: &str) -> UpgradeApply {
        let (node, plan, usual) = (self.node.clone(), self.plan.clone(), UpgradeApply::default());
        match command {
            "apply" => self.apply.clone(),
            "diff" => UpgradeApply { version: self.diff.version.clone(), ..usual },
            "node" => UpgradeApply {
                renews_certificates: node.renews_certificates,
                dry_run: node.dry_run,
                upgrades_etcd: node.upgrades_etcd,
                ignored_checks: node.ignored_checks,
                skip_phases: node.skip_phases,
                patches: node.patches,
                pull_policy: node.pull_policy,
                pull_serially: node.pull_serially,
                ..usual
            },
            _ => UpgradeApply {
                version: plan.version,
                allows_experimental: plan.allows_experimental,
                allows_candidates: plan.allows_candidates,
                upgrades_etcd: plan.upgrades_etcd,
                ignored_checks: plan.ignored_checks,
                prints_config: plan.prints_config,
                ..usual
            },
        }
    }
}
