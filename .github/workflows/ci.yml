name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # a test builds the first release
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26" # the linter and the API baseline are tied to a release
          cache-dependency-path: "**/go.sum"
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  # The library reads net/http's errors by their text, so both ends of its range of Go are tested.
  library:
    strategy:
      fail-fast: false
      matrix:
        go: ["1.25", stable]
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version: ${{ matrix.go }}
      - run: make test-long
        env:
          GOTOOLCHAIN: local
