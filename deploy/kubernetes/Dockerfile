# drydock itself, for job.yaml. The build context is the folder that holds the `drydock` program.
FROM drydock-base
COPY drydock /usr/local/bin/drydock
USER 65532:65532
ENTRYPOINT ["drydock"]
