FROM drydock-base:latest
WORKDIR /app
