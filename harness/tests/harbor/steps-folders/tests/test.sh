#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(ls /tests | xargs)" = "$EXPECTED" ]
[ "$(cat /tmp/seen)" = "$SEEN" ]
touch /logs/verifier/old
echo 1 > /logs/verifier/reward.txt
