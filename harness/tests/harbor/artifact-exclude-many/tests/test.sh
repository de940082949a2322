#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(ls /app/out)" = the-answer ]
echo 1 > /logs/verifier/reward.txt
