# Builds the source package, and the command and the wheel for each platform. Trains the demo with each, and keeps them
# as artifacts. Nothing is published.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: stable
  MATURIN: maturin>=1.9.4,<2

jobs:
  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          # The oldest that the package supports.
          python-version: "3.10"
      - name: Build the source package
        run: |
          rustup toolchain install stable --profile minimal
          python -m pip install "$MATURIN"
          maturin sdist --out dist
      - name: Install it and train the demo
        run: |
          python -m pip install dist/*.tar.gz
          cd "$RUNNER_TEMP"
          siamlda train demo --epochs 1 --out by-source
      - uses: actions/upload-artifact@v7
        with:
          name: source
          path: dist
          if-no-files-found: error

  binaries:
    strategy:
      fail-fast: false
      matrix:
        include:
          # A binary needs the C library that it was linked with or a newer one. These containers have glibc 2.28.
          - runner: ubuntu-24.04
            target: x86_64-unknown-linux-gnu
            container: quay.io/pypa/manylinux_2_28_x86_64
          - runner: ubuntu-24.04-arm
            target: aarch64-unknown-linux-gnu
            container: quay.io/pypa/manylinux_2_28_aarch64
          - { runner: macos-26, target: aarch64-apple-darwin }
          - { runner: macos-26-intel, target: x86_64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    env:
      TARGET: ${{ matrix.target }}
      NOTICES: python/siamlda/THIRD-PARTY-NOTICES.txt
    steps:
      - uses: actions/checkout@v6
      - name: Set up Python and rustup in the container
        if: matrix.container
        run: |
          curl --proto '=https' --fail --silent --show-error https://sh.rustup.rs | sh -s -- -y --default-toolchain none
          printf '%s\n' "$HOME/.cargo/bin" /opt/python/cp313-cp313/bin >> "$GITHUB_PATH"
      - uses: actions/setup-python@v6
        if: ${{ !matrix.container }}
        with:
          python-version: "3.13"
      - name: Install the tools
        run: |
          rustup toolchain install stable --profile minimal --target "$TARGET"
          python -m pip install "$MATURIN"
      - name: Collect the dependencies' licences
        run: python tools/notices.py "$TARGET" "$NOTICES"
      - name: Build the command
        run: cargo install --locked --path crates/cli --target "$TARGET" --root "$RUNNER_TEMP/command"
      - name: Pack it with its completions and licences
        run: |
          package="siamlda-$TARGET"
          mkdir -p dist "$package/completions"
          cp "$RUNNER_TEMP"/command/bin/siamlda* LICENSE "$NOTICES" README.md "$package"
          cp crates/siamlda/assets/demo/LICENSE "$package/LICENSE-demo-data"
          for shell in bash zsh fish powershell; do
            "$package/siamlda" completions "$shell" > "$package/completions/siamlda.$shell"
          done
          tar -czf "dist/$package.tar.gz" "$package"
      # On Linux, maturin tags the wheel by the newest glibc symbol that it uses.
      - name: Build the wheel
        run: |
          maturin build --release --target "$TARGET" --out dist
          python -m zipfile --list dist/*.whl | grep THIRD-PARTY-NOTICES
      - name: Train the demo with each
        run: |
          python -m pip install dist/*.whl
          cd "$RUNNER_TEMP"
          command/bin/siamlda train demo --epochs 1 --out by-command
          python -m siamlda train demo --epochs 1 --out by-wheel
          python -c 'import siamlda; assert siamlda.SiameseLDA.load("by-command").score("demo") > 0.5'
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error
