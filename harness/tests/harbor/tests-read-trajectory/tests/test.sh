#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(cat /logs/agent/trajectory.json)" = '{"steps": []}' ]
[ "$(cat /logs/agent/notes/{of-task,own})" = $'task\nown' ]
echo 1 > /logs/verifier/reward.txt
