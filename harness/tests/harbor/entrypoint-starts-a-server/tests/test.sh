#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
test -e /tmp/reached
echo 1 > /logs/verifier/reward.txt
