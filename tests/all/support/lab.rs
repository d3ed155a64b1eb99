//! Hosts of the lab that are taken down when their test ends.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use super::{BOOTSTRAP, Machine, eventually, project, run};

pub struct Lab {
    name: String,
    kubernetes: &'static str,
}

#[derive(Clone, Copy)]
pub struct Host<'a> {
    lab: &'a Lab,
    pub name: &'static str,
}

impl Lab {
    pub fn new() -> Self {
        Self::with_kubernetes("1.34.3")
    }

    pub fn with_kubernetes(kubernetes: &'static str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        Self { name: format!("t{}n{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)), kubernetes }
    }

    fn control(&self) -> Command {
        let mut command = Command::new(project("scripts/lab/lab"));
        command
            .env("LAB", &self.name)
            .env("LAB_KUBERNETES", self.kubernetes)
            .env("LAB_BIN", Path::new(BOOTSTRAP).parent().unwrap());
        command.current_dir("/");
        command
    }

    pub fn up<const N: usize>(&self, names: [&'static str; N]) -> [Host<'_>; N] {
        run(self.control().arg("up").args(names)).ok();
        names.map(|name| Host { lab: self, name })
    }

    /// Changes a host's kubelet, as a package upgrade would.
    pub fn install(&self, host: Host, kubernetes: &str) {
        run(self.control().args(["use", host.name, kubernetes])).ok();
    }

    pub fn power_off(&self, host: Host) {
        run(self.control().args(["off", host.name])).ok();
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        run(self.control().arg("down"));
    }
}

impl Host<'_> {
    /// Kills a command with SIGKILL as soon as it has printed a line that holds `text`, unless that step was
    /// done by an earlier run, and the command therefore ends by itself.
    pub fn kill_after(&self, words: &str, text: &str) {
        self.sh(&format!(
            "rm -f lines; mkfifo lines; bootstrap {words} >lines & run=$!
  while read -r line; do case $line in *'{text}'*) kill -KILL $run; exit;; esac; done <lines; wait $run"
        ))
        .ok();
    }

    /// Kills a command with SIGKILL at a random moment of its first seconds, unless it has succeeded by then.
    pub fn kill_within(&self, words: &str, seconds: f32, random: &mut fastrand::Rng) {
        self.sh(&format!(
            "timeout --foreground -s KILL {:.2} bootstrap {words} || [ $? = 137 ]",
            0.01 + random.f32() * seconds
        ))
        .ok();
    }

    /// Waits until these nodes, which are all there are, are Ready and run kube-proxy.
    pub fn wait_for_nodes(&self, hosts: &[Host]) {
        let mut names: Vec<_> = hosts.iter().map(|host| format!("{}=True", host.name)).collect();
        names.sort();
        let ready = r#"kubectl get nodes -o jsonpath='{range .items[*]}{.metadata.name}={.status.conditions[?(@.type=="Ready")].status} {end}'"#;
        eventually("every node being Ready", || (self.sh(ready).stdout.trim() == names.join(" ")).then_some(()));
        let proxies = "kubectl -n kube-system get daemonset kube-proxy -o jsonpath={.status.numberReady}";
        eventually("kube-proxy running everywhere", || {
            (self.sh(proxies).stdout == hosts.len().to_string()).then_some(())
        });
    }
}

impl Machine for Host<'_> {
    fn shell(&self, script: &str) -> Command {
        let mut command = self.lab.control();
        let script = format!(
            "export COMMAND=bootstrap K=/etc/kubernetes KUBECONFIG=/etc/kubernetes/admin.conf; mkdir -p ~; cd\n{script}"
        );
        command.args(["exec", self.name, "timeout", "300", "sh", "-ec", &script]);
        command
    }

    fn survey(&self) -> String {
        let paths = "$K /var/lib/kubelet/*.yaml /var/lib/kubelet/*.env /var/lib/kubelet/bootstrap";
        format!(
            "find {paths} -printf '%p %i %T@\\n' 2>/dev/null || true; pgrep -l '^(kubelet|etcd|kube-(api|cont|sched))' || true"
        )
    }
}
