name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
          cache: false # the checks run as root, with root's caches
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Run every check
        # On a copy, since git distrusts a checkout that another user owns.
        run: |
          sudo cp -R "$GITHUB_WORKSPACE" /srv/vramrun
          sudo -H env "PATH=$PATH:/usr/sbin:/sbin" /srv/vramrun/.ci/run
