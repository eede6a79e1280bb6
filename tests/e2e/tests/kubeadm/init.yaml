apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: { advertiseAddress: 192.0.2.1 }
nodeRegistration: { criSocket: "unix:///run/oci-shim.sock", taints: [] }
# The checks are of a real machine, and the lab has no images of the add-ons.
skipPhases: [preflight, addon]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: VERSION
encryptionAlgorithm: ECDSA-P256
networking: { podSubnet: 10.88.0.0/16 }
# The lab's etcd is too old for kubeadm's manifest.
etcd: { external: { endpoints: ["http://127.0.0.1:2379"] } }
controllerManager:
  extraArgs:
    - { name: leader-elect, value: "false" }
    - { name: node-monitor-grace-period, value: 15s }
    - { name: node-monitor-period, value: 1s }
scheduler:
  extraArgs:
    - { name: leader-elect, value: "false" }
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
nodeLeaseDurationSeconds: 8
oomScoreAdj: 0
resolvConf: ""
imageGCHighThresholdPercent: 100
evictionHard: { memory.available: 100Mi }
