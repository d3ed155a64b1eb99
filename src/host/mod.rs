//! This machine: its files, services, container runtime and, in a sandbox, plain processes.

mod cri;
pub mod etcd_data;
pub mod files;
mod lock;
pub mod logs;
pub mod machine;
pub mod manifests;
pub mod mounts;
mod pods;
mod processes;
mod program;
pub mod sandbox;
mod supervisor;
pub mod systemd;

pub use cri::Runtime;
pub use lock::Lock;
pub use processes::Processes;
pub use supervisor::{Supervisor, Watch};
