//! kubeadm's file formats, their defaults and checks, and the [`Spec`] they resolve to. No I/O.

mod cluster;
mod component;
mod documents;
mod duration;
mod field;
mod join;
pub mod kubeconfig;
mod layout;
mod names;
mod net;
mod node;
mod passthrough;
mod patch;
mod release;
mod secrets;
mod spec;
mod strategic;
mod tree;
mod v1beta3;
mod validate;
pub mod yaml;

pub use cluster::*;
pub use component::Component;
pub use documents::{Configuration, Documents, Kind};
pub use duration::GoDuration;
pub use join::*;
pub use layout::Layout;
pub use names::*;
pub use net::*;
pub use node::*;
pub use passthrough::{kube_proxy_config, kubelet_config, overlay};
pub use patch::{PatchTarget, Patches};
pub use release::{Gate, Version};
pub use secrets::{CertificateKey, Token};
pub use spec::*;
pub use validate::breaking_changes;
