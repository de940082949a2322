apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
healthzPort: 0
authentication:
  x509: {clientCAFile: "@SCRATCH@/ca.crt"}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
resolvConf: ""
volumePluginDir: /run/volume-plugins
maxPods: 110
podPidsLimit: 1024
registryPullQPS: 0
# The node's Ready shows only with the next update.
nodeStatusUpdateFrequency: 2s
# The disk is the host's, so how full it is says nothing about this cluster.
imageGCHighThresholdPercent: 100
evictionHard:
  nodefs.available: 0%
  nodefs.inodesFree: 0%
  imagefs.available: 0%
