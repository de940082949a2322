#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(cat /logs/verifier/dump)" = rows ]
echo 1 > /logs/verifier/reward.txt
