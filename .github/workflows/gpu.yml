# Needs a self-hosted runner with an NVIDIA GPU, its driver and the CUDA toolkit.
name: GPU
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  gpu:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: make test TEST_OPTIONS=--require-gpu
      # A wrong result fails. A missed speed target is in the log's summary and in figures.json.
      - run: make gpu-check RESULTS=gpu-check CHECK_OPTIONS=--allow-missed-targets
        if: ${{ !cancelled() }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gpu-check
          path: gpu-check
