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

env:
  CARGO_TERM_COLOR: always
  # The oldest that Cargo.toml promises.
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: cargo fmt --all --check
      - run: cargo clippy --locked -- -D warnings
      - run: cargo test --locked
      # These need Python and PowerShell, which the hosted machines have.
      - run: cargo test --locked --test everywhere -- --ignored

  # The program for each system. Each runs a command there, and is kept.
  program:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { system: linux-x86_64, os: ubuntu-24.04 }
          - { system: linux-aarch64, os: ubuntu-24.04-arm }
          - { system: macos-aarch64, os: macos-latest }
          - { system: windows-x86_64, os: windows-latest }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo install --locked --path cli --no-track --root workchain
      - run: workchain/bin/workchain --db try.db add -- git --version && workchain/bin/workchain --db try.db worker --until-idle
      - run: cp LICENSE-* README.md CHANGELOG.md workchain && .ci/notices cli > workchain/LICENSE-DEPENDENCIES
      # An artifact does not keep the permissions of its files, but an archive does.
      - run: tar -czf workchain-${{ matrix.system }}.tar.gz workchain
      - uses: actions/upload-artifact@v4
        with:
          name: program-${{ matrix.system }}
          path: workchain-${{ matrix.system }}.tar.gz

  # A wheel and a tarball for each system. Each is tested there, and kept.
  packages:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.10"
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: for folder in bindings/python bindings/node; do .ci/notices "$folder" > "$folder/LICENSE-DEPENDENCIES"; done
      - run: pip install maturin pytest && maturin build --release --out dist && pip install dist/*.whl && pytest
        working-directory: bindings/python
      - run: npm ci && npm pack && npm test
        working-directory: bindings/node
      - uses: actions/upload-artifact@v4
        with:
          name: packages-${{ matrix.os }}
          path: |
            bindings/python/dist/*.whl
            bindings/node/*.tgz

  # The scripts are written for Debian, as root, and some tests mount file systems and make network namespaces.
  scripts:
    strategy:
      fail-fast: false
      matrix:
        script: [run, engines, release, windows, arm, suspend, encryption, tauri, bindings, rusqlite-range, postgres-versions, contenders, fuzz 30]
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v5
        with:
          # `.ci/released` takes programs from the released commit.
          fetch-depth: 0
      - uses: actions/setup-node@v5
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
      - run: apt-get update && apt-get install -y default-jdk-headless python3-venv
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: git config --global --add safe.directory '*'
      - run: .ci/${{ matrix.script }}
