//! Everything that a run has to say. Text and JSON are two renderings of it.

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use serde::Serialize;

use crate::cluster::ObjectRef;
use crate::error::Error;

pub type Sink = Rc<dyn Fn(Event)>;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Began {
        phase: String,
    },
    Ended {
        phase: String,
        took: Duration,
    },
    Skipped {
        phase: String,
        why: String,
    },
    Changed(Change),
    /// What became of one object of a user's manifests.
    Applied(Box<Applied>),
    /// The changes that follow are only planned.
    DryRun,
    /// Something worth knowing that is not a change.
    Note {
        phase: String,
        text: String,
    },
    /// Shown only when asked for with `-v`.
    Detail {
        phase: String,
        text: String,
    },
    Warning(String),
    /// Text that a program may read: it is printed as it is.
    Output(String),
    /// What a command was asked for: as text, and as fields of the JSON document.
    Answer {
        text: String,
        fields: serde_json::Value,
    },
    /// An answer that is a document by itself.
    Object {
        text: String,
        object: serde_json::Value,
    },
    /// An answer that kubeadm gives as a series of objects.
    Objects {
        text: String,
        items: Vec<serde_json::Value>,
    },
    /// The token of `bootstrap-token`, or the key of `upload-certs`.
    Token(String),
    CertificateKey(String),
    Joinable(JoinCommand),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Created,
    Updated,
    Deleted,
    Started,
    Restarted,
    Stopped,
    Pulled,
    Unmounted,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    pub phase: String,
    pub subject: String,
    pub action: Action,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Created,
    Configured,
    Unchanged,
    Failed,
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Applied {
    #[serde(skip)]
    pub phase: String,
    #[serde(flatten)]
    pub id: ObjectRef,
    pub result: Verdict,
    #[serde(skip)]
    pub change: Option<Change>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

/// What another node needs in order to join. Secrets that are not to be printed are left out.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinCommand {
    pub endpoint: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    pub ca_cert_hash: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_key: Option<String>,
    /// Only a cluster with a stable endpoint can take more control planes.
    #[serde(skip)]
    pub takes_control_planes: bool,
    #[serde(skip)]
    pub certificates_uploaded: bool,
}
