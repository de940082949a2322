services:
  main:
    entrypoint: []
    healthcheck:
      test: [CMD, bash, -c, echo > /dev/tcp/127.0.0.1/8000]
      interval: 1s
      retries: 30
  follower:
    image: drydock-base
    command: [python3, -m, http.server]
    network_mode: service:main
    stop_grace_period: 0s
