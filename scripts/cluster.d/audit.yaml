# One line for each call by drydock's service account. A watch or an exec has a second, with the
# stage ResponseStarted.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    users: [system:serviceaccount:drydock:drydock]
