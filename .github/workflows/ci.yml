name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - name: Keep the pretrained weights between runs
        uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface
          key: weights-${{ hashFiles('companion/features/backbones.py') }}
          restore-keys: weights-
      - run: .ci/run

  elsewhere:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      OMP_NUM_THREADS: 1
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: python -m pip install --editable ".[test]"
      - run: python -m pytest --numprocesses 2 --dist loadfile --ignore tests/test_setup.py
