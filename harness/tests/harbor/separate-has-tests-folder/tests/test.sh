#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(cat /tests/data/expected)" = ok ]
[ "$(stat -c %a /tests)" = 755 ]
echo 1 > /logs/verifier/reward.txt
