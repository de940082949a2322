# drydock itself, for job.yaml and serve.yaml. The build context is an unpacked release, whose
# `drydock` is statically linked. One from `cargo build` may need a newer C library than this image has.
FROM drydock-base
COPY drydock /usr/local/bin/drydock
RUN drydock --version || { echo "this drydock does not start here; use one from scripts/release" >&2; exit 1; }
USER 65532:65532
ENTRYPOINT ["drydock"]
