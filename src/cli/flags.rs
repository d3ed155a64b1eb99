//! Flags as rows: each names the configuration field that it sets, and the phases that take it.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches};
use serde_json::{Map, Value};

use crate::config::Kind;
use crate::engine::resolve::{Request, Setting};
use crate::error::{Code, Error, Result};

#[derive(Clone, Copy)]
pub enum Form {
    /// `--flag`, `--flag=true` or `--flag=false`.
    Switch,
    Text(&'static str),
    /// Taken from the current folder if it is relative.
    Path(&'static str),
    /// Separated by commas, or given several times.
    List(&'static str),
    /// Given several times. A comma is part of the value.
    Repeated(&'static str),
    /// A list of `KEY=VALUE`.
    Pairs,
}

#[derive(Clone, Copy)]
pub struct Flag {
    pub name: &'static str,
    form: Form,
    help: &'static str,
    short: Option<char>,
    requires: Option<&'static str>,
    field: Option<(Kind, &'static str)>,
    /// The groups of phases that take it, separated by spaces; `*` is all of them.
    groups: &'static str,
    on_command: bool,
}

impl Flag {
    pub const fn new(name: &'static str, form: Form, help: &'static str) -> Self {
        Self { name, form, help, short: None, requires: None, field: None, groups: "", on_command: true }
    }

    pub const fn short(self, short: char) -> Self {
        Self { short: Some(short), ..self }
    }

    pub const fn requires(self, other: &'static str) -> Self {
        Self { requires: Some(other), ..self }
    }

    pub const fn sets(self, kind: Kind, path: &'static str) -> Self {
        Self { field: Some((kind, path)), ..self }
    }

    /// These groups of phases take it, as well as the whole command.
    pub const fn also_for(self, groups: &'static str) -> Self {
        Self { groups, ..self }
    }

    pub const fn only_for(self, groups: &'static str) -> Self {
        Self { groups, on_command: false, ..self }
    }

    /// Whether a group of phases, or else the whole command, takes it.
    pub fn is_taken_by(&self, group: Option<&str>) -> bool {
        group.map_or(self.on_command, |group| self.groups.split(' ').any(|name| name == "*" || name == group))
    }

    pub fn arg(&self) -> Arg {
        let arg = Arg::new(self.name).long(self.name).short(self.short).help(self.help);
        let arg = self.requires.into_iter().fold(arg, Arg::requires);
        match self.form {
            Form::Switch => {
                let values = clap::builder::BoolishValueParser::new();
                arg.num_args(0..=1)
                    .require_equals(true)
                    .default_missing_value("true")
                    .value_name("BOOL")
                    .hide_possible_values(true)
                    .value_parser(values)
            }
            Form::Text(value) | Form::Path(value) => arg.value_name(value),
            Form::List(value) => arg.value_name(value).action(ArgAction::Append).value_delimiter(','),
            Form::Repeated(value) => arg.value_name(value).action(ArgAction::Append),
            Form::Pairs => arg.value_name("KEY=VALUE").action(ArgAction::Append).value_delimiter(','),
        }
    }

    fn value(&self, given: Given) -> Result<Option<Value>> {
        let pair = |item: String| match item.split_once('=') {
            Some((key, value)) => Ok((key.trim().to_owned(), value.trim().into())),
            None => Err(Error::new(Code::Usage, format!("--{}: {item:?} is not KEY=VALUE", self.name))),
        };
        Ok(match self.form {
            Form::Switch => given.get::<bool>(self.name).map(|value| (*value).into()),
            Form::Text(_) => given.text(self.name).map(Into::into),
            Form::Path(_) => {
                given.text(self.name).map(|_| given.path(self.name).unwrap_or_default().to_string_lossy().into())
            }
            Form::List(_) | Form::Repeated(_) => given.list(self.name).map(Into::into),
            Form::Pairs => given
                .list(self.name)
                .map(|items| items.into_iter().map(pair).collect::<Result<Map<_, _>>>())
                .transpose()?
                .map(Into::into),
        })
    }
}

/// The flags that were given. One that the command does not have was not given.
#[derive(Clone, Copy)]
pub struct Given<'a>(pub &'a ArgMatches);

impl<'a> Given<'a> {
    fn get<T: Clone + Send + Sync + 'static>(self, name: &str) -> Option<&'a T> {
        self.0.try_get_one(name).ok().flatten()
    }

    pub fn choice(self, name: &str) -> Option<bool> {
        self.get(name).copied()
    }

    pub fn switch(self, name: &str) -> bool {
        self.get(name) == Some(&true)
    }

    pub fn is_turned_off(self, name: &str) -> bool {
        self.get(name) == Some(&false)
    }

    pub fn text(self, name: &str) -> Option<&'a str> {
        self.get::<String>(name).map(String::as_str)
    }

    pub fn parsed<T: std::str::FromStr<Err = String>>(self, name: &str) -> Result<Option<T>> {
        self.text(name).map(str::parse).transpose().map_err(|why| Error::new(Code::Usage, format!("--{name}: {why}")))
    }

    /// An absolute path. An empty value is no path.
    pub fn path(self, name: &str) -> Option<PathBuf> {
        std::path::absolute(self.text(name)?).ok()
    }

    /// Empty items are dropped: callers pass `--flag=` for an empty list.
    pub fn list(self, name: &str) -> Option<Vec<String>> {
        let items = self.0.try_get_many::<String>(name).ok().flatten()?;
        Some(items.map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect())
    }

    /// What the flags that all commands spell alike ask for.
    pub fn request(self, settings: Vec<Setting>) -> Request {
        let file = self.text("config").filter(|path| !path.is_empty()).map(Into::into);
        Request { file, settings, skipped_phases: self.list("skip-phases"), ..Request::default() }
    }

    pub fn settings(self, flags: &[Flag]) -> Result<Vec<Setting>> {
        let mut settings = Vec::new();
        for flag in flags {
            if let Some(((kind, path), value)) = flag.field.zip(flag.value(self)?) {
                settings.push(Setting { kind, path, value, flag: format!("--{}", flag.name) });
            }
        }
        Ok(settings)
    }
}

/// What kubeadm's commands with `-o jsonpath=...` take besides.
pub const TEMPLATES: [Flag; 2] = [
    Flag::new(
        "allow-missing-template-keys",
        Form::Switch,
        "With =false, a key that a template names has to exist [default: true]",
    ),
    Flag::new("show-managed-fields", Form::Switch, "Keep managedFields in the output; these objects have none"),
];
