FROM drydock-base
COPY boot.sh /
ENTRYPOINT ["/boot.sh"]
