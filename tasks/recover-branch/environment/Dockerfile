FROM drydock-base:latest
WORKDIR /app
COPY setup.sh /tmp/
RUN bash /tmp/setup.sh && rm /tmp/setup.sh
