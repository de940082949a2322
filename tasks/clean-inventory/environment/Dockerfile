FROM drydock-base:latest
WORKDIR /app
COPY app /app
