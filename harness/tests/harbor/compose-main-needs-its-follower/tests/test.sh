#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
echo > /dev/tcp/127.0.0.1/8000
echo 1 > /logs/verifier/reward.txt
