FROM drydock-base
ENTRYPOINT ["false"]
HEALTHCHECK --interval=1s --retries=60 CMD false
