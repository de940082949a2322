services:
  main:
    build:
      context: ${CONTEXT_DIR}
    image: ${MAIN_IMAGE_NAME}
    command: [sh, -c, sleep infinity]
    environment:
      - TEST_DIR=${TEST_DIR}
      - SEEN=${CPUS} ${MEMORY} ${ENV_ARTIFACTS_PATH}
    network_mode: ${NETWORK_MODE:-bridge}
    volumes:
      - ${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}
      - ${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}
    deploy:
      resources:
        limits:
          cpus: ${CPUS}
          memory: ${MEMORY}
    depends_on:
      writer:
        condition: service_completed_successfully
  writer:
    image: ${MAIN_IMAGE_NAME}
    user: nobody
    command: [cp, /built, /shared/from-writer]
    volumes:
      - ${HOST_AGENT_LOGS_PATH}:/shared
