#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
set +x
echo PASSED out; echo PASSED err >&2
[ "$(grep -c ^PASSED /logs/verifier/test-stdout.txt)" = 2 ]
[ -f /proc/$$/fd/1 ]
echo 1 > /logs/verifier/reward.txt
