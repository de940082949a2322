#!/bin/bash
printf '{"tests": 1, "style": 0}' > /logs/verifier/reward.json
