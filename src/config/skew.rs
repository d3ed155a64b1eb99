//! Which versions may follow and live beside each other.

use super::release::Version;

/// How many minor versions a kubelet may be behind the API server.
const KUBELET_LAG: u64 = 3;

/// What the user has allowed beyond an ordinary upgrade.
#[derive(Clone, Copy, Default)]
pub struct Allowances {
    pub experimental: bool,
    pub candidates: bool,
    pub force: bool,
}

fn minor(version: &Version) -> u64 {
    version.major_minor().1
}

/// Why a control plane cannot go from one version to another.
pub fn of_control_plane(from: &Version, to: &Version, allowed: Allowances) -> Option<String> {
    let (stage, is_forced) = (to.stage(), allowed.force || from == to);
    if minor(to) > minor(from) + 1 {
        Some(format!("{from} cannot be upgraded to {to} in one step; go to 1.{} first", minor(from) + 1))
    } else if minor(to) + 1 < minor(from) {
        Some(format!("{from} cannot be taken back to {to}"))
    } else if is_forced {
        None
    } else if minor(to) < minor(from) {
        Some(format!("Kubernetes does not support going back from {from} to {to}; --force does it all the same"))
    } else if stage.starts_with("rc") && !allowed.candidates && !allowed.experimental {
        Some(format!("{to} is a release candidate; allow it with --allow-release-candidate-upgrades"))
    } else if (stage.starts_with("alpha") || stage.starts_with("beta")) && !allowed.experimental {
        Some(format!("{to} is an unstable version; allow it with --allow-experimental-upgrades"))
    } else {
        None
    }
}

pub fn is_kubelet_too_old(kubelet: &Version, control_plane: &Version) -> bool {
    minor(kubelet) + KUBELET_LAG < minor(control_plane)
}

pub fn is_api_server_too_old(other: &Version, newest: &Version) -> bool {
    minor(other) + 1 < minor(newest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_control_plane_moves_by_one_minor_version_and_forwards() {
        let (force, candidates) =
            (Allowances { force: true, ..Default::default() }, Allowances { candidates: true, ..Default::default() });
        let rows = [
            ("1.35.0", Allowances::default(), ""),
            ("1.34.1", Allowances::default(), ""),
            ("1.35.1-eks-1", Allowances::default(), ""),
            ("1.36.0", force, "go to 1.35 first"),
            ("1.32.0", force, "cannot be taken back"),
            ("1.33.9", Allowances::default(), "--force"),
            ("1.33.9", force, ""),
            ("1.35.0-rc.1", Allowances::default(), "--allow-release-candidate-upgrades"),
            ("1.35.0-rc.1", candidates, ""),
            ("1.35.0-beta.0", candidates, "--allow-experimental-upgrades"),
        ];
        for (to, allowed, expected) in rows {
            let why = of_control_plane(&"1.34.3".parse().unwrap(), &to.parse().unwrap(), allowed).unwrap_or_default();
            assert!(why.contains(expected) && why.is_empty() == expected.is_empty(), "{to}: {why}");
        }
    }
}
