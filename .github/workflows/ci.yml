name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  everything:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

  laptop:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, windows-latest, macos-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install --editable ".[course]" pytest nbval
      - run: gpuvision info
      - name: The demo
        run: source .ci/common && try_demo gpuvision demo
      - name: The emulator's tests, and every lesson
        # With CI set, a test fails for want of a tool. A Mac has no NVRTC, and none of these has CuPy.
        run: env -u CI python -m pytest tests/test_{emulator,meter,ordinary_cuda,ptx_instructions,systems}.py notebooks
