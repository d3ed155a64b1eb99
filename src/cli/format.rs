//! `-o`: the ways in which a document can be printed.

use std::path::Path;

use serde_json::Value;

use super::jsonpath;
use crate::config::yaml;
use crate::error::{Code, Error, Result};
use crate::host::files;

pub const NAMES: &str = "text, json, yaml, jsonpath=TEMPLATE, jsonpath-as-json=TEMPLATE, jsonpath-file=FILE, go-template=TEMPLATE or go-template-file=FILE";

pub enum Format {
    Json,
    Yaml,
    JsonPath { template: jsonpath::Template, as_json: bool, strict: bool },
    GoTemplate(Box<gotmpl::Template>),
}

fn usage(why: impl std::fmt::Display) -> Error {
    Error::new(Code::Usage, format!("--output: {why}"))
}

impl Format {
    /// Nothing for text. With `strict`, a key that a template names has to exist.
    pub fn parse(given: &str, strict: bool) -> Result<Option<Self>> {
        let (name, argument) = given.split_once('=').unwrap_or((given, ""));
        let source = || match name.ends_with("file") {
            _ if argument.is_empty() => Err(usage(format!("{name} needs a template, as in {name}=..."))),
            true => Ok(String::from_utf8_lossy(&files::read_required(Path::new(argument))?).into_owned()),
            false => Ok(argument.to_owned()),
        };
        Ok(Some(match name {
            "" | "text" => return Ok(None),
            "json" => Self::Json,
            "yaml" => Self::Yaml,
            "jsonpath" | "jsonpath-file" | "jsonpath-as-json" => {
                Self::JsonPath { template: source()?.parse().map_err(usage)?, as_json: name.ends_with("json"), strict }
            }
            "go-template" | "go-template-file" | "template" | "templatefile" => {
                let missing = if strict { gotmpl::MissingKey::Error } else { gotmpl::MissingKey::Invalid };
                Self::GoTemplate(Box::new(
                    gotmpl::Template::new("output").missing_key(missing).parse(&source()?).map_err(usage)?,
                ))
            }
            _ => return Err(usage(format!("{name:?} is not {NAMES}"))),
        }))
    }

    /// A template shows only what it picks, so it cannot carry an error.
    pub fn is_template(&self) -> bool {
        matches!(self, Self::JsonPath { .. } | Self::GoTemplate(_))
    }

    /// A series of documents, as kubeadm prints it.
    pub fn render(&self, documents: &[Value]) -> Result<String> {
        let one = |document: &Value| match self {
            Self::Json => Ok(format!("{document:#}\n")),
            Self::Yaml => Ok(yaml::write(document)),
            Self::JsonPath { template, as_json, strict } => template.render(document, *as_json, *strict).map_err(usage),
            Self::GoTemplate(template) => {
                gotmpl::to_value(document).and_then(|data| template.execute_to_string(&data)).map_err(usage)
            }
        };
        Ok(documents.iter().map(one).collect::<Result<Vec<_>>>()?.join(if matches!(self, Self::Yaml) {
            "---\n"
        } else {
            ""
        }))
    }
}
