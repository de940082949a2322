# The least that drydock needs in a cluster: pods in one namespace, and commands in them.
apiVersion: v1
kind: Namespace
metadata:
  name: drydock
  labels:
    # A pod takes itself off the network with NET_ADMIN, which the level `baseline` forbids.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drydock
  namespace: drydock
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drydock
  namespace: drydock
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drydock
  namespace: drydock
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: drydock
subjects:
  - kind: ServiceAccount
    name: drydock
    namespace: drydock
