name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        suite: [docker, podman, kubernetes]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: taiki-e/install-action@nextest
      - if: matrix.suite == 'kubernetes'
        uses: mamba-org/setup-micromamba@v2
      # Each suite has tests that start an engine, which needs root.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" scripts/test ${{ matrix.suite }}
      - if: matrix.suite == 'docker'
        run: |
          sudo scripts/bench --quick --drydock target/debug/drydock
          sudo scripts/soak 60 --every 4 --drydock target/debug/drydock

  # The pattern for an agent's own repository: the job fails if the score falls below the gate.
  example-agent:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: scripts/setup --build-only
      - run: cargo build --release --locked -p drydock
      - run: target/release/drydock run tasks/hello-world -a examples/echo-agent --min-score 1
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results
          path: results
