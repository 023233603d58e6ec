# Runs the default cluster on the published images, which .ci/run cannot pull. Each job ends with a
# row for docs/tested.md in its summary.
name: published images
on:
  workflow_dispatch:
  schedule:
    - cron: "17 4 * * 1"
permissions:
  contents: read

jobs:
  default-cluster:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: ubuntu-24.04, driver: docker}
          - {runner: ubuntu-24.04-arm, driver: docker}
          # GitHub's runners with Apple silicon cannot start a virtual machine.
          - {runner: macos-15-intel, driver: vm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash # with pipefail
    env:
      DRIVER: ${{ matrix.driver }}
      RUNNER: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Emulate amd64, which Marathon's image is for
        if: runner.os == 'Linux' && runner.arch == 'ARM64'
        uses: docker/setup-qemu-action@v3
        with:
          platforms: amd64
      - if: matrix.driver == 'vm'
        run: brew install lima
      - run: pip install .

      - name: up
        run: |
          meslab up --retain
          meslab status --json |
            jq --exit-status '.driver == env.DRIVER and .state == "running" and .marathon_state == "running"'
      - name: verify
        run: |
          meslab verify --json | tee verify.json
          jq --exit-status 'all(.checks[]; .status == "ok" or .id == "cuda")' verify.json
      - name: run
        run: meslab run --gpus 1 --image python:3.12-slim -- nvidia-smi -L | grep 'virtual GPU'
      - name: deploy
        run: |
          meslab deploy examples/gpu-app/app.json
          meslab deploy examples/service/app.yaml --timeout 15m

      - name: Show what went wrong
        if: failure()
        run: |
          meslab doctor || true
          for node in master agent-1 zookeeper marathon; do meslab logs "$node" | tail -n 100 || true; done
      - name: down
        run: |
          meslab down
          meslab ls --json | jq --exit-status 'length == 0'
      - name: Write the row for docs/tested.md
        run: |
          echo "| The published images on GitHub's $RUNNER, with the $DRIVER driver, at ${GITHUB_SHA:0:7}" \
            "| The default \`up\`, \`verify\`, \`run --image\`, \`deploy\` and \`down\`. |" >>"$GITHUB_STEP_SUMMARY"
