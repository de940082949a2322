services:
  seed:
    image: drydock-base
    command: [sh, -c, echo seed >> /shared/log]
    volumes: [shared:/shared]
  main:
    command: [sh, -c, "sleep 1; echo main >> /shared/log; exec python3 -m http.server"]
    healthcheck: &listens
      test: [CMD, bash, -c, echo > /dev/tcp/127.0.0.1/8000]
      interval: 1s
      retries: 60
    volumes: [shared:/shared]
    depends_on:
      seed: { condition: service_completed_successfully }
  follower:
    image: drydock-base
    command: [bash, -c, "echo > /dev/tcp/127.0.0.1/8000 && echo follower >> /shared/log && exec sleep infinity"]
    network_mode: service:main
    volumes: [shared:/shared]
    stop_grace_period: 0s
    depends_on:
      seed: { condition: service_completed_successfully }
      main: { condition: service_healthy }
  client:
    image: drydock-base
    container_name: by-name-in-this-case
    command: [sh, -c, "mkdir /tmp/first && exit 1; exec python3 -m http.server"]
    restart: always
    stop_grace_period: 0s
    healthcheck:
      <<: *listens
      test: [CMD, bash, -c, echo > /dev/tcp/main/8000 && echo > /dev/tcp/127.0.0.1/8000]
volumes:
  shared:
