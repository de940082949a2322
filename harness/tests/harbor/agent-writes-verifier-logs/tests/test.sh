#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ ! -e /logs/verifier/junit.xml ]
echo 1 > /logs/verifier/reward.txt
