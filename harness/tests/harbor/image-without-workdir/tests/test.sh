#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$PWD" = / ]
echo 1 > /logs/verifier/reward.txt
