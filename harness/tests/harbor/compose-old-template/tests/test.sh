#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
test -e /tmp/copy
test -e /built
[ "$SEEN" = "1 256M /logs/artifacts" ]
echo 1 > /logs/verifier/reward.txt
