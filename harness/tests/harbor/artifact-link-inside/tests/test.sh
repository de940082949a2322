#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(readlink /app/out/latest) $(cat /app/out/latest)" = "v1 one" ]
echo 1 > /logs/verifier/reward.txt
