#!/bin/bash
echo 0 > /logs/verifier/reward.txt
set -ex
[ "$(cat /tmp/report)" = "agent nobody /srv set" ]
[ "$(cat /results/seed)" = seeded ]
echo 1 > /logs/verifier/reward.txt
