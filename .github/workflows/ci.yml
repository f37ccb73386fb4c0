name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    container: python:3.11-bookworm # The linters' verdicts go by their versions, which are Debian 12's.
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
        python: ["3.10", "3.11", "3.12"] # The last serves all later versions too.
    runs-on: ${{ matrix.os }}
    container: ${{ startsWith(matrix.os, 'ubuntu') && format('python:{0}-bookworm', matrix.python) || '' }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - if: runner.os == 'macOS'
        uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: tools/system_packages.sh
      - run: tools/build_wheel.sh python
        env:
          MACOSX_DEPLOYMENT_TARGET: "15.0" # That of Homebrew's libraries.
      - name: Test the wheel
        run: |
          python -m pip install "$(echo dist/*.whl)[onnx]" pytest
          python -m pytest -q tests/cli/test_cli.py tests/simplify/test_traps.py tests/pipeline/test_verify.py
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.os }}-${{ matrix.python }}
          path: dist/
