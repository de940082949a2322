version: 0.1
log:
  level: warn
storage:
  filesystem: {rootdirectory: "@SCRATCH@/registry"}
  delete: {enabled: true}
http:
  addr: 127.0.0.1:@PORT@
