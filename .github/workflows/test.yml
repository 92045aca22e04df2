# This workflow has never run. `.ci/run` is the check that has.
name: test
on: [push, pull_request]

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install . -r tests/hosts/requirements.txt
      - run: >
          python -m pytest -q -n auto tests/test_selftest.py tests/test_layouts.py tests/test_activity.py
          tests/test_lists.py tests/test_loops.py tests/test_bins.py tests/test_tiles.py tests/test_checkpoints.py
