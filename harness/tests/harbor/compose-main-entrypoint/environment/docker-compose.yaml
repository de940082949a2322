services:
  main:
    working_dir: /srv
    environment: [WORD=compose]
    entrypoint: [sh, -c, '(sleep 5; echo "$$PWD $$WORD" > /tmp/seed) & exec "$$@"', "-"]
    healthcheck:
      test: test -s "/tmp/$$(echo seed)"
