name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      # The lab takes its peers from Debian 12, and makes namespaces and cgroups.
      image: rust:1.95-bookworm
      options: --privileged --cgroupns host --volume /tmp
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade tests build the last release from history.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          rustup component add clippy rustfmt
          apt-get update && apt-get install -y python3-venv
      - run: .ci/run

  packages:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: .ci/packages

  macos:
    runs-on: macos-latest
    steps:
      - uses: actions/checkout@v4
      - run: cargo test --all-features -p k8s-cri-api -p cri-client -p cri-server-kit -p pleg -p syncloop-core
