#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(cat /logs/agent/oracle.txt)" = $'out\nerr' ]
[ "$(cat /logs/agent/exit-code.txt)" = 3 ]
echo 1 > /logs/verifier/reward.txt
