name: checks
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  checks:
    runs-on: ubuntu-24.04
    container: python:3.12-bookworm # Debian has the chromium package that the browser test uses
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
  oldest:
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm # the last that the oldest ONNX Runtime has a build for
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test_oldest.sh
  laptops:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-2025, macos-15]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python scripts/tasks.py quickstart
      - run: python scripts/tasks.py test
