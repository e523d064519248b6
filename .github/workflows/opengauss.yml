name: openGauss

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: openGauss ${{ matrix.server.version }}, thread pool ${{ matrix.thread-pool }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        server:
          - { version: "5.0", image: "opengauss/opengauss:5.0.0" }
          # opengauss/opengauss has no tag for 6.0.
          - { version: "6.0", image: "enmotech/opengauss:6.0.0" }
        thread-pool: ["off", "on"]
    env:
      OPENGAUSS_IMAGE: ${{ matrix.server.image }}
      OPENGAUSS_THREAD_POOL: ${{ matrix.thread-pool }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: ./dev test opengauss
