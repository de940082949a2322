FROM drydock-base:latest
WORKDIR /app
COPY . /tests
