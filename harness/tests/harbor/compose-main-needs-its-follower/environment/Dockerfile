FROM drydock-base
ENTRYPOINT ["false"]
