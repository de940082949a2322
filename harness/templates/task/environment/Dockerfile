# Install here whatever the agent or the tests need: neither has a network later.
FROM drydock-base:latest
WORKDIR /app
COPY numbers.txt .
