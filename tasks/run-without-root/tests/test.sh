#!/bin/bash
set -eu

# Only root may read the tests or write the reward.
mkdir -p /logs/verifier
chmod 700 /tests /logs
chmod 755 /logs/verifier
echo 0 >/logs/verifier/reward.txt

# Keep pytest from loading any module, plugin or setting that the agent left behind.
cd /tests
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
if python3 -I -B -m pytest -q -c /dev/null --rootdir /tests --noconftest \
  -p no:cacheprovider test_outputs.py; then
  echo 1 >/logs/verifier/reward.txt
fi
