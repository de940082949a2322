#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
cmp /app/out/answer /tests/expected
echo 1 > /logs/verifier/reward.txt
