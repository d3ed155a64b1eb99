//! The only way to a side effect. It alone knows about `--dry-run`.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Deref;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use tokio::sync::{OnceCell, Semaphore};

use super::{Action, Change, Event, Sink};
use crate::cluster::{Api, ObjectRef};
use crate::config::{GoDuration, KeyAlgorithm, Layout, Spec};
use crate::error::{Error, Result};
use crate::host::{Supervisor, Watch};
use crate::pki::Key;
use crate::retry::Patience;

/// How often a wait looks for a crash.
const WATCH_INTERVAL: Duration = Duration::from_millis(400);

/// What a dry run has pretended to write, so that later phases see it.
#[derive(Default)]
pub(super) struct Plan {
    pub files: BTreeMap<PathBuf, (Vec<u8>, SystemTime)>,
    pub objects: BTreeMap<ObjectRef, Value>,
}

pub(super) struct Run {
    /// Present in a dry run.
    pub plan: Option<RefCell<Plan>>,
    pub sink: Sink,
    pub supervisor: Supervisor,
    pub layout: Layout,
    /// The admin's client; nothing in a dry run with no server to ask.
    pub admin: OnceCell<Option<Api>>,
    began: SystemTime,
    /// When each action was done, or would have been.
    acted: RefCell<BTreeMap<(Action, String), SystemTime>>,
    has_changed: Cell<bool>,
    cores: Semaphore,
}

/// The effects of one phase, which are reported under its name.
#[derive(Clone)]
pub struct Effects {
    pub(super) run: Rc<Run>,
    pub(super) phase: String,
}

/// What is wanted, and the means to bring it about.
pub struct Context<S = Spec> {
    spec: Rc<S>,
    effects: Effects,
}

impl<S> Deref for Context<S> {
    type Target = Effects;

    fn deref(&self) -> &Effects {
        &self.effects
    }
}

impl<S> Context<S> {
    pub fn new(spec: S, layout: Layout, supervisor: Supervisor, dry_run: bool, sink: Sink) -> Self {
        let cores = Semaphore::new(std::thread::available_parallelism().map_or(1, Into::into));
        let plan = dry_run.then(RefCell::default);
        if dry_run {
            sink(Event::DryRun);
        }
        let run = Run {
            plan,
            sink,
            supervisor,
            layout,
            admin: OnceCell::new(),
            began: SystemTime::now(),
            acted: RefCell::default(),
            has_changed: Cell::default(),
            cores,
        };
        Self { spec: Rc::new(spec), effects: Effects { run: Rc::new(run), phase: String::new() } }
    }

    pub fn spec(&self) -> &S {
        &self.spec
    }

    pub fn in_phase(&self, phase: &str) -> Self {
        Self { spec: self.spec.clone(), effects: Effects { run: self.run.clone(), phase: phase.to_owned() } }
    }
}

impl Context {
    pub fn of(spec: Spec, sink: Sink) -> Self {
        let (layout, supervisor, dry_run) = (spec.layout.clone(), Supervisor::of(&spec), spec.init().dry_run);
        Self::new(spec, layout, supervisor, dry_run, sink)
    }

    /// For a command that only reads. Nothing is written, and nothing is said of what would be.
    pub fn looking_at(mut spec: Spec, sink: Sink) -> Self {
        spec.config.init.dry_run = true;
        Self::of(
            spec,
            Rc::new(move |event| {
                if !matches!(event, Event::DryRun | Event::Changed(_)) {
                    sink(event)
                }
            }),
        )
    }
}

impl Effects {
    pub fn layout(&self) -> &Layout {
        &self.run.layout
    }

    /// For looking. Anything that changes it goes through [`Self::act`].
    pub fn supervisor(&self) -> &Supervisor {
        &self.run.supervisor
    }

    pub(super) fn is_dry(&self) -> bool {
        self.run.plan.is_some()
    }

    pub fn has_changed_anything(&self) -> bool {
        self.run.has_changed.get()
    }

    pub fn emit(&self, event: Event) {
        if matches!(event, Event::Changed(_)) {
            self.run.has_changed.set(true);
        }
        (self.run.sink)(event);
    }

    pub fn note(&self, text: impl Display) {
        self.emit(Event::Note { phase: self.phase.clone(), text: text.to_string() });
    }

    pub fn detail(&self, text: impl Display) {
        self.emit(Event::Detail { phase: self.phase.clone(), text: text.to_string() });
    }

    pub fn warn(&self, text: impl Display) {
        self.emit(Event::Warning(text.to_string()));
    }

    pub fn skip(&self, why: impl Display) {
        self.emit(Event::Skipped { phase: self.phase.clone(), why: why.to_string() });
    }

    pub(super) fn change(&self, subject: impl Display, action: Action, reason: &str) -> Change {
        Change {
            phase: self.phase.clone(),
            subject: subject.to_string(),
            action,
            reason: reason.to_owned(),
            diff: None,
            backup: None,
        }
    }

    /// Does something that is neither a file nor an object, and reports it. A dry run only reports it.
    pub async fn act(
        &self,
        action: Action,
        subject: impl Display,
        reason: &str,
        effect: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        self.quietly(effect).await?;
        self.run.acted.borrow_mut().insert((action, subject.to_string()), SystemTime::now());
        self.emit(Event::Changed(self.change(subject, action, reason)));
        Ok(())
    }

    /// Does something whose result is no change worth reporting. A dry run leaves it out.
    pub async fn quietly(&self, effect: impl Future<Output = Result<()>>) -> Result<()> {
        if self.is_dry() { Ok(()) } else { effect.await }
    }

    /// When a program started: as observed, or when this dry run would have started it.
    pub fn started(&self, subject: impl Display, observed: Option<SystemTime>) -> Option<SystemTime> {
        let planned =
            |action| self.run.acted.borrow().get(&(action, subject.to_string())).copied().filter(|_| self.is_dry());
        planned(Action::Restarted).or_else(|| planned(Action::Started)).or(observed)
    }

    /// Whether this run has done something, which after a dry run's pretence cannot be observed.
    pub fn has_acted(&self, action: Action, subject: impl Display) -> bool {
        self.run.acted.borrow().contains_key(&(action, subject.to_string()))
    }

    pub fn began(&self) -> SystemTime {
        self.run.began
    }

    /// Waits until `probe` stops answering with a transient error, or until the kubelet or a component has
    /// crashed. A dry run looks once, and returns nothing for what only the real run would bring about.
    pub async fn wait<T>(
        &self,
        what: impl Display,
        timeout: GoDuration,
        probe: impl AsyncFn() -> Result<T>,
    ) -> Result<Option<T>> {
        self.watch(Watch::Everything(self.run.began), what, timeout, probe).await
    }

    /// As [`Self::wait`], for a choice of the failures that end it.
    pub async fn watch<T>(
        &self,
        watch: Watch,
        what: impl Display,
        timeout: GoDuration,
        probe: impl AsyncFn() -> Result<T>,
    ) -> Result<Option<T>> {
        if self.is_dry() {
            return probe().await.map(Some).or_else(|error| if error.is_transient() { Ok(None) } else { Err(error) });
        }
        let failure = async {
            loop {
                tokio::time::sleep(WATCH_INTERVAL).await;
                if let Err(crash) = self.run.supervisor.check(&self.run.layout, watch).await {
                    return crash;
                }
            }
        };
        tokio::select! {
            reached = self.observe(what, timeout, probe) => reached.map(Some),
            crash = failure => Err(crash),
        }
    }

    /// Waits for something that depends on neither this run nor this node, so a dry run waits for it too.
    pub async fn observe<T>(
        &self,
        what: impl Display,
        timeout: GoDuration,
        probe: impl AsyncFn() -> Result<T>,
    ) -> Result<T> {
        let late = |error: Error| match error.is_transient() {
            true => Error {
                code: crate::error::Code::Timeout,
                ..error.during(format!("gave up waiting for {what} after {timeout}"))
            },
            false => error,
        };
        Patience::up_to(timeout.0).retry(|| probe()).await.map_err(late)
    }

    /// Keys are made one to a core, in the order in which they are asked for.
    pub async fn new_key(&self, algorithm: KeyAlgorithm) -> Key {
        let _core = self.run.cores.acquire().await;
        tokio::task::spawn_blocking(move || Key::generate(algorithm)).await.expect("making a key does not panic")
    }
}
