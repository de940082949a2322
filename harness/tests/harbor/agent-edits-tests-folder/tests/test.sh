#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(cat /tests/data/expected)" = ok ]
[ ! -e /tests/conftest.py ]
echo 1 > /logs/verifier/reward.txt
