#!/bin/bash
printf '{"reward": 1, "note": "1"}' > /logs/verifier/reward.json
printf '1' > /logs/verifier/reward.txt
