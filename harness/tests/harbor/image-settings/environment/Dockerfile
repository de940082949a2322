FROM drydock-base
RUN useradd --create-home --groups audio dev && mkdir -p /logs/agent /logs/verifier
USER dev
WORKDIR /srv
ENV FROM_IMAGE=image BOTH=image
CMD ["touch", "/tmp/cmd-ran"]
