FROM drydock-base
HEALTHCHECK --interval=0.2s --retries=2 CMD false
