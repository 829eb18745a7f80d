name: Checks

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
  linux:
    runs-on: ubuntu-latest
    # As root on Debian, the script installs the browser and the Vulkan driver that the tests need.
    container: python:3.11-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      # The checkout belongs to another user than the container's, and pip clones it.
      - run: git config --global --add safe.directory '*'
      - run: .ci/run

  # The rest of the suite needs Linux, for its terminals, limits and Mesa's driver.
  release:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11" # The oldest dependencies have no wheels for the newest Python.
      - run: .ci/release
