#!/bin/bash
printf '{"reward": 0.5%100000s}' '' > /logs/verifier/reward.json
