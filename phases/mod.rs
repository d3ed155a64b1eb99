//! What to converge: a file for each topic, and the list of phases for each command.

mod addons;
mod authorities;
mod bootstrap_token;
mod certificates;
mod edits;
pub mod init;
mod kubeconfigs;
mod kubelet;
mod node;
mod preflight;
pub mod reset;
mod settings;
mod static_pods;
mod upload_certs;
mod wait;
