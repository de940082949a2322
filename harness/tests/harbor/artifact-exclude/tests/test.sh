#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(cd /app/out; find . -type f | sort | xargs)" = './keep ./sub/top' ]
echo 1 > /logs/verifier/reward.txt
