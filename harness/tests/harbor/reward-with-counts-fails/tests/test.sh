#!/bin/bash
printf '{"score": 0.0, "checks_passed": 0, "checks_total": 12}' > /logs/verifier/reward.json
printf '0' > /logs/verifier/reward.txt
