FROM drydock-base AS wanted
ARG WORD
RUN echo "$WORD" > /built

FROM drydock-base
