FROM drydock-base:latest
WORKDIR /app
COPY setup.sh stocktake.py /tmp/
RUN bash /tmp/setup.sh && rm /tmp/setup.sh /tmp/stocktake.py
USER dev
