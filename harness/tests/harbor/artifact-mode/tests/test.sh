#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(stat -c '%a %Y' /app/out/key)" = '600 1000000000' ]
[ "$(stat -c %a /app/out/tool /app/token)" = $'750\n640' ]
echo 1 > /logs/verifier/reward.txt
