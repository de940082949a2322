FROM drydock-base
RUN mkdir -p /opt/out && touch /opt/out/stale
