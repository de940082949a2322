# Hosts a challenge from inside the cluster. Apply rbac.yaml first, and see docs/hosting.md.
# `kubectl delete -f` of this file also deletes the volume, which holds all of the challenge.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: drydock-server
  namespace: drydock
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: drydock
  namespace: drydock
spec:
  # A challenge has one server, so the old pod must be gone before the new one starts.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: drydock-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: drydock-server}
      annotations: {kubectl.kubernetes.io/default-container: drydock}
    spec:
      serviceAccountName: drydock
      terminationGracePeriodSeconds: 60
      # Otherwise the Service below would become variables such as DRYDOCK_PORT.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # On a new volume, this waits while you copy the challenge's folder in through it.
        - name: files
          image: registry.example/team/drydock:0.1.0
          command: [sh, -c, "trap exit TERM; until [ -e challenge/challenge.toml ]; do sleep 1; done"]
          workingDir: /work
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: work, mountPath: /work}
      containers:
        - name: drydock
          image: registry.example/team/drydock:0.1.0
          # --proxy is the range that the ingress controller's pods have their addresses in.
          args: [serve, challenge.toml, --listen=0.0.0.0:7374, --proxy=10.0.0.0/8]
          workingDir: /work/challenge
          env:
            - {name: DRYDOCK_ENV, value: kubernetes}
            - {name: DRYDOCK_REGISTRY, value: registry.example/team}
            - {name: DOCKER_CONFIG, value: /login}
            - {name: HOME, value: /tmp}
            - {name: XDG_CACHE_HOME, value: /work/.cache}
          # The provider's key, under the name that the challenge gives it.
          envFrom:
            - secretRef: {name: drydock-keys, optional: true}
          ports:
            - {name: http, containerPort: 7374}
          # The server reads all results before it answers, which takes longer as they grow.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          # A restart loses the trials that are running, so it comes only after two silent minutes.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 12
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: work, mountPath: /work}
            - {name: login, mountPath: /login, readOnly: true}
      volumes:
        - name: work
          persistentVolumeClaim: {claimName: drydock-server}
        # The registry's login, as a pull secret.
        - name: login
          secret:
            secretName: drydock-registry
            optional: true
            items: [{key: .dockerconfigjson, path: config.json}]
---
apiVersion: v1
kind: Service
metadata:
  name: drydock
  namespace: drydock
spec:
  selector: {app.kubernetes.io/name: drydock-server}
  ports:
    - {name: http, port: 80, targetPort: http}
---
# This uses the cluster's default ingress class.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: drydock
  namespace: drydock
  annotations:
    # By default, ingress-nginx refuses uploads over 1 MiB. drydock has limits of its own.
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
spec:
  tls:
    - hosts: [cup.example]
      secretName: drydock-tls
  rules:
    - host: cup.example
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: drydock, port: {name: http}}
---
# A trial's pods have no network, unless the challenge gives them one. This keeps those out too, if
# the cluster enforces it: only pods in other namespaces, such as the ingress controller's, get in.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: drydock-server
  namespace: drydock
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: drydock-server}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: NotIn, values: [drydock]}
      ports:
        - {port: http}
