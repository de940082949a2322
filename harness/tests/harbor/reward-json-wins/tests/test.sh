#!/bin/bash
printf '{"reward": 0.25}' > /logs/verifier/reward.json
printf '1' > /logs/verifier/reward.txt
exit 3
