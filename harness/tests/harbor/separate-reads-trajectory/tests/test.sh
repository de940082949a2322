#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(cat /logs/agent/trajectory.json)" = '{"steps": []}' ]
[ ! -e /logs/agent/notes ]
echo 1 > /logs/verifier/reward.txt
