#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(/app/out/python -c 'print(6 * 7)')" = 42 ]
echo 1 > /logs/verifier/reward.txt
