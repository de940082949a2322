# Runs a challenge from inside the cluster. Apply rbac.yaml first, and see docs/kubernetes.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: drydock-work
  namespace: drydock
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: drydock
  namespace: drydock
spec:
  # The same job name runs only what is missing, so a new pod carries on from the last.
  backoffLimit: 10
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: FailJob
        onExitCodes: {operator: In, values: [1, 2]}
  template:
    spec:
      serviceAccountName: drydock
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: drydock
          image: registry.example/team/drydock:0.1.0
          args: [batch, challenge/challenge.toml, --job-name=final, --n-concurrent=200]
          workingDir: /work
          env:
            - {name: DRYDOCK_ENV, value: kubernetes}
            - {name: DRYDOCK_REGISTRY, value: registry.example/team}
            - {name: DOCKER_CONFIG, value: /login}
            - {name: HOME, value: /tmp}
          # The provider's key, under the name that the challenge gives it.
          envFrom:
            - secretRef: {name: drydock-keys, optional: true}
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
          persistentVolumeClaim: {claimName: drydock-work}
        # The registry's login, as a pull secret.
        - name: login
          secret:
            secretName: drydock-registry
            optional: true
            items: [{key: .dockerconfigjson, path: config.json}]
