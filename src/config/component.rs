//! The four programs of a control plane.

use super::field::choice;

choice!(Component {
    "etcd" => Etcd,
    "kube-apiserver" => ApiServer,
    "kube-controller-manager" => ControllerManager,
    "kube-scheduler" => Scheduler,
});

impl Component {
    pub const ALL: [Self; 4] = [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    /// The name that kubeadm's phases and kubeconfig files use.
    pub fn short_name(self) -> &'static str {
        self.word().trim_start_matches("kube-")
    }
}
