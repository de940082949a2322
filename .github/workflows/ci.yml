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
        runner: [ubuntu-24.04]
        suite: [docker, modern, podman, kubernetes]
        include:
          - {runner: ubuntu-24.04-arm, suite: docker --brief}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - uses: taiki-e/install-action@nextest
      - uses: mamba-org/setup-micromamba@v2
      # Each suite has tests that start an engine, which needs root.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" scripts/test ${{ matrix.suite }}
      - if: matrix.suite == 'docker'
        run: |
          sudo scripts/bench --quick --drydock target/debug/drydock
          sudo scripts/soak 60 --every 4 --drydock target/debug/drydock
      - name: Let the cache read what root has built
        run: sudo chown -R "$USER" target ~/.cargo

  # GitHub's Macs have no container engine.
  test-macos:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - run: rustup target add aarch64-unknown-linux-musl
      - run: cargo test --locked --workspace --no-fail-fast

  release:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: ubuntu-24.04, other: arm64}
          - {runner: ubuntu-24.04-arm, other: amd64}
          - {runner: macos-15}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: Swatinem/rust-cache@v2
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes crossbuild-essential-${{ matrix.other }}
      - id: build
        run: |
          files=$(scripts/release)
          echo "wheel=$(tail -n 1 <<<"$files")" >>"$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v4
        with:
          name: drydock-${{ matrix.runner }}
          path: target/dist
      # An agent's own repository uses the action in the same way. See docs/ci.md.
      - if: runner.os == 'Linux'
        uses: ./
        with:
          wheel: ${{ steps.build.outputs.wheel }}
          agent: examples/echo-agent
          tasks: tasks/hello-world
          min-score: 1
