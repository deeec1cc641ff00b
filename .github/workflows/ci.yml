name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: rust:1.95-trixie
      # The stock clients run in network namespaces of their own.
      options: --privileged
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test

  features:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --profile minimal --component clippy
      - run: scripts/features

  build:
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --profile minimal
      - run: cargo build --locked

  binary:
    strategy:
      matrix:
        include:
          - { system: ubuntu-24.04, processor: x86_64 }
          - { system: ubuntu-24.04-arm, processor: aarch64 }
    runs-on: ${{ matrix.system }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --profile minimal
      - run: scripts/static
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.processor }}
          path: target/yizhan-*.tar.gz

  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [test, features, build, binary]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum yizhan-*.tar.gz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --notes "See CHANGELOG.md." yizhan-*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
