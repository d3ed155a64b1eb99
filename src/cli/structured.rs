//! `-o json` and its kin: one document on stdout when the command ends.

use std::cell::RefCell;
use std::io::Write;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Renderer;
use super::format::Format;
use crate::engine::{Applied, Change, Event, JoinCommand};
use crate::error::{Error, Result};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    changed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    dry_run: bool,
    changes: Vec<Change>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    objects: Vec<Applied>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    skipped: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tokens: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    certificate_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    join: Option<JoinCommand>,
    #[serde(skip_serializing_if = "String::is_empty")]
    output: String,
    /// An answer that is printed in place of this document.
    #[serde(skip)]
    stand_in: Option<Vec<Value>>,
    #[serde(flatten)]
    answer: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error>,
}

impl Document {
    fn add(&mut self, change: Change) {
        self.changes.push(Change { diff: change.diff.filter(|_| self.dry_run), ..change });
    }
}

pub struct Structured {
    document: RefCell<Document>,
    format: Format,
    /// kubeadm prints a list as one document for each item, and its callers count on that.
    as_kubeadm: bool,
}

impl Structured {
    pub fn new(format: Format, as_kubeadm: bool) -> Self {
        Self { document: RefCell::default(), format, as_kubeadm }
    }
}

impl Renderer for Structured {
    fn event(&self, event: Event) {
        let mut document = self.document.borrow_mut();
        match event {
            Event::DryRun => document.dry_run = true,
            Event::Changed(change) => document.add(change),
            Event::Applied(mut applied) => {
                applied.change.take().into_iter().for_each(|change| document.add(change));
                document.objects.push(*applied);
            }
            Event::Skipped { phase, why } => document.skipped.push(json!({"phase": phase, "reason": why})),
            Event::Note { text, .. } => document.notes.push(text),
            Event::Warning(text) => {
                // Also at once, since it may say why the command is waiting.
                let _ = writeln!(std::io::stderr(), "warning: {text}");
                document.warnings.push(text);
            }
            Event::Output(text) => document.output += &(text + "\n"),
            Event::Answer { fields, .. } => document.answer.extend(fields.as_object().cloned().unwrap_or_default()),
            Event::Object { object, .. } => document.stand_in = Some(vec![object]),
            Event::Objects { items, .. } if self.as_kubeadm || !matches!(self.format, Format::Json) => {
                document.stand_in = Some(items)
            }
            Event::Objects { items, .. } => drop(document.answer.insert("items".to_owned(), items.into())),
            Event::Token(token) => document.tokens.push(token),
            Event::CertificateKey(key) => document.certificate_key = Some(key),
            Event::Joinable(command) => document.join = Some(command),
            Event::Began { .. } | Event::Ended { .. } | Event::Detail { .. } => {}
        }
    }

    /// A reader that has gone away is no reason to fail.
    fn finish(&self, result: Result<()>) -> Result<()> {
        let mut document = self.document.take();
        (document.changed, document.error) = (!document.changes.is_empty(), result.clone().err());
        let documents = document.stand_in.take().unwrap_or_else(|| vec![json!(document)]);
        let text = if self.format.is_template() { result.clone() } else { Ok(()) }
            .and_then(|()| self.format.render(&documents));
        let _ = match &text {
            Ok(text) => write!(std::io::stdout(), "{text}"),
            Err(error) => writeln!(std::io::stderr(), "{}", super::text::describe(error)),
        };
        text.and(result)
    }
}
