# The tests that run real agents and frameworks. They are skipped on a push; here a skip is a failure.
name: real hosts

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  agents:
    runs-on: ubuntu-latest
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq tmux
      - run: python -m pip install ".[test]"
      - run: tests/hosts/install_agents.sh "$RUNNER_TEMP/agents" >"$RUNNER_TEMP/variables"
      - run: |
          # shellcheck source=/dev/null
          source "$RUNNER_TEMP/variables"
          python -m pytest --no-skips -n 2 \
            tests/hosts/test_real_*.py tests/hosts/test_running_gemini.py tests/wire/launching/test_real_*.py \
            tests/hooks/test_real_*.py

  frameworks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v5
        with:
          node-version: "24"
          package-manager-cache: false
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq postgresql
      - run: python -m pip install ".[test,judges]"
      - run: tests/hosts/frameworks/install.sh "$RUNNER_TEMP/frameworks" all >"$RUNNER_TEMP/variables"
      # Clawith is in no package registry, so its tests are run by hand, on a checkout.
      - run: |
          # shellcheck source=/dev/null
          source "$RUNNER_TEMP/variables"
          python -m pytest --no-skips -n 2 tests/hosts/frameworks tests/hosts/captures -k "not real_clawith"
