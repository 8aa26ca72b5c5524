name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # "make modules" gets the library at an earlier commit
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          cache-dependency-path: "**/go.sum"
      - name: Remove the runner's MySQL, which conflicts with MariaDB
        run: sudo DEBIAN_FRONTEND=noninteractive apt-get purge -y -qq '^mysql-(server|client)'
      - run: .ci/run
