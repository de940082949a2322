version: 0.1
log:
  level: warn
storage:
  filesystem: {rootdirectory: "@SCRATCH@/registry"}
  delete: {enabled: true}
