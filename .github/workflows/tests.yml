# Checked with actionlint, and not yet run on GitHub.
name: tests
on: [push, pull_request]
permissions: { contents: read }

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    env:
      CI: "" # so that a test whose program is missing skips
      NO_NAMESPACE: "1" # Ubuntu's runners restrict them
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v4
        with: { fetch-depth: 0 } # some tests run earlier releases
      - uses: actions/setup-python@v5
        with: { python-version: "${{ matrix.python }}" }
      - run: pip install -e ".[test]"
      - run: python -m pytest -n 2 --ignore tests/e2e
