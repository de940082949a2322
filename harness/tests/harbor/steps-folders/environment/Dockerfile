FROM drydock-base
RUN mkdir /tests && touch /tests/of-image
