//! The one error type: what failed, why, and what to do next.

use std::fmt::{self, Display};
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How many problems one message lists.
pub const SHOWN: usize = 50;

/// The kind of a failure. The names are printed in JSON, so programs depend on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Code {
    Usage,
    InvalidConfig,
    InvalidManifest,
    UnsafeChange,
    FileEdited,
    PreflightFailed,
    Locked,
    FileAccess,
    KeyMaterial,
    BadKubeconfig,
    ProgramMissing,
    ServiceFailed,
    RuntimeFailed,
    ComponentCrashed,
    Timeout,
    ApiFailed,
    AdminBindingRevoked,
    MissingRole,
    MissingRight,
    ImmutableField,
    NamespaceTerminating,
    ObjectFailed,
    DiscoveryFailed,
    EndpointUnreachable,
    TokenRefused,
    ClockSkew,
    PinMismatch,
    CertificateKeyRefused,
    OtherCluster,
    NameTaken,
    EtcdFailed,
    QuorumAtRisk,
    BadSnapshot,
    MountBusy,
    NotASandbox,
    NeedsAttention,
    Aborted,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Error {
    pub code: Code,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// Set when another attempt may succeed: the least time to wait before it.
    #[serde(skip)]
    pub retry_after: Option<Duration>,
}

impl Error {
    pub fn new(code: Code, message: impl Display) -> Self {
        Self { code, message: message.to_string(), hint: None, retry_after: None }
    }

    /// A state that a wait has not reached yet. It becomes the wait's error if time runs out.
    pub fn pending(state: impl Display) -> Self {
        Self::new(Code::Timeout, state).transient()
    }

    pub fn file(verb: &str, path: &Path, cause: &std::io::Error) -> Self {
        let error = Self::new(Code::FileAccess, format!("cannot {verb} {}: {cause}", path.display()));
        match cause.kind() {
            std::io::ErrorKind::PermissionDenied => error.hint("run as root, or use `--sandbox DIR`"),
            std::io::ErrorKind::StorageFull => error.hint("free some space and run the same command again"),
            _ => error,
        }
    }

    pub fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    pub fn transient(self) -> Self {
        Self { retry_after: self.retry_after.or(Some(Duration::ZERO)), ..self }
    }

    /// The same error, but not to be retried.
    pub fn finally(self) -> Self {
        Self { retry_after: None, ..self }
    }

    /// Whether an API server said that the user lacks the right.
    pub fn is_forbidden(&self) -> bool {
        self.code == Code::ApiFailed && self.message.ends_with("(HTTP 403)")
    }

    pub fn is_transient(&self) -> bool {
        self.retry_after.is_some()
    }

    /// Puts what was being done in front of the cause.
    pub fn during(self, doing: impl Display) -> Self {
        Self { message: format!("{doing}: {}", self.message), ..self }
    }

    /// Succeeds if there are no errors, and otherwise reports them all under the first one's code.
    pub fn all(errors: impl IntoIterator<Item = Self>) -> Result<()> {
        let mut errors: Vec<_> = errors.into_iter().collect();
        let mut seen = std::collections::HashSet::new();
        errors.retain(|error| seen.insert(error.message.clone()));
        if errors.len() < 2 {
            return errors.pop().map_or(Ok(()), Err);
        }
        let shown = &errors[..errors.len().min(SHOWN)];
        let mut hints: Vec<_> = shown.iter().filter_map(|error| error.hint.as_deref()).collect();
        hints.retain(|hint| seen.insert((*hint).to_owned()));
        let list: String = shown.iter().map(|error| format!("\n- {}", error.message)).collect();
        let more = if errors.len() > SHOWN { format!("\n- and {} more", errors.len() - SHOWN) } else { String::new() };
        let combined = Self::new(errors[0].code, format!("{} problems:{list}{more}", errors.len()));
        Err(if hints.is_empty() { combined } else { combined.hint(hints.join("\n")) })
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The innermost cause of a library's error, which is the part that tells an operator something.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
