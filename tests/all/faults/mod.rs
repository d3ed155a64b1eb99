//! Faults of the machine, of its files and of the API server, in a sandbox.

mod damage;
mod effects;
mod leaks;
mod proxy;

const HEADER: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n";
/// Its keys cost nothing to make.
const QUICK: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nencryptionAlgorithm: ECDSA-P256\n";
