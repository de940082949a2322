FROM drydock-base
RUN mkdir -p /tests/data && echo ok > /tests/data/expected && echo false > /tests/test.sh
