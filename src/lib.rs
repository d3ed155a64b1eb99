//! `bootstrap` makes the same Kubernetes clusters as kubeadm, from the same flags and files. Every phase
//! observes what is there, compares it with what is wanted, and changes only the difference.
//!
//! The modules are listed from the top down, and each imports only those below it.

mod cli;

#[path = "../phases/mod.rs"]
mod phases;

mod engine;

mod host;

mod cluster;

mod pki;

mod render;

mod config;

mod digest;

mod grpc;

mod retry;

mod error;

pub use cli::main;
