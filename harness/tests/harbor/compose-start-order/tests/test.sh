#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(echo $(cat /tmp/copy))" = "seed main follower" ]
test -e /tmp/reached
echo 1 > /logs/verifier/reward.txt
