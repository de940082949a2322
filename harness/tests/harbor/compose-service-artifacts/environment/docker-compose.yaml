services:
  main:
    volumes: [shared:/shared]
    depends_on:
      seed: { condition: service_completed_successfully }
  seed:
    image: drydock-base
    command: [sh, -c, mkdir /results && echo seeded > /results/seed]
  store:
    image: drydock-base
    command: [sleep, infinity]
    user: nobody
    working_dir: /srv
    environment: { OWN: set }
    volumes: [shared:/shared]
    stop_grace_period: 0s
volumes:
  shared:
