#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
test -e /tmp/copy
[ "$(cat /tmp/folder)" = /srv ]
echo 1 > /logs/verifier/reward.txt
