//! What to converge: a file for each topic, and the list of phases for each command.

mod addons;
mod authorities;
mod bootstrap_token;
mod certificates;
mod cleanup;
mod download_certs;
mod edits;
mod enrolment;
mod etcd_access;
mod etcd_join;
pub mod etcd_members;
pub mod init;
pub mod join;
mod kubeconfigs;
mod kubelet;
mod node;
pub mod preflight;
pub mod requests;
pub mod reset;
mod settings;
mod static_pods;
pub mod tokens;
mod upload_certs;
pub mod users;
mod wait;
