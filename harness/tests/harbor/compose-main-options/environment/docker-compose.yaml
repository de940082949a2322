services:
  main:
    build: { target: wanted, args: { WORD: a$$b } }
    hostname: box
    extra_hosts: ["extra.test:192.0.2.7"]
    tmpfs: [/scratch]
    ulimits: { nofile: 777 }
    shm_size: 96m
    mem_limit: 300m
    init: true
    cap_drop: [ALL]
    cap_add: [DAC_OVERRIDE]
    environment: { BOTH: compose }
