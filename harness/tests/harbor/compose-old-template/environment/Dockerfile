FROM drydock-base
RUN touch /built
