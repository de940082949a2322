#!/bin/bash
# Runs after the agent has stopped, and writes the reward: 1 if solved, else 0.

# These options keep pytest from loading any module or setting from outside /tests.
if python3 -I -B -m pytest -q -c /dev/null --rootdir /tests --noconftest \
  -p no:cacheprovider /tests/test_outputs.py; then
  echo 1 >/logs/verifier/reward.txt
else
  echo 0 >/logs/verifier/reward.txt
fi
