//! A phase, and the choice of which phases run.

use std::rc::Rc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::Context;
use crate::config::Spec;
use crate::error::{Code, Error, Result};

type Check<S> = Box<dyn Fn(&Context<S>) -> Result<()>>;
type Work<S> = Box<dyn Fn(Context<S>) -> LocalBoxFuture<'static, Result<()>>>;

/// One step of a command. A command is a flat list of them; `certs/ca` belongs to the group `certs`.
pub struct Phase<S = Spec> {
    pub name: String,
    /// Empty for a phase that kubeadm does not have and that cannot be named.
    pub help: String,
    /// Phases, or whole groups, that must be over first. This holds even through a skipped phase.
    pub(super) follows: Vec<String>,
    pub(super) checks: Vec<Check<S>>,
    pub(super) work: Option<Work<S>>,
    pub(super) needs_node: bool,
    pub(super) concerns: fn(&S) -> bool,
    implied: bool,
}

impl<S: 'static> Phase<S> {
    /// The heading of a group. It does nothing itself.
    pub fn group(name: impl ToString, help: impl ToString) -> Self {
        let (name, help) = (name.to_string(), help.to_string());
        Self {
            name,
            help,
            follows: Vec::new(),
            checks: Vec::new(),
            work: None,
            needs_node: false,
            concerns: |_| true,
            implied: false,
        }
    }

    pub fn new(
        name: impl ToString,
        help: impl ToString,
        work: impl AsyncFn(&Context<S>) -> Result<()> + 'static,
    ) -> Self {
        let work = Rc::new(work);
        let start = move |cx: Context<S>| {
            let work = work.clone();
            async move { work(&cx).await }.boxed_local()
        };
        Self { work: Some(Box::new(start)), ..Self::group(name, help) }
    }

    pub fn after(mut self, phases: impl IntoIterator<Item = impl ToString>) -> Self {
        self.follows.extend(phases.into_iter().map(|name| name.to_string()));
        self
    }

    /// Adds a reason to refuse, which is looked for before any phase has run.
    pub fn unless(mut self, check: impl Fn(&Context<S>) -> Result<()> + 'static) -> Self {
        self.checks.push(Box::new(check));
        self
    }

    /// In a sandbox, the phase says that it is skipped.
    pub fn on_nodes_only(self) -> Self {
        Self { needs_node: true, ..self }
    }

    /// The phase runs whichever others are chosen.
    pub fn implied(self) -> Self {
        Self { implied: true, ..self }
    }
}

impl Phase {
    /// A worker passes over the phase in silence, and over its reasons to refuse.
    pub fn on_control_planes(self) -> Self {
        Self { concerns: |spec| !spec.is_worker(), ..self }
    }
}

impl<S> Phase<S> {
    /// Whether `name` is this phase's or its group's.
    pub fn is_in(&self, name: &str) -> bool {
        self.name.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

#[derive(Clone, Debug)]
pub enum Selection {
    AllBut(Vec<String>),
    Only(String),
}

impl Selection {
    /// Every phase but the named ones. `GROUP/all` names the group.
    pub fn skipping<S>(names: &[String], phases: &[Phase<S>]) -> Result<Self> {
        let known: Vec<_> =
            phases.iter().filter(|phase| !phase.help.is_empty()).map(|phase| phase.name.as_str()).collect();
        let check = |name: &String| match name.strip_suffix("/all").unwrap_or(name) {
            name if known.contains(&name) => Ok(name.to_owned()),
            _ => Err(Error::new(Code::Usage, format!("cannot skip {name:?}: there is no such phase"))
                .hint(format!("the phases are {}", known.join(", ")))),
        };
        names.iter().map(check).collect::<Result<_>>().map(Self::AllBut)
    }

    pub fn includes<S>(&self, phase: &Phase<S>) -> bool {
        phase.implied
            || match self {
                Self::AllBut(skipped) => !skipped.iter().any(|name| phase.is_in(name)),
                Self::Only(name) => phase.is_in(name),
            }
    }
}
