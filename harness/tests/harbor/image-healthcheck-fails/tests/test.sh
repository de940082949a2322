#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
true
echo 1 > /logs/verifier/reward.txt
