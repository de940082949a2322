#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(cat /tmp/copy)" = "/srv compose" ]
echo 1 > /logs/verifier/reward.txt
