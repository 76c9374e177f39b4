# Builds the command and the wheel for each platform, trains the demo with both, and keeps them as artifacts.
# Nothing is published.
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

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # The oldest Ubuntu on offer, since a binary needs the C library that it was linked with or a newer one.
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: windows-2022, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      - name: Build the command
        run: |
          rustup toolchain install stable --profile minimal --target "$TARGET"
          cargo +stable install --locked --path crates/cli --target "$TARGET" --root "$RUNNER_TEMP/command"
      - name: Pack it with its completions and licences
        run: |
          package="siamlda-$TARGET"
          mkdir -p dist "$package/completions"
          cp "$RUNNER_TEMP"/command/bin/siamlda* LICENSE README.md "$package"
          cp crates/siamlda/assets/demo/LICENSE "$package/LICENSE-demo-data"
          for shell in bash zsh fish powershell; do
            "$package/siamlda" completions "$shell" > "$package/completions/siamlda.$shell"
          done
          tar -czf "dist/$package.tar.gz" "$package"
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          rust-toolchain: stable
          args: --release --out dist
      - name: Train the demo with each
        run: |
          python -m pip install dist/*.whl
          cd "$RUNNER_TEMP"
          command/bin/siamlda train demo --epochs 1 --out by-command
          python -m siamlda train demo --epochs 1 --out by-wheel
          python -c 'import siamlda; assert siamlda.SiameseLDA.load("by-command").score("demo") > 0.5'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error
