apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration:
  criSocket: unix:///run/containerd/containerd.sock
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
encryptionAlgorithm: ECDSA-P256
certificatesDir: /etc/kubernetes/pki/
etcd:
  local:
    imageTag: v3.5.21_vendor.3
scheduler:
  extraEnvs:
  - name: GOMAXPROCS
    valueFrom:
      resourceFieldRef: {resource: limits.cpu, divisor: 1000m}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
clusterDNS: []
registerWithTaints:
- {key: a, value: b, effect: NoSchedule}
reservedMemory:
- {numaNode: 1, limits: {memory: 1024Mi}}
logging:
  flushFrequency: 90s
