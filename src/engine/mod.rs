//! Runs phases: which, in what order, and the context through which all their effects go.

mod apply;
mod context;
mod diff;
mod event;
mod file;
mod objects;
mod phase;
pub mod resolve;
mod runner;
mod undo;

pub use context::{Context, Effects};
pub use diff::{masked, unified as diff, with_context as diff_with_context};
pub use event::{Action, Applied, Change, Event, JoinCommand, Sink, Verdict};
pub use file::File;
pub use objects::Objects;
pub use phase::{Phase, Selection};
pub use runner::run;
pub use undo::Earlier;
