FROM drydock-base:latest
WORKDIR /app
RUN useradd --create-home service && chown service: /app
