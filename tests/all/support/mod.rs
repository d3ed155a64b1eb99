//! What the tests share: places to run the program, and the rules that every command keeps.

mod faults;
mod lab;
mod machine;
mod rules;
mod sandbox;

pub use faults::{fail_each_call, is_long, kill_after_each_effect};
pub use lab::{Host, Lab};
pub use machine::{BOOTSTRAP, Machine, Run, eventually, project, run};
pub use rules::{assert_converged, changes, predicted};
pub use sandbox::Sandbox;
