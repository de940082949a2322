#!/bin/bash
printf '{"solved": 0, "applicable": 1, "skipped": 0}' > /logs/verifier/reward.json
printf '0' > /logs/verifier/reward.txt
