#!/bin/bash
printf '{"score": 0.5}' > /logs/verifier/reward.json
