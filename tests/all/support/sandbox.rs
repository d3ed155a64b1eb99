//! A sandbox that is removed when its test ends.

use std::process::Command;

use tempfile::TempDir;

use super::{BOOTSTRAP, Machine};

/// `$K` is the sandbox, and the shell starts in a scratch folder beside it.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn running() -> Self {
        let sandbox = Self::new();
        sandbox.bootstrap("init").ok();
        sandbox
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/box/{name}", self.0.path().canonicalize().unwrap().display())
    }
}

impl Machine for Sandbox {
    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command
            .args(["-ec", &format!("bootstrap() {{ $COMMAND \"$@\"; }}; COMMAND=\"$PROGRAM --sandbox $K\"\n{script}")])
            .current_dir(&self.0);
        command.env("PROGRAM", BOOTSTRAP).env("HOME", self.0.path());
        command.env("K", self.path("").trim_end_matches('/')).env("KUBECONFIG", self.path("admin.conf"));
        command
    }

    fn survey(&self) -> String {
        let files = "find $K \\( -name logs -o -path $K/etcd \\) -prune -o -type f -printf '%p %i %T@\\n'";
        format!("[ ! -e $K ] || {files}; find /proc/[0-9]*/fd/0 -lname \"$K/*\" 2>/dev/null || true")
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.bootstrap("reset --force");
    }
}
