//! Talking to a cluster.

pub mod admin_binding;
mod api;
pub mod apply;
pub mod clock;
mod connect;
pub mod discovery;
pub mod etcd;
#[cfg(test)]
pub mod fake;
mod object;
pub mod readiness;
pub mod tls;

pub use api::{Api, ApiError};
pub use connect::Route;
pub use object::ObjectRef;
