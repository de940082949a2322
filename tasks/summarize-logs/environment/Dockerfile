FROM drydock-base:latest
WORKDIR /app
COPY generate.py /tmp/
RUN python3 /tmp/generate.py && rm /tmp/generate.py
